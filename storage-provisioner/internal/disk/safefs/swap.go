//go:build linux

package safefs

import (
	"errors"

	"golang.org/x/sys/unix"
)

// SwapWithFile durably moves a subdirectory to a name that is free or holds a file, and leaves an empty
// file under its old name. Where the filesystem can exchange two names, neither name is ever missing.
func (d Dir) SwapWithFile(name string, to Dir, newName string) error {
	if err := to.touch(newName); err != nil {
		return err
	}
	err := d.exchange(name, to, newName)
	// NFS and older versions of ZFS cannot exchange. EACCES is for MoveDirectory to handle.
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EACCES) {
		if err = to.Unlink(newName); err == nil {
			err = d.MoveDirectory(name, to, newName)
		}
		if err == nil {
			err = d.touch(name)
		}
	}
	return errors.Join(err, d.File.Sync(), to.File.Sync())
}

func (d Dir) exchange(name string, to Dir, newName string) error {
	return d.change("move", name, func() error { return unix.Renameat2(d.FD, name, to.FD, newName, unix.RENAME_EXCHANGE) })
}

// touch creates an empty file unless there is one. It fails for a directory.
func (d Dir) touch(name string) error {
	return d.change("create", name, func() error {
		file, err := d.OpenFile(name, unix.O_RDONLY|unix.O_CREAT)
		if err != nil {
			return errors.Unwrap(err)
		}
		return file.Close()
	})
}
