//go:build linux

package image

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// Links is a folder in which devices have names that do not depend on their numbers. The kernel keeps
// the name with the device as well, so a link can be checked without knowing the device's file.
type Links string

func (l Links) path(name string) string { return filepath.Join(string(l), name) }

// set gives a device a name in place of any that it had. It also turns autoclear off, since nothing mounts the device.
func (l Links) set(name string, dev device) error {
	info, err := unix.IoctlLoopGetStatus64(fdOf(dev))
	if err == nil && (nameOf(info) != name || info.Flags&unix.LO_FLAGS_AUTOCLEAR != 0) {
		clear(info.File_name[:])
		copy(info.File_name[:], name)
		info.Flags &^= unix.LO_FLAGS_AUTOCLEAR
		err = unix.IoctlLoopSetStatus64(fdOf(dev), info)
	}
	if err != nil || l.leadsTo(name, dev) {
		return err
	}
	return errors.Join(os.MkdirAll(string(l), 0o755), l.Remove(name), os.Symlink(dev.Name(), l.path(name)))
}

func (l Links) leadsTo(name string, dev device) bool {
	return "/dev/"+targetOf(l.path(name)) == dev.Name()
}

// open opens the device that a link leads to, if it still has the link's name. Its file may have been removed.
func (l Links) open(name string) (device, error) {
	return openAttached(targetOf(l.path(name)), func(info *unix.LoopInfo64) bool { return nameOf(info) == name })
}

func nameOf(info *unix.LoopInfo64) string { return unix.ByteSliceToString(info.File_name[:]) }

// Remove removes the link with a name, if there is one.
func (l Links) Remove(name string) error { return os.RemoveAll(l.path(name)) }

// Detach frees the device of a raw block volume whose image was removed or replaced, which Volume.Detach cannot find.
func (l Links) Detach(name string) error {
	if dev, err := l.open(name); err == nil {
		return l.detach(dev)
	}
	return nil
}

// detach removes the links to a device, detaches it and closes it.
func (l Links) detach(dev device) error {
	defer dev.Close()
	if err := l.forget(dev); err != nil {
		return err
	}
	return dev.detach()
}

// forget removes every link to a device. That must happen before the device's number can go to another file.
func (l Links) forget(dev device) error {
	return l.removeIf(func(name string) bool { return l.leadsTo(name, dev) })
}

// Prune removes the links whose device has been detached, or has another name by now. It may also
// remove a link that is being set meanwhile, which the next Volume.Attach puts back.
func (l Links) Prune() error {
	return l.removeIf(func(name string) bool {
		dev, err := l.open(name)
		dev.Close()
		return err != nil
	})
}

func (l Links) removeIf(isStale func(name string) bool) error {
	entries, err := os.ReadDir(string(l))
	err = safefs.IgnoreMissing(err)
	for _, entry := range entries {
		if isStale(entry.Name()) {
			err = errors.Join(err, l.Remove(entry.Name()))
		}
	}
	return err
}

// PrepareForKubelet gives the next free device a node in /dev, if there is any link. The kubelet attaches a device of
// its own to map a raw block volume, and its losetup fails without that node, which nothing else creates on kind.
func (l Links) PrepareForKubelet() {
	if entries, _ := os.ReadDir(string(l)); len(entries) > 0 {
		dev, _ := openFree(os.O_RDONLY)
		dev.Close()
	}
}
