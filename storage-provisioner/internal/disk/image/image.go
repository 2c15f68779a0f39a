//go:build linux

// Package image says what a volume is made of. The store decides where a volume goes and when.
package image

import (
	"errors"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

var (
	// ErrOwner means that a volume cannot be given the owner that was asked for.
	ErrOwner = errors.New("the directory's owner cannot be set")
	// ErrIncomplete means that the creation of an image was interrupted.
	ErrIncomplete = errors.New("the volume's image is not complete")
	// ErrNotAttached means that an image is not mounted, or has no device.
	ErrNotAttached = errors.New("the volume's image is not attached")
	// ErrCannotAttach means that an image is missing or damaged, or that the kernel refuses it.
	ErrCannotAttach = errors.New("the volume's image cannot be attached")
	// ErrInUse means that an image's mount or device is still held.
	ErrInUse = errors.New("the volume's image is still in use")
	// ErrGrowthRefused means that the kernel will not grow a mounted filesystem. Nothing has changed.
	ErrGrowthRefused = errors.New("the kernel refuses to grow the volume's filesystem while it is mounted")
)

// Access is the mode and owner of a new volume. An ID of -1 keeps the agent's own ID.
type Access struct {
	Mode     uint32
	UID, GID int
}

// Backend creates and removes the volumes of one kind. A volume of any kind is the directory name in
// parent, and once it is detached it can be renamed like any directory.
type Backend interface {
	// Create makes an empty volume durably. It fails with fs.ErrExist if the name is taken.
	Create(parent safefs.Dir, name string, access Access) error
	// FinishCreate completes an interrupted Create. It fails with fs.ErrExist if the directory holds
	// files that are not the volume's, and with ErrIncomplete if the volume has to be created afresh.
	FinishCreate(parent safefs.Dir, name string, access Access) error
	// RemoveEmpty reverses Create. It fails with ENOTEMPTY if the volume may hold data.
	RemoveEmpty(parent safefs.Dir, name string) error
	// IsEmpty reports whether the volume is known to hold no data.
	IsEmpty(parent safefs.Dir, name string) bool

	// Attach makes the volume usable at its PV's path, unless it is so already.
	Attach(parent safefs.Dir, name string) error
	// Detach reverses Attach. It fails with ErrInUse while something still holds the volume.
	Detach(parent safefs.Dir, name string) error
	// InContents calls act on the entry that holds the data of an attached volume. That is a
	// directory, or for a raw block volume a file.
	InContents(parent safefs.Dir, name string, act func(parent safefs.Dir, name string) error) error
}

// The kinds of volume, as records name them.
const (
	KindDirectory  = "directory"
	KindFilesystem = "sized-filesystem"
	KindBlock      = "sized-block"
)

// Image describes the file that holds a sized volume. The zero Image stands for a directory volume.
type Image struct {
	Size   int64  `json:"size"`
	FSType string `json:"fsType,omitempty"` // empty for a raw block volume
	Sparse bool   `json:"sparse,omitempty"` // its room is not reserved
}

// Kind returns "" for an image that this release cannot use.
func (i Image) Kind() string {
	switch _, known := filesystems[i.FSType]; {
	case i.Size == 0:
		return KindDirectory
	case i.FSType == "":
		return KindBlock
	case known:
		return KindFilesystem
	}
	return ""
}

// Reserved returns how much of the disk the image takes from the start.
func (i Image) Reserved() int64 {
	if i.Sparse {
		return 0
	}
	return i.Size
}

func inVolume(parent safefs.Dir, name string, act func(safefs.Dir) error) error {
	dir, err := parent.Open(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	return act(dir)
}
