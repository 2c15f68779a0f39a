//go:build linux

// Package backend says what a volume is made of. The store decides where a volume goes and when.
package backend

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/safefs"
)

// ErrOwner means that a volume cannot be given the owner that was asked for.
var ErrOwner = errors.New("its owner cannot be set")

// Access is the mode and owner of a new volume. An ID of -1 keeps the agent's own ID.
type Access struct {
	Mode     uint32
	UID, GID int
}

// Backend creates, moves and removes the volumes of one kind. A volume is the entry name in parent.
type Backend interface {
	// Create makes an empty volume durably. It fails with fs.ErrExist if the name is taken.
	Create(parent safefs.Dir, name string, access Access) error
	// FinishCreate completes an interrupted Create. It fails with fs.ErrExist if the volume holds files.
	FinishCreate(parent safefs.Dir, name string, access Access) error
	// RemoveEmpty reverses Create. It fails with ENOTEMPTY if the volume holds files.
	RemoveEmpty(parent safefs.Dir, name string) error
	// Move renames a volume into or out of the trash, atomically and without needing free space.
	Move(parent safefs.Dir, name string, to safefs.Dir, newName string) error
}

// For returns the backend for a record's kind, or nil if the kind is unknown. The backend calls
// step between its changes to the disk, so that tests can simulate a crash there.
func For(kind string, step func()) Backend {
	if kind == KindDirectory {
		return Directory{step}
	}
	return nil
}

// KindDirectory is the kind in the record of a Directory volume.
const KindDirectory = "directory"

// Directory makes each volume a plain directory, with no size limit.
type Directory struct{ step func() }

// Create implements Backend.
func (d Directory) Create(parent safefs.Dir, name string, access Access) error {
	if err := parent.Mkdir(name, 0o700); err != nil {
		return err
	}
	return d.FinishCreate(parent, name, access)
}

// FinishCreate implements Backend.
func (d Directory) FinishCreate(parent safefs.Dir, name string, access Access) error {
	d.step()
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
	d.step()
	if access.UID != -1 || access.GID != -1 {
		if err := unix.Fchown(volume.FD, access.UID, access.GID); err != nil {
			return parent.Wrap("chown", name, fmt.Errorf("%w: %w", ErrOwner, err))
		}
	}
	d.step()
	return parent.File.Sync()
}

// RemoveEmpty implements Backend.
func (Directory) RemoveEmpty(parent safefs.Dir, name string) error { return parent.Rmdir(name) }

// Move implements Backend.
func (Directory) Move(parent safefs.Dir, name string, to safefs.Dir, newName string) error {
	return parent.MoveDirectory(name, to, newName)
}
