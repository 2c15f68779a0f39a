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
	err := unix.Renameat2(d.FD, name, to.FD, newName, unix.RENAME_EXCHANGE)
	// NFS and older versions of ZFS cannot exchange. EACCES is for MoveDirectory to handle.
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EACCES) {
		if err = to.Unlink(newName); err == nil {
			err = d.MoveDirectory(name, to, newName)
		}
		if err == nil {
			err = d.touch(name)
		}
	} else {
		err = d.Wrap("move", name, err)
	}
	return errors.Join(err, d.File.Sync(), to.File.Sync())
}

// touch creates an empty file unless there is one. It fails for a directory.
func (d Dir) touch(name string) error {
	file, err := d.OpenFile(name, unix.O_RDONLY|unix.O_CREAT)
	if err != nil {
		return err
	}
	return file.Close()
}
