//go:build linux

package image

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// This file attaches files to loop devices. Device numbers belong to the whole kernel, which
// other nodes and programs may share, so a device is recognised only by its file's inode.

const (
	control = "/dev/loop-control"
	// sectorSize is the smallest, so that a program may use direct I/O with any alignment.
	sectorSize = 512
)

// Device is an open loop device. While it is open, it stays attached to the same file.
type Device struct{ *os.File }

func (d Device) fd() int { return int(d.Fd()) }

// Close closes the device, which detaches it if it has autoclear and no other user.
func (d Device) Close() { _ = d.File.Close() }

// CheckSupport fails if this process cannot ask for loop devices.
func CheckSupport() error {
	file, err := os.OpenFile(control, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return file.Close()
}

// Attach gives a file a new device with autoclear. The caller makes sure that the file has no device yet.
func Attach(file *os.File) (Device, error) {
	// Direct I/O avoids caching everything twice. The kernel leaves it off where the filesystem lacks it.
	config := unix.LoopConfig{Fd: uint32(file.Fd()), Size: sectorSize, Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO}}
	// Another process may take the free device first.
	for range 1000 {
		device, err := openFree(os.O_RDWR)
		if errors.Is(err, unix.ENXIO) {
			continue
		} else if err != nil {
			return Device{}, err
		}
		if err = unix.IoctlLoopConfigure(device.fd(), &config); err == nil {
			// Some kernels refuse to mount a device that is open for writing.
			defer device.Close()
			return open(filepath.Base(device.Name()), os.O_RDONLY)
		}
		if device.Close(); !errors.Is(err, unix.EBUSY) {
			return Device{}, fmt.Errorf("configure %s, which needs Linux 5.8 or later: %w", device.Name(), err)
		}
	}
	return Device{}, errors.New("other processes keep taking the free loop devices")
}

// openFree opens the device that the kernel would hand out next.
func openFree(flag int) (Device, error) {
	ask, err := os.OpenFile(control, os.O_RDWR, 0)
	if err != nil {
		return Device{}, err
	}
	defer func() { _ = ask.Close() }()
	number, err := unix.IoctlRetInt(int(ask.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return Device{}, fmt.Errorf("find a free loop device: %w", err)
	}
	return open(fmt.Sprint("loop", number), flag)
}

// open creates the device's node if it is missing, as it is where the node is itself a container.
func open(name string, flag int) (Device, error) {
	path := "/dev/" + name
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		numbers, err := os.ReadFile("/sys/block/" + name + "/dev")
		if err != nil {
			return Device{}, err
		}
		var major, minor uint32
		if _, err := fmt.Sscanf(string(numbers), "%d:%d", &major, &minor); err != nil {
			return Device{}, err
		}
		if err := unix.Mknod(path, unix.S_IFBLK|0o600, int(unix.Mkdev(major, minor))); err != nil && !errors.Is(err, fs.ErrExist) {
			return Device{}, &fs.PathError{Op: "mknod", Path: path, Err: err}
		}
	}
	file, err := os.OpenFile(path, flag, 0)
	return Device{file}, err
}

// Find returns the device that a file is attached to, whoever attached it. It opens only the devices
// whose file has a path that contains hint, because asking about a file on a disk that hangs would hang too.
func Find(file *unix.Stat_t, hint string) (device Device, found bool, err error) {
	entries, err := os.ReadDir("/sys/block")
	for _, entry := range entries {
		if path, _ := os.ReadFile("/sys/block/" + entry.Name() + "/loop/backing_file"); strings.Contains(string(path), hint) {
			if device, found, err = openIfAttached(entry.Name(), file); found || err != nil {
				break
			}
		}
	}
	return device, found, err
}

// WithNumber is Find for a caller that knows which device number the file should have.
func WithNumber(number uint64, file *unix.Stat_t) (device Device, found bool, err error) {
	target, _ := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(number), unix.Minor(number)))
	if name := filepath.Base(target); strings.HasPrefix(name, "loop") {
		return openIfAttached(name, file)
	}
	return Device{}, false, nil
}

func openIfAttached(name string, file *unix.Stat_t) (Device, bool, error) {
	// Closing a device that was opened for writing would make udev read it again.
	device, err := open(name, os.O_RDONLY)
	if err == nil {
		var info *unix.LoopInfo64
		if info, err = unix.IoctlLoopGetStatus64(device.fd()); err == nil && info.Device == file.Dev && info.Inode == file.Ino {
			return device, true, nil
		}
		device.Close()
	}
	if errors.Is(err, unix.ENXIO) { // the device has no file
		err = nil
	}
	return Device{}, false, err
}

// Refresh makes the device as large as its file is now.
func (d Device) Refresh() error { return unix.IoctlSetInt(d.fd(), unix.LOOP_SET_CAPACITY, 0) }

// Detach makes the kernel detach the device once its last user has closed it.
func (d Device) Detach() error { return unix.IoctlSetInt(d.fd(), unix.LOOP_CLR_FD, 0) }
