//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

// sandboxOptions are the parts of a pod's spec that decide what its process can do to files.
type sandboxOptions struct {
	mounts, devices, capabilities []string
	privileged, readOnly          bool
	uid, gid                      int
	groups                        []int
}

// sandbox does for a process on a node what bubblewrap does in the other tests. Bubblewrap makes
// every mount a slave, so it cannot give Bidirectional propagation.
func sandbox(args []string) error {
	var o sandboxOptions
	flags := pflag.NewFlagSet("sandbox", pflag.ContinueOnError)
	flags.SetInterspersed(false)
	flags.StringArrayVar(&o.mounts, "mount", nil, "SOURCE:TARGET:ro|rw:PROPAGATION, with a pod's names for propagation")
	flags.StringArrayVar(&o.devices, "device", nil, "SOURCE:TARGET gives the user a block device")
	flags.StringArrayVar(&o.capabilities, "capability", nil, "a capability to keep, such as CHOWN")
	flags.BoolVar(&o.privileged, "privileged", false, "keep all capabilities, and make /sys writable")
	flags.BoolVar(&o.readOnly, "read-only", false, `make "/" read-only`)
	flags.IntVar(&o.uid, "uid", 0, "the user")
	flags.IntVar(&o.gid, "gid", 0, "the group")
	flags.IntSliceVar(&o.groups, "groups", nil, "further groups")
	if err := errors.Join(flags.Parse(args), requireNode()); err != nil {
		return err
	}
	umask := unix.Umask(0)
	if err := o.enterRoot(); err != nil {
		return err
	}
	unix.Umask(umask)
	if err := o.dropPrivileges(); err != nil {
		return err
	}
	program, err := exec.LookPath(flags.Arg(0))
	if err != nil {
		return err
	}
	return unix.Exec(program, flags.Args(), os.Environ())
}

func (o sandboxOptions) enterRoot() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("making a mount namespace: %w", err)
	}
	// These copies are taken while the mounts are still peers of the node's, and so they stay peers.
	var binds []bind
	for _, spec := range o.mounts {
		b, err := openBind(spec)
		if err != nil {
			return err
		}
		binds = append(binds, b)
	}
	slices.SortStableFunc(binds, func(a, b bind) int { return strings.Compare(a.target, b.target) })
	if err := setPropagation("/", unix.MS_PRIVATE); err != nil {
		return err
	}

	root, sysFlags := newRoot("/run"), uintptr(unix.MS_RDONLY)
	if o.privileged {
		sysFlags = 0
	}
	if err := root.mount("tmpfs", "", "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	if err := root.mountKernel(sysFlags); err != nil {
		return err
	}
	for _, b := range binds {
		if err := b.attach(root); err != nil {
			return err
		}
	}
	for _, pair := range o.devices {
		source, target, _ := strings.Cut(pair, ":")
		var stat unix.Stat_t
		if err := unix.Stat(source, &stat); err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
		if err := errors.Join(makeDevice(root.path(target), stat.Mode, stat.Rdev),
			os.Chown(root.path(target), o.uid, o.gid)); err != nil {
			return err
		}
	}
	if err := root.enter(); err != nil || !o.readOnly {
		return err
	}
	return setReadOnly("/")
}

// bind is a copy of a path of the node, with the mounts below it, that is not attached yet.
type bind struct {
	tree        int
	target      string
	readOnly    bool
	propagation uintptr
}

var propagations = map[v1.MountPropagationMode]uintptr{
	v1.MountPropagationNone:            unix.MS_PRIVATE,
	v1.MountPropagationHostToContainer: unix.MS_SLAVE,
	v1.MountPropagationBidirectional:   unix.MS_SHARED,
}

func openBind(spec string) (bind, error) {
	fields := strings.Split(spec, ":")
	if len(fields) != 4 || propagations[v1.MountPropagationMode(fields[3])] == 0 {
		return bind{}, fmt.Errorf("%q is not SOURCE:TARGET:ro|rw:PROPAGATION", spec)
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, fields[0], unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return bind{}, fmt.Errorf("%s: %w", fields[0], err)
	}
	return bind{tree, fields[1], fields[2] == "ro", propagations[v1.MountPropagationMode(fields[3])]}, nil
}

func (b bind) attach(root newRoot) error {
	target := root.path(b.target)
	var stat unix.Stat_t
	err := errors.Join(unix.Fstat(b.tree, &stat), os.MkdirAll(filepath.Dir(target), 0o755))
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		err = errors.Join(err, os.MkdirAll(target, 0o755))
	} else {
		err = errors.Join(err, os.WriteFile(target, nil, 0o644))
	}
	if err != nil {
		return err
	}
	if err := unix.MoveMount(b.tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("mounting %s: %w", b.target, err)
	}
	if err := setPropagation(target, b.propagation); err != nil || !b.readOnly {
		return err
	}
	return setReadOnly(target)
}

// capabilities has those that a container gets by default, which are all that an unprivileged pod of ours may ask for.
var capabilities = map[string]uintptr{
	"AUDIT_WRITE": unix.CAP_AUDIT_WRITE, "CHOWN": unix.CAP_CHOWN, "DAC_OVERRIDE": unix.CAP_DAC_OVERRIDE,
	"FOWNER": unix.CAP_FOWNER, "FSETID": unix.CAP_FSETID, "KILL": unix.CAP_KILL, "MKNOD": unix.CAP_MKNOD,
	"NET_BIND_SERVICE": unix.CAP_NET_BIND_SERVICE, "NET_RAW": unix.CAP_NET_RAW, "SETFCAP": unix.CAP_SETFCAP,
	"SETGID": unix.CAP_SETGID, "SETPCAP": unix.CAP_SETPCAP, "SETUID": unix.CAP_SETUID,
	"SYS_CHROOT": unix.CAP_SYS_CHROOT,
}

func (o sandboxOptions) dropPrivileges() error {
	if !o.privileged {
		kept := map[uintptr]bool{}
		for _, name := range o.capabilities {
			number, known := capabilities[name]
			if !known {
				return fmt.Errorf("the capability %s is not known here; add it to the table in sandbox.go", name)
			}
			kept[number] = true
		}
		// At exec, root gets exactly the bounding set. EINVAL is for a capability that is newer than the kernel.
		for number := range uintptr(unix.CAP_LAST_CAP + 1) {
			if kept[number] {
				continue
			}
			if err := unix.Prctl(unix.PR_CAPBSET_DROP, number, 0, 0, 0); err != nil && !errors.Is(err, unix.EINVAL) {
				return fmt.Errorf("dropping capability %d: %w", number, err)
			}
		}
	}
	return errors.Join(syscall.Setgroups(o.groups), syscall.Setgid(o.gid), syscall.Setuid(o.uid))
}
