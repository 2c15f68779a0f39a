//go:build linux

package image

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// Programs such as udev open a device for a moment, so Detach tries again for about a second.
const (
	detachAttempts = 50
	detachPause    = 20 * time.Millisecond
)

// Attach implements Backend.
func (s Sized) Attach(parent safefs.Dir, name string) error { return inVolume(parent, name, s.attach) }

func (s Sized) attach(dir safefs.Dir) error {
	expose := func(device Device) error { return cannotAttach(s.Host.Links.Set(s.Volume, device)) }
	var err error
	if s.FSType != "" {
		expose = func(device Device) error { return s.mount(dir, device) }
		err = s.inMount(dir, func(safefs.Dir, Device) error { return nil })
	} else if err = s.withLinked(dir, expose); err != nil {
		device, isOwn := s.Host.Links.Named(s.Volume)
		if device.Close(); !isOwn {
			err = cmp.Or(s.Host.Links.Remove(s.Volume), err) // the link may lead to another volume's device
		} else if errors.Is(err, ErrNotAttached) {
			err = cannotAttach(fmt.Errorf("the image file was replaced, and %s still uses the earlier file; stop the pods, and detach that device", device.Name()))
		}
	}
	if !errors.Is(err, ErrNotAttached) {
		return err
	}
	return s.withLockedImage(dir, func(file *os.File) error {
		// A backup that is still being unpacked would give a pod a part of its data.
		if length, _, err := dir.FileSize(imageFile); err != nil || length < s.Size {
			return cannotAttach(cmp.Or(err, errors.New("the image file is smaller than the volume, so it may be an incomplete copy")))
		}
		// A pod may still hold the device of an earlier mount. A second device would corrupt the filesystem.
		device, found, err := findDevice(dir, imageFile)
		if err != nil {
			return cannotAttach(err)
		} else if !found {
			if device, err = s.newDevice(file); err != nil {
				return err
			}
		}
		defer device.Close()
		s.Step()
		return expose(device)
	})
}

// withLockedImage takes the lock that an administrator holds during a repair. It opens the image twice, because
// a device keeps its file open: a lock on that file would stay if the agent were killed.
func (s Sized) withLockedImage(dir safefs.Dir, act func(*os.File) error) error {
	return s.withImage(dir, func(lock *os.File) error {
		if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
			return cannotAttach(errors.New("another program has locked the image file"))
		}
		// A mkfs that is being started shares the file for a moment, so closing it might not unlock it at once.
		defer func() { _ = unix.Flock(int(lock.Fd()), unix.LOCK_UN) }()
		return s.withImage(dir, act)
	})
}

func (s Sized) mount(dir safefs.Dir, device Device) error {
	if err := dir.Rmdir(emptyMark); !errors.Is(err, fs.ErrNotExist) {
		if err := cmp.Or(err, dir.File.Sync()); err != nil {
			return err
		}
	}
	if err := dir.Mkdir(mountFolder, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	} else if err := inVolume(dir, mountFolder, safefs.Dir.CheckEmpty); errors.Is(err, fs.ErrExist) {
		// Pods may have started on those files, and a mount would hide what they wrote.
		return cannotAttach(fmt.Errorf("%q contains files on the node's own disk, which can happen when a mounted volume is copied; stop the pods, and move that directory away", dir.Path(mountFolder)))
	} else if err != nil {
		return cannotAttach(err)
	}
	if err := unix.Mount(device.Name(), mountPath(dir), s.FSType, 0, filesystems[s.FSType].mountOptions); err != nil {
		return cmp.Or(s.Host.Check(s.FSType), cannotAttach(fmt.Errorf("mounting the image as %s failed: %w", s.FSType, err)))
	}
	return nil
}

// mountPath goes through the open directory, so that a link which is swapped into the volume's path is not followed.
func mountPath(dir safefs.Dir) string { return fmt.Sprintf("/proc/self/fd/%d/%s", dir.FD, mountFolder) }

func statImage(dir safefs.Dir, name string) (stat *unix.Stat_t, err error) {
	stat = &unix.Stat_t{}
	return stat, dir.Wrap("stat", name, unix.Fstatat(dir.FD, name, stat, unix.AT_SYMLINK_NOFOLLOW))
}

func findDevice(dir safefs.Dir, name string) (device Device, found bool, err error) {
	image, err := statImage(dir, name)
	if err != nil {
		return device, false, safefs.IgnoreMissing(err)
	}
	return Find(image, filepath.Base(dir.Path(""))+"/"+name)
}

// inMount calls act on the top of the volume's filesystem, once that is known to be on the volume's own image.
func (s Sized) inMount(dir safefs.Dir, act func(top safefs.Dir, device Device) error) error {
	top, err := dir.OpenAcrossMounts(mountFolder)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNotAttached
	} else if err != nil {
		return cannotAttach(err)
	}
	defer top.Close()
	var above, below unix.Stat_t
	if err := cmp.Or(unix.Fstat(dir.FD, &above), unix.Fstat(top.FD, &below)); err != nil {
		return cannotAttach(top.Wrap("stat", "", err))
	} else if above.Dev == below.Dev {
		return ErrNotAttached
	}
	image, err := statImage(dir, imageFile)
	if err != nil {
		return cannotAttach(err)
	}
	device, found, err := WithNumber(below.Dev, image)
	if !found {
		return cannotAttach(cmp.Or(err, fmt.Errorf("something else is mounted at %q", top.Path(""))))
	}
	defer device.Close()
	return act(top, device)
}

// withLinked is inMount for a raw block volume.
func (s Sized) withLinked(dir safefs.Dir, act func(Device) error) error {
	image, err := statImage(dir, imageFile)
	if err != nil {
		return cannotAttach(err)
	}
	device, found, err := s.Host.Links.Find(s.Volume, image)
	if !found {
		return cmp.Or(cannotAttach(err), ErrNotAttached)
	}
	defer device.Close()
	return act(device)
}

// IsMounted reports whether a directory holds an image and the mount of that image.
func (s Sized) IsMounted(parent safefs.Dir, name string) bool {
	return inVolume(parent, name, func(dir safefs.Dir) error {
		return s.inMount(dir, func(safefs.Dir, Device) error { return nil })
	}) == nil
}

// DetachLinked releases the device of a raw block volume whose image was removed or replaced, which Detach cannot find.
func (s Sized) DetachLinked() error {
	device, found := s.Host.Links.Named(s.Volume)
	if !found {
		return nil
	}
	defer device.Close()
	return errors.Join(s.Host.Links.Forget(device), device.Detach())
}

// Detach implements Backend.
func (s Sized) Detach(parent safefs.Dir, name string) error {
	return inVolume(parent, name, func(dir safefs.Dir) error {
		wasEmpty := s.FSType != "" && s.isEmpty(dir)
		err := s.detach(dir)
		if err == nil && wasEmpty {
			_ = dir.Mkdir(emptyMark, 0o700) // without the mark, the volume counts as holding data
		}
		return err
	})
}

func (s Sized) detach(dir safefs.Dir) (err error) {
	for range detachAttempts {
		if err = s.tryDetach(dir); !errors.Is(err, ErrInUse) {
			break
		}
		time.Sleep(detachPause)
	}
	return err
}

func (s Sized) tryDetach(dir safefs.Dir) error {
	// Removing the folder also unmounts the image in the containers that saw the mount and do not see it end.
	for errors.Is(dir.Rmdir(mountFolder), unix.EBUSY) {
		if err := unix.Unmount(mountPath(dir), unix.UMOUNT_NOFOLLOW); errors.Is(err, unix.EBUSY) {
			return ErrInUse
		} else if err != nil {
			return dir.Wrap("unmount", mountFolder, err)
		}
		s.Step()
	}
	for _, name := range []string{imageFile, newImageFile} {
		// The second search tells whether the device has gone.
		for asked := false; ; asked = true {
			device, found, err := findDevice(dir, name)
			if err != nil {
				return err
			} else if !found {
				break
			}
			if err = ErrInUse; !asked {
				if err = s.Host.Links.Forget(device); err == nil {
					err = device.Detach()
				}
			}
			if device.Close(); err != nil {
				return err
			}
		}
	}
	return nil
}
