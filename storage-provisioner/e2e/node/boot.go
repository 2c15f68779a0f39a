//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"
)

// bootedMark exists only on a simulated node.
const bootedMark = "/run/simulated-node"

// boot turns this process into the one that holds a node's mount namespace. It prints a line when the node is ready.
func boot(args []string) error {
	flags := pflag.NewFlagSet("boot", pflag.ContinueOnError)
	borrowed := flags.StringArray("borrow", nil, "FOLDER:PATH shows a folder of the machine on the node, read-only")
	shared := flags.StringArray("share", nil, "FOLDER:PATH is like --borrow, but the node may write there")
	disks := flags.StringArray("disk", nil, "IMAGE:PATH mounts an ext4 image on the node")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() != 1 || os.Getpid() != 1 {
		return errors.New("boot needs one folder, and a new PID namespace, so that the node's processes end with it")
	}
	unix.Umask(0)
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("making a mount namespace: %w", err)
	}
	if err := setPropagation("/", unix.MS_PRIVATE); err != nil {
		return err
	}
	root := newRoot(flags.Arg(0))
	if err := furnishNode(root, *borrowed, *shared, *disks); err != nil {
		return err
	}
	if err := root.enter(); err != nil {
		return err
	}
	// As systemd does. The mounts were private until now, so none has a peer on the machine.
	if err := setPropagation("/", unix.MS_SHARED); err != nil {
		return err
	}
	fmt.Println("ready")
	signal.Ignore(unix.SIGCHLD) // so the kernel reaps the orphans that this process inherits
	return unix.Exec("/bin/sleep", []string{"sleep", "infinity"}, nil)
}

func furnishNode(root newRoot, borrowed, shared, disks []string) error {
	if err := root.mount(string(root), "", "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if err := errors.Join(root.mountKernel(0), root.mount("tmpfs", "run", "tmpfs", 0, "mode=755")); err != nil {
		return err
	}
	if err := errors.Join(
		makeDevice(root.path(loopControl), unix.S_IFCHR|0o600, unix.Mkdev(10, 237)),
		os.WriteFile(root.path(bootedMark), nil, 0o644),
	); err != nil {
		return err
	}
	for _, pair := range borrowed {
		folder, path, _ := strings.Cut(pair, ":")
		if err := root.mount(folder, path, "", unix.MS_BIND, ""); err != nil {
			return err
		}
		if err := setReadOnly(root.path(path)); err != nil {
			return err
		}
	}
	for _, pair := range shared {
		folder, path, _ := strings.Cut(pair, ":")
		if err := root.mount(folder, path, "", unix.MS_BIND, ""); err != nil {
			return err
		}
	}
	for _, pair := range disks {
		image, path, _ := strings.Cut(pair, ":")
		if err := os.MkdirAll(root.path(path), 0o755); err != nil {
			return err
		}
		if out, err := exec.Command("mount", "-t", "ext4", "-o", "loop", image,
			root.path(path)).CombinedOutput(); err != nil {
			return fmt.Errorf("mounting %s: %w: %s", image, err, out)
		}
	}
	return nil
}

// requireNode keeps a verb from mounting anything on the machine itself.
func requireNode() error {
	if _, err := os.Stat(bootedMark); err != nil {
		return errors.New("this verb runs only on a simulated node; enter one with nsenter")
	}
	return nil
}
