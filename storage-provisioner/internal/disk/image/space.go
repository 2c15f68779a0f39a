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
func (s Sized) allocate(file *os.File) (err error) {
	// XFS needs the whole range of each call to be free, even if the file has most of it already.
	const part = 32 << 20
	for offset := int64(0); err == nil && offset < s.Reserved(); offset += part {
		err = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, min(part, s.Size-offset))
	}
	if errors.Is(err, unix.EOPNOTSUPP) {
		return UnsupportedError{"has its root on a filesystem that cannot reserve space", `Use a class with the parameter sparse: "true".`}
	}
	return os.NewSyscallError("fallocate", err)
}

// extend makes a file that is length bytes long as long as the image. After a failure it takes no more space than before.
func (s Sized) extend(file *os.File, length int64) error {
	if err := s.allocate(file); err != nil {
		return errors.Join(err, file.Truncate(length))
	}
	return file.Truncate(s.Size)
}

// Unreserved returns how much Reserve would take from the disk.
func (s Sized) Unreserved(parent safefs.Dir, name string) (bytes int64) {
	_ = inVolume(parent, name, func(dir safefs.Dir) error {
		_, onDisk, err := dir.FileSize(imageFile)
		if err == nil {
			bytes = max(0, s.Reserved()-onDisk)
		}
		return err
	})
	return bytes
}

// Reserve takes back the space that fstrim, or a pod's discards, have given to the node's disk.
func (s Sized) Reserve(parent safefs.Dir, name string) error {
	if s.Unreserved(parent, name) == 0 {
		return nil
	}
	return inVolume(parent, name, func(dir safefs.Dir) error { return s.withImage(dir, s.allocate) })
}

// Unreserve gives the parts of a detached image that were never written back to the disk.
func (s Sized) Unreserve(parent safefs.Dir, name string) error {
	return inVolume(parent, name, func(dir safefs.Dir) error {
		return s.withImage(dir, func(file *os.File) error {
			fd := int(file.Fd())
			var stat unix.Stat_t
			err := errors.Join(file.Sync(), unix.Fstat(fd, &stat))
			_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED) // a hole that has been read into the cache counts as data
			for hole := int64(0); err == nil && hole < stat.Size; {
				data, next := safefs.NextData(fd, hole, &stat)
				if data > hole {
					err = unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, hole, data-hole)
				}
				hole = next
			}
			return err
		})
	})
}

// Grow makes an attached volume as large as s.Size, and can be repeated. It returns the image's size,
// which is larger if an earlier call asked for more.
func (s Sized) Grow(parent safefs.Dir, name string) (size int64, err error) {
	err = inVolume(parent, name, func(dir safefs.Dir) error {
		if s.FSType == "" {
			return s.withLinked(dir, func(device Device) error {
				size, err = s.growImage(dir, func(int64) error { return device.Refresh() })
				return err
			})
		}
		return s.inMount(dir, func(top safefs.Dir, device Device) error {
			size, err = s.growImage(dir, func(size int64) error { return cmp.Or(device.Refresh(), filesystems[s.FSType].grow(top.FD, size)) })
			if err != nil {
				return err
			}
			return top.Wrap("sync", "", unix.Syncfs(top.FD))
		})
	})
	return size, err
}

// growImage takes a function that makes the device, and its filesystem if there is one, fill a size.
func (s Sized) growImage(dir safefs.Dir, fill func(size int64) error) (size int64, err error) {
	err = s.withImage(dir, func(file *os.File) error {
		length, taken, err := dir.FileSize(imageFile)
		if err != nil {
			return err
		}
		// Filling the present length first shows whether the kernel allows growth, before any space is taken.
		if err := fill(length); err != nil {
			return fmt.Errorf("%w (%w)", ErrGrowthRefused, err)
		} else if size = max(length, s.Size); length == size {
			return nil
		}
		if err := s.WithRoom(max(0, s.Reserved()-taken), func() error { return s.extend(file, length) }); err != nil {
			return err
		} else if err := file.Sync(); err != nil {
			return err
		}
		s.Step()
		return dir.Wrap("grow", imageFile, fill(size))
	})
	return size, err
}

// Usage is what a sized volume holds and takes.
type Usage struct {
	Inside safefs.Filesystem // zero for a raw block volume
	OnDisk int64             // what the image takes of the root's disk
}

// Usage walks no files. It fails with fs.ErrNotExist if the volume's filesystem has lost the PV's directory.
func (s Sized) Usage(parent safefs.Dir, name string) (usage Usage, err error) {
	err = inVolume(parent, name, func(dir safefs.Dir) error {
		if _, usage.OnDisk, err = dir.FileSize(imageFile); err != nil {
			return err
		} else if s.FSType == "" {
			return s.withLinked(dir, func(Device) error { return nil })
		}
		return s.inMount(dir, func(top safefs.Dir, _ Device) error {
			usage.Inside, err = top.Filesystem()
			return cmp.Or(err, top.CheckDirectory(dataFolder))
		})
	})
	return usage, err
}
