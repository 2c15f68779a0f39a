//go:build linux

package image

import (
	"context"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// Directory makes each volume a plain directory, with no size limit.
type Directory struct {
	Step func() // called between changes to the disk, so that tests can simulate a crash there
}

// Create implements Backend.
func (d Directory) Create(parent safefs.Dir, name string, access Access) error {
	if err := parent.Mkdir(name, 0o700); err != nil {
		return err
	}
	return d.FinishCreate(parent, name, access)
}

// FinishCreate implements Backend.
func (d Directory) FinishCreate(parent safefs.Dir, name string, access Access) error {
	d.Step()
	volume, err := parent.Open(name)
	if err != nil {
		return err
	}
	defer volume.Close()
	if err := volume.CheckEmpty(); err != nil {
		return err
	}
	if access.Mode&unix.S_ISGID != 0 {
		// Without CAP_FSETID, chmod drops the setgid bit from a directory of another group.
		_ = unix.Fchown(volume.FD, -1, unix.Getegid())
	}
	if err := unix.Fchmod(volume.FD, access.Mode); err != nil {
		return parent.Wrap("chmod", name, err)
	}
	d.Step()
	if access.UID != -1 || access.GID != -1 {
		if err := unix.Fchown(volume.FD, access.UID, access.GID); err != nil {
			return parent.Wrap("chown", name, fmt.Errorf("%w: %w", ErrOwner, err))
		}
	}
	d.Step()
	return parent.File.Sync()
}

// RemoveEmpty implements Backend.
func (Directory) RemoveEmpty(parent safefs.Dir, name string) error { return parent.Rmdir(name) }

// IsEmpty implements Backend.
func (Directory) IsEmpty(parent safefs.Dir, name string) bool {
	return checkNoFiles(parent, name) == nil
}

// checkNoFiles allows a few directories, such as those that a subPath mount creates.
func checkNoFiles(parent safefs.Dir, name string) error {
	const mostDirectories = 100
	var count int
	return parent.Walk(context.Background(), name, func(entry *safefs.Entry) error {
		if count++; entry.FD < 0 || count > mostDirectories {
			return fs.ErrExist
		}
		return nil
	})
}

// Attach implements Backend.
func (Directory) Attach(safefs.Dir, string) error { return nil }

// Detach implements Backend.
func (Directory) Detach(safefs.Dir, string) error { return nil }

// InContents implements Backend.
func (Directory) InContents(parent safefs.Dir, name string, act func(safefs.Dir, string) error) error {
	return act(parent, name)
}
