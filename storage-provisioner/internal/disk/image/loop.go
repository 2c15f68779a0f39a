//go:build linux

package image

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// This file attaches files to loop devices. Device numbers belong to the whole kernel, which
// other nodes and programs may share, so a device is recognised only by its file's inode.

const (
	control = "/dev/loop-control"
	// sectorSize is the smallest, so that a program may use direct I/O with any alignment.
	sectorSize = 512
)

// device is an open loop device. While it is open, it stays attached to the same file.
type device struct{ *os.File }

func fdOf(file interface{ Fd() uintptr }) int { return int(file.Fd()) }

// Close closes the device, which detaches it if it has autoclear and no other user.
func (d device) Close() { _ = d.File.Close() }

// attachFile gives a file a new device with autoclear. The caller makes sure that the file has no device yet.
func attachFile(file *os.File) (device, error) {
	// Direct I/O avoids caching everything twice. The kernel leaves it off where the filesystem lacks it.
	config := unix.LoopConfig{
		Fd: uint32(file.Fd()), Size: sectorSize,
		Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO},
	}
	// Another process may take the free device first.
	for range 1000 {
		dev, err := openFree(os.O_RDWR)
		if errors.Is(err, unix.ENXIO) {
			continue
		} else if err != nil {
			return device{}, err
		}
		if err = unix.IoctlLoopConfigure(fdOf(dev), &config); err == nil {
			// Some kernels refuse to mount a device that is open for writing.
			defer dev.Close()
			return openDevice(filepath.Base(dev.Name()), os.O_RDONLY)
		}
		if dev.Close(); !errors.Is(err, unix.EBUSY) {
			return device{}, fmt.Errorf("configure %s, which needs Linux 5.8 or later: %w", dev.Name(), err)
		}
	}
	return device{}, errors.New("other processes keep taking the free loop devices")
}

// openFree opens the device that the kernel would hand out next.
func openFree(flag int) (device, error) {
	ask, err := os.OpenFile(control, os.O_RDWR, 0)
	if err != nil {
		return device{}, err
	}
	defer func() { _ = ask.Close() }()
	number, err := unix.IoctlRetInt(fdOf(ask), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return device{}, fmt.Errorf("find a free loop device: %w", err)
	}
	return openDevice(fmt.Sprint("loop", number), flag)
}

// openDevice creates the device's node if it is missing, as it is where the node is itself a container.
func openDevice(name string, flag int) (device, error) {
	path := "/dev/" + name
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		numbers, err := os.ReadFile("/sys/block/" + name + "/dev")
		var major, minor uint32
		if _, scanErr := fmt.Sscanf(string(numbers), "%d:%d", &major, &minor); scanErr != nil {
			return device{}, cmp.Or(err, scanErr)
		}
		if err := unix.Mknod(path, unix.S_IFBLK|0o600, int(unix.Mkdev(major, minor))); err != nil &&
			!errors.Is(err, fs.ErrExist) {
			return device{}, &fs.PathError{Op: "mknod", Path: path, Err: err}
		}
	}
	file, err := os.OpenFile(path, flag, 0)
	return device{file}, err
}

// findDevice opens the device that a file is attached to, whoever attached it, or returns ErrNotAttached.
func findDevice(dir safefs.Dir, name string) (device, error) {
	file, err := dir.Stat(name)
	if err != nil {
		return device{}, cmp.Or(cannotAttach(safefs.IgnoreMissing(err)), ErrNotAttached)
	}
	current, _ := os.Readlink(dir.ProcPath("")) // a fence may have renamed the directory since it was opened
	hint := filepath.Base(cmp.Or(current, dir.Path(""))) + "/" + name
	candidates, err := devicesWhere(func(path string) bool { return strings.Contains(path, hint) })
	for _, candidate := range candidates {
		if dev, err := openAttached(candidate, hasFile(file)); !errors.Is(err, ErrNotAttached) {
			return dev, err
		}
	}
	return device{}, cmp.Or(cannotAttach(err), ErrNotAttached)
}

// devicesWhere lists the devices by the path of their file. Only those may be asked for more, because asking about a
// file on a disk that hangs would hang too.
func devicesWhere(fits func(path string) bool) (names []string, err error) {
	entries, err := os.ReadDir("/sys/block")
	for _, entry := range entries {
		if path, _ := os.ReadFile("/sys/block/" + entry.Name() + "/loop/backing_file"); fits(string(path)) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// detach makes the kernel detach the device once its last user has closed it. The kubelet holds a raw block volume by a
// loop device of its own, which outlives a node that is a container. The path of that device's file is then "/",
// because the file's mount is gone. Nobody else would ever detach it.
func (d device) detach() error {
	var own unix.Stat_t
	abandoned, err := devicesWhere(func(path string) bool { return path == "/\n" || path == "/ (deleted)\n" })
	err = cmp.Or(err, unix.Fstat(fdOf(d), &own))
	for _, name := range abandoned {
		if holder, notOurs := openAttached(name, func(info *unix.LoopInfo64) bool {
			return info.Rdevice == own.Rdev && own.Rdev != 0
		}); notOurs == nil {
			err = cmp.Or(err, holder.detach())
			holder.Close()
		}
	}
	return cmp.Or(err, unix.IoctlSetInt(fdOf(d), unix.LOOP_CLR_FD, 0))
}

// openAttached returns ErrNotAttached unless name is that of a loop device which has a file and passes a test.
func openAttached(name string, passes func(*unix.LoopInfo64) bool) (device, error) {
	if !strings.HasPrefix(name, "loop") {
		return device{}, ErrNotAttached
	}
	// Closing a device that was opened for writing would make udev read it again.
	dev, err := openDevice(name, os.O_RDONLY)
	if err == nil {
		var info *unix.LoopInfo64
		if info, err = unix.IoctlLoopGetStatus64(fdOf(dev)); err == nil && passes(info) {
			return dev, nil
		}
		dev.Close()
	}
	// The device has no file, or is gone.
	if err == nil || errors.Is(err, unix.ENXIO) || errors.Is(err, fs.ErrNotExist) {
		return device{}, ErrNotAttached
	}
	return device{}, cannotAttach(err)
}

func hasFile(file unix.Stat_t) func(*unix.LoopInfo64) bool {
	return func(info *unix.LoopInfo64) bool { return info.Device == file.Dev && info.Inode == file.Ino }
}

// targetOf returns the name of the device that a link leads to, or "." if there is no such link.
func targetOf(link string) string {
	target, _ := os.Readlink(link)
	return filepath.Base(target)
}
