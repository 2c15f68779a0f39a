//go:build linux

package image

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Links is a folder in which devices have names that do not depend on their numbers. The kernel keeps
// the name with the device as well, so a link can be checked without knowing the device's file.
type Links string

// Find returns the device that a link leads to, if that is attached to the file.
func (l Links) Find(name string, file *unix.Stat_t) (device Device, found bool, err error) {
	var stat unix.Stat_t
	if unix.Stat(filepath.Join(string(l), name), &stat) != nil {
		return Device{}, false, nil //nolint:nilerr // there is no such link
	}
	return WithNumber(stat.Rdev, file)
}

// Set gives a device a name in place of any that it had. It also turns autoclear off, since nothing mounts the device.
func (l Links) Set(name string, device Device) error {
	info, err := unix.IoctlLoopGetStatus64(device.fd())
	if err != nil {
		return err
	}
	if nameOf(info) != name || info.Flags&unix.LO_FLAGS_AUTOCLEAR != 0 {
		clear(info.File_name[:])
		copy(info.File_name[:], name)
		info.Flags &^= unix.LO_FLAGS_AUTOCLEAR
		if err := unix.IoctlLoopSetStatus64(device.fd(), info); err != nil {
			return err
		}
	}
	link := filepath.Join(string(l), name)
	if target, _ := os.Readlink(link); target == device.Name() {
		return nil
	}
	return errors.Join(os.MkdirAll(string(l), 0o755), os.RemoveAll(link), os.Symlink(device.Name(), link))
}

// Remove removes the link with a name, if there is one.
func (l Links) Remove(name string) error { return os.RemoveAll(filepath.Join(string(l), name)) }

// Forget removes every link to a device. That must happen before the device's number can go to another file.
func (l Links) Forget(device Device) error {
	return l.removeIf(func(_, target string) bool { return target == device.Name() })
}

// Prune removes the links whose device has been detached, or has another name by now. It may also
// remove a link that is being set meanwhile, which the next Set puts back.
func (l Links) Prune() error {
	return l.removeIf(func(name, _ string) bool {
		device, found := l.Named(name)
		device.Close()
		return !found
	})
}

// PrepareForKubelet gives the next free device a node in /dev, if there is any link. The kubelet attaches a device of
// its own to map a raw block volume, and its losetup fails without that node, which nothing else creates on kind.
func (l Links) PrepareForKubelet() {
	if entries, _ := os.ReadDir(string(l)); len(entries) > 0 {
		device, _ := openFree(os.O_RDONLY)
		device.Close()
	}
}

// Named returns the device that a link leads to, if it still has the link's name. Its file may have been removed.
func (l Links) Named(name string) (_ Device, found bool) {
	target, _ := os.Readlink(filepath.Join(string(l), name))
	device, err := open(filepath.Base(target), os.O_RDONLY)
	if err != nil {
		return Device{}, false
	} else if info, err := unix.IoctlLoopGetStatus64(device.fd()); err != nil || nameOf(info) != name {
		device.Close()
		return Device{}, false
	}
	return device, true
}

func (l Links) removeIf(isStale func(name, target string) bool) error {
	entries, err := os.ReadDir(string(l))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if target, _ := os.Readlink(filepath.Join(string(l), entry.Name())); isStale(entry.Name(), target) {
			err = errors.Join(err, l.Remove(entry.Name()))
		}
	}
	return err
}

func nameOf(info *unix.LoopInfo64) string { return unix.ByteSliceToString(info.File_name[:]) }
