//go:build linux

package image

import (
	"cmp"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// ErrNoReflink means that an image cannot be copied in one step.
var ErrNoReflink = errors.New("the root's filesystem does not support reflinks")

// Reflink syncs an attached volume, and creates a file that shares its image's blocks. The kernel lets no
// write in meanwhile, so the file is what a loss of power would have left at that instant.
func (s Sized) Reflink(parent safefs.Dir, name string, to safefs.Dir, newName string) error {
	if err := s.InContents(parent, name, func(top safefs.Dir, _ string) error { return top.Wrap("sync", "", unix.Syncfs(top.FD)) }); err != nil {
		return err
	}
	target, err := createImageFile(to, newName)
	if err != nil {
		return err
	}
	defer func() { _ = target.Close() }()
	return inVolume(parent, name, func(dir safefs.Dir) error {
		return s.withImage(dir, func(image *os.File) error {
			if unix.IoctlFileClone(int(target.Fd()), int(image.Fd())) != nil {
				return ErrNoReflink
			}
			// The image is longer than its record says while it is being grown.
			if length, _, err := to.FileSize(newName); err != nil || length != s.Size {
				return cmp.Or(err, ErrNoReflink)
			}
			return nil
		})
	})
}
