//go:build linux

package image

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// allocate reserves the space of the whole image, and changes neither its contents nor its length.
func (v Volume) allocate(file *os.File) (err error) {
	// XFS needs the whole range of each call to be free, even if the file has most of it already.
	const part = 32 << 20
	for offset := int64(0); err == nil && offset < v.Reserved(); offset += part {
		err = unix.Fallocate(fdOf(file), unix.FALLOC_FL_KEEP_SIZE, offset, min(part, v.Size-offset))
	}
	if errors.Is(err, unix.EOPNOTSUPP) {
		return UnsupportedError{
			"has its root on a filesystem that cannot reserve space", `Use a class with the parameter sparse: "true".`,
		}
	}
	return os.NewSyscallError("fallocate", err)
}

// extend makes a file that is length bytes long as long as the image. After a failure it takes no more space than
// before.
func (v Volume) extend(file *os.File, length int64) error {
	if err := v.allocate(file); err != nil {
		return errors.Join(err, file.Truncate(length))
	}
	return file.Truncate(v.Size)
}

// Unreserved returns how much Reserve would take from the disk for the volume at a path.
func (i Image) Unreserved(folder safefs.Dir, path string) int64 {
	stat, err := folder.Stat(path + "/" + File)
	if err != nil {
		return 0
	}
	return max(0, i.Reserved()-stat.Blocks*512)
}

// Reserve takes back the space that fstrim, or a pod's discards, have given to the node's disk.
func (v Volume) Reserve() error {
	if v.Unreserved(v.Dir, ".") == 0 {
		return nil
	}
	return v.withImage(v.allocate)
}

// Unreserve gives the parts of a detached image that were never written back to the disk.
func (v Volume) Unreserve() error {
	return v.withImage(func(file *os.File) error {
		fd := fdOf(file)
		err := file.Sync()
		_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED) // a hole that has been read into the cache counts as data
		for hole := int64(0); err == nil && hole < v.Size; {
			data, next := safefs.NextData(fd, hole, v.Size)
			if data > hole {
				err = unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, hole, data-hole)
			}
			hole = next
		}
		return err
	})
}

// Grow attaches the volume and makes it at least size bytes large. It can be repeated. It returns the image's
// size, which is larger if an earlier call asked for more.
func (v Volume) Grow(size int64) (int64, error) {
	if err := v.Attach(); err != nil {
		return 0, err
	}
	before, err := v.Dir.Stat(File)
	if v.Size = max(before.Size, size); err != nil {
		return 0, cannotAttach(err)
	}
	return v.Size, v.withDevice(func(top safefs.Dir, dev device) error {
		// Filling the present length first shows whether the kernel allows growth, before any space is taken.
		if err := v.fill(top, dev, before.Size); err != nil {
			return fmt.Errorf("%w (%w)", ErrGrowthRefused, err)
		}
		if before.Size < v.Size {
			err = v.withImage(func(file *os.File) error {
				extend := func() error { return v.extend(file, before.Size) }
				if err := cmp.Or(v.WithRoom(v.Name, v.Unreserved(v.Dir, "."), extend), file.Sync()); err != nil {
					return err
				}
				v.Step()
				return v.Dir.Wrap("grow", File, v.fill(top, dev, v.Size))
			})
		}
		if err != nil || v.FSType == "" {
			return err
		}
		return top.SyncFilesystem()
	})
}
