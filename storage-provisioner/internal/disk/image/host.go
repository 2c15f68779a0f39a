//go:build linux

package image

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// programFolders is where the node's mkfs is looked for.
const programFolders = "/usr/sbin:/sbin:/usr/local/sbin:/usr/bin:/bin:/usr/local/bin"

// Host is the node, as far as sized volumes need it.
type Host struct {
	Root  string // where the node's own "/" is mounted
	Links Links  // where raw block volumes have their links
}

// UnsupportedError says what a node lacks for sized volumes. It does not wrap the system's error,
// since a missing program or device must not be taken for a missing volume.
type UnsupportedError struct {
	Lacks string // a clause that follows "The node"
	Cure  string // a sentence
}

func (e UnsupportedError) Error() string { return "the node " + e.Lacks }

// Check returns an UnsupportedError if the node cannot make images with a filesystem, or raw ones if fsType is "".
func (h Host) Check(fsType string) error {
	file, err := os.OpenFile(control, os.O_RDWR, 0)
	if _ = file.Close(); err != nil {
		return UnsupportedError{
			fmt.Sprintf("has no usable loop devices (%v)", err),
			"Run `modprobe loop` on that node, and make sure that the provisioner's pod is privileged.",
		}
	} else if fsType == "" {
		return nil
	}
	// Unlike /proc/filesystems, this also finds a module that is not loaded yet.
	if fd, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC); err == nil {
		_ = unix.Close(fd)
	} else if errors.Is(err, unix.ENODEV) {
		return UnsupportedError{
			"has a kernel without " + fsType,
			fmt.Sprintf("Run `modprobe %s` on that node, or use a class with another fsType.", fsType),
		}
	}
	_, err = h.findMkfs(fsType)
	return err
}

func (h Host) findMkfs(fsType string) (string, error) {
	for _, folder := range filepath.SplitList(programFolders) {
		// A link is not followed, since its target may make sense only under the node's own "/".
		program := folder + "/mkfs." + fsType
		if _, err := os.Lstat(filepath.Join(h.Root, program)); err == nil {
			return program, nil
		}
	}
	return "", UnsupportedError{
		"has no mkfs." + fsType,
		fmt.Sprintf("Install %s on that node, or use a class with another fsType.", filesystems[fsType].tools),
	}
}

// mkfs runs the node's own mkfs, because our container image holds nothing but the agent.
func (h Host) mkfs(fsType string, dev device) error {
	program, err := h.findMkfs(fsType)
	if err != nil {
		return err
	}
	cmd := exec.Command(program, append(strings.Fields(filesystems[fsType].mkfsFlags), dev.Name())...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", []string{"PATH=" + programFolders}, &syscall.SysProcAttr{Chroot: h.Root}
	if output, err := cmd.CombinedOutput(); err != nil {
		// Without the device's number, each attempt gives the same message.
		output = bytes.ReplaceAll(bytes.TrimSpace(output), []byte(dev.Name()), []byte("the device"))
		return UnsupportedError{
			fmt.Sprintf("could not run %s successfully (%v: %.300q)", program, err, output),
			fmt.Sprintf("Check the node's %s package and its kernel log.", filesystems[fsType].tools),
		}
	}
	return nil
}
