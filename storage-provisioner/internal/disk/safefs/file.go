//go:build linux

package safefs

import (
	"cmp"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// OpenFile opens a file, and refuses a link. A file that it creates is for its owner only.
func (d Dir) OpenFile(name string, flags int) (file *os.File, err error) {
	err = d.change("open", name, func() error {
		// Without O_NONBLOCK, a named pipe here would hang the agent.
		fd, err := unix.Openat(d.FD, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
		if err == nil {
			file = os.NewFile(uintptr(fd), d.Path(name))
		}
		return err
	})
	return file, err
}

// WithFile calls act on the result of OpenFile.
func (d Dir) WithFile(name string, flags int, act func(*os.File) error) (err error) {
	file, err := d.OpenFile(name, flags)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, file.Close()) }()
	return act(file)
}

// ReadFile returns the contents of a file.
func (d Dir) ReadFile(name string) (data []byte, err error) {
	err = d.WithFile(name, unix.O_RDONLY, func(file *os.File) error {
		data, err = io.ReadAll(file)
		return err
	})
	return data, err
}

// WriteFile replaces a file atomically and durably. A crash can leave a file that ends in TempSuffix.
func (d Dir) WriteFile(name string, data []byte) error {
	temp := name + TempSuffix
	err := d.WithFile(temp, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, func(file *os.File) error {
		_, err := file.Write(data)
		return cmp.Or(err, file.Sync())
	})
	if err == nil {
		err = d.Rename(temp, d, name)
	}
	if err != nil {
		_ = d.Unlink(temp)
		return err
	}
	return d.File.Sync()
}

// Touch creates an empty file unless there is one. It fails for a directory.
func (d Dir) Touch(name string) error {
	return d.WithFile(name, unix.O_RDONLY|unix.O_CREAT, func(*os.File) error { return nil })
}

// SwapWithFile durably moves a subdirectory to a name that is free or holds a file, and leaves an empty
// file under its old name. Where the filesystem can exchange two names, neither name is ever missing.
func (d Dir) SwapWithFile(name string, to Dir, newName string) error {
	if err := to.Touch(newName); err != nil {
		return err
	}
	err := d.rename(name, to, newName, unix.RENAME_EXCHANGE)
	// NFS and older versions of ZFS cannot exchange. EACCES is for MoveDirectory to handle.
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EACCES) {
		if err = to.Unlink(newName); err == nil {
			err = d.MoveDirectory(name, to, newName)
		}
		if err == nil {
			err = d.Touch(name)
		}
	}
	return errors.Join(err, d.File.Sync(), to.File.Sync())
}
