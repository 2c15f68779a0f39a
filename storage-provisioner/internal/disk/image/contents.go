//go:build linux

package image

import (
	"cmp"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// InContents calls act on the entry that holds the data of an attached volume. That is a directory, or for a raw
// block volume a file.
func (v Volume) InContents(act func(parent safefs.Dir, name string) error) error {
	if v.FSType != "" {
		return v.withDevice(func(top safefs.Dir, _ device) error { return act(top, dataFolder) })
	}
	if err := v.Sync(); err != nil {
		return err
	}
	return act(v.Dir, File)
}

// Sync makes what pods have written reach the image. It also works for a fenced volume, which has no link.
func (v Volume) Sync() error {
	if v.FSType != "" {
		return v.inMount(func(top safefs.Dir, _ device) error { return top.SyncFilesystem() })
	}
	dev, err := findDevice(v.Dir, File)
	if err != nil {
		return safefs.Ignore(err, ErrNotAttached)
	}
	defer dev.Close()
	return dev.Sync()
}

// CheckEmpty fails unless the volume is known to hold no data.
func (v Volume) CheckEmpty() error {
	switch {
	case v.Size == 0:
		return checkNoFiles(v.Dir, ".")
	case v.FSType == "":
		// Space that is reserved and was never written counts as a hole, unless a backup has read it into the cache.
		return v.withImage(func(file *os.File) error {
			_ = unix.Fadvise(fdOf(file), 0, 0, unix.FADV_DONTNEED)
			if _, err := file.Seek(0, unix.SEEK_DATA); !errors.Is(err, unix.ENXIO) {
				return fs.ErrExist
			}
			return nil
		})
	case v.Dir.Has(emptyMark):
		return nil
	}
	return v.InContents(checkNoFiles)
}

// checkNoFiles allows a few directories, such as those that a subPath mount creates.
func checkNoFiles(parent safefs.Dir, name string) error {
	const mostDirectories = 100
	var count int
	return parent.Walk(name, func(entry *safefs.Entry) error {
		if count++; !entry.IsDir() || count > mostDirectories {
			return fs.ErrExist
		}
		return nil
	})
}

// Reflink syncs an attached volume, and creates a file that shares its image's blocks. The kernel lets no
// write in meanwhile, so the file is what a loss of power would have left at that instant.
func (v Volume) Reflink(to safefs.Dir, name string) error {
	if err := v.Sync(); err != nil {
		return err
	}
	return withNewImage(to, name, func(target *os.File) error {
		return v.withImage(func(source *os.File) error {
			if unix.IoctlFileClone(fdOf(target), fdOf(source)) != nil {
				return ErrNoReflink
			}
			// The image is longer than its record says while it is being grown.
			if stat, err := to.Stat(name); err != nil || stat.Size != v.Size {
				return cmp.Or(err, ErrNoReflink)
			}
			return nil
		})
	})
}

// Usage is what a sized volume holds and takes.
type Usage struct {
	Inside safefs.Filesystem // zero for a raw block volume
	OnDisk int64             // what the image takes of the root's disk
}

// Usage walks no files. It fails with fs.ErrNotExist if the volume's filesystem has lost the PV's directory.
func (v Volume) Usage() (usage Usage, err error) {
	stat, err := v.Dir.Stat(File)
	if usage.OnDisk = stat.Blocks * 512; err != nil {
		return usage, err
	}
	err = v.withDevice(func(top safefs.Dir, _ device) error {
		if v.FSType == "" {
			return nil
		}
		usage.Inside, err = safefs.FilesystemAt(top.ProcPath(""))
		return cmp.Or(top.Wrap("statfs", "", err), top.CheckDirectory(dataFolder))
	})
	return usage, err
}
