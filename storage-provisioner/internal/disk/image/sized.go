//go:build linux

package image

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// What the directory of a sized volume holds.
const (
	imageFile = "image"
	// newImageFile becomes imageFile once it is complete. No file of another name is ever formatted.
	newImageFile = "image.new"
	mountFolder  = "mount" // exists while the image is attached
	dataFolder   = "data"  // in the image's filesystem, and the path of the PV
	emptyMark    = "empty" // says that the filesystem held no files when it was detached
)

// noCopyOnWrite is FS_NOCOW_FL.
const noCopyOnWrite = 0x800000

// Sized keeps a volume in an image file, which it mounts or offers as a raw block device.
type Sized struct {
	Image
	Host   Host
	Volume string // the PV's name
	Step   func() // as in Directory
	// WithRoom calls allocate if the disk can spare that many bytes, and promises them to nobody else meanwhile.
	WithRoom func(bytes int64, allocate func() error) error
}

// Create implements Backend.
func (s Sized) Create(parent safefs.Dir, name string, access Access) error {
	if err := parent.Mkdir(name, 0o711); err != nil {
		return err
	}
	s.Step()
	return inVolume(parent, name, func(dir safefs.Dir) error {
		file, err := createImageFile(dir, newImageFile)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		if err := s.WithRoom(s.Reserved(), func() error { return s.extend(file, 0) }); err != nil {
			return err
		}
		if s.Step(); s.FSType != "" {
			if err := s.format(dir, file, access); err != nil {
				return err
			}
		}
		if err := cmp.Or(s.allocate(file), file.Sync()); err != nil { // mkfs may have punched holes
			return err
		}
		s.Step()
		return errors.Join(dir.Rename(newImageFile, dir, imageFile), dir.File.Sync(), parent.File.Sync())
	})
}

func createImageFile(dir safefs.Dir, name string) (*os.File, error) {
	file, err := dir.OpenFile(name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return nil, err
	}
	// On btrfs, only such a file is written in the space that was reserved for it. Other filesystems have no such flag.
	if flags, err := unix.IoctlGetUint32(int(file.Fd()), unix.FS_IOC_GETFLAGS); err == nil {
		_ = unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, int(flags|noCopyOnWrite))
	}
	return file, nil
}

func (s Sized) format(dir safefs.Dir, file *os.File, access Access) error {
	device, err := s.newDevice(file)
	if err != nil {
		return err
	}
	defer device.Close()
	if err := s.Host.format(s.FSType, device); err != nil {
		return err
	}
	s.Step()
	if err := s.mount(dir, device); err != nil {
		return err
	}
	top, err := dir.OpenAcrossMounts(mountFolder)
	if err != nil {
		return err
	}
	defer top.Close()
	return cmp.Or(Directory{s.Step}.Create(top, dataFolder, access), top.Wrap("sync", "", unix.Syncfs(top.FD)))
}

// newDevice first removes any link that still leads to the device's number, which somebody has freed by hand.
func (s Sized) newDevice(file *os.File) (Device, error) {
	device, err := Attach(file)
	if err != nil {
		return device, cmp.Or(s.Host.Check(""), cannotAttach(err))
	} else if err = s.Host.Links.Forget(device); err != nil {
		device.Close()
	}
	return device, err
}

// FinishCreate implements Backend.
func (s Sized) FinishCreate(parent safefs.Dir, name string, _ Access) error {
	return inVolume(parent, name, func(dir safefs.Dir) error {
		switch names, err := dir.Names(); {
		case err != nil, slices.Contains(names, imageFile):
			return err
		case slices.ContainsFunc(names, func(name string) bool { return name != newImageFile && name != mountFolder }):
			return fs.ErrExist
		}
		return ErrIncomplete
	})
}

// RemoveEmpty implements Backend.
func (s Sized) RemoveEmpty(parent safefs.Dir, name string) error {
	err := inVolume(parent, name, func(dir safefs.Dir) error {
		complete, err := dir.Exists(imageFile)
		if err != nil {
			return err
		} else if complete && (s.FSType != "" && s.attach(dir) != nil || !s.isEmpty(dir)) {
			return unix.ENOTEMPTY
		} else if err := s.detach(dir); err != nil {
			return err
		}
		s.Step()
		return errors.Join(safefs.IgnoreMissing(dir.Unlink(imageFile)), safefs.IgnoreMissing(dir.Unlink(newImageFile)), safefs.IgnoreMissing(dir.Rmdir(emptyMark)))
	})
	if err != nil {
		return err
	}
	s.Step()
	return parent.Rmdir(name)
}

// IsEmpty implements Backend.
func (s Sized) IsEmpty(parent safefs.Dir, name string) (empty bool) {
	_ = inVolume(parent, name, func(dir safefs.Dir) error {
		empty = s.isEmpty(dir)
		return nil
	})
	return empty
}

func (s Sized) isEmpty(dir safefs.Dir) bool {
	if s.FSType == "" {
		// Space that is reserved and was never written counts as a hole, unless a backup has read it into the cache.
		return errors.Is(s.withImage(dir, func(file *os.File) error {
			_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
			_, err := file.Seek(0, unix.SEEK_DATA)
			return err
		}), unix.ENXIO)
	}
	marked, _ := dir.Exists(emptyMark)
	return marked || s.inMount(dir, func(top safefs.Dir, _ Device) error { return checkNoFiles(top, dataFolder) }) == nil
}

// InContents implements Backend.
func (s Sized) InContents(parent safefs.Dir, name string, act func(safefs.Dir, string) error) error {
	return inVolume(parent, name, func(dir safefs.Dir) error {
		if s.FSType != "" {
			return s.inMount(dir, func(top safefs.Dir, _ Device) error { return act(top, dataFolder) })
		}
		// What a pod has written to the device may not have reached the file yet.
		if err := s.withLinked(dir, Device.Sync); err != nil && !errors.Is(err, ErrNotAttached) {
			return err
		}
		return act(dir, imageFile)
	})
}

func (Sized) withImage(dir safefs.Dir, act func(*os.File) error) error {
	file, err := dir.OpenFile(imageFile, unix.O_RDWR)
	if err != nil {
		return cannotAttach(err)
	}
	defer func() { _ = file.Close() }()
	return act(file)
}

// cannotAttach does not wrap err, since a missing image or device must not be taken for a missing volume.
func cannotAttach(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %s", ErrCannotAttach, err.Error())
}
