//go:build linux

package image

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// Programs such as udev open a device for a moment, so Detach tries again for about a second.
const (
	detachAttempts = 50
	detachPause    = 20 * time.Millisecond
)

// Attach mounts the image, or links a raw block volume to its device, unless that is done.
func (v Volume) Attach() (err error) {
	expose := v.link
	if v.FSType != "" {
		expose, err = v.mount, v.CheckMounted()
	} else if err = v.withDevice(func(_ safefs.Dir, dev device) error { return v.link(dev) }); err != nil {
		dev, notOwn := v.Links.open(v.Name)
		if dev.Close(); notOwn != nil {
			err = cmp.Or(v.Links.Remove(v.Name), err) // the link may lead to another volume's device
		} else if errors.Is(err, ErrNotAttached) {
			err = cannotAttach(fmt.Errorf(
				"the image file was replaced, and %s still uses the earlier file; stop the pods, and detach that device",
				dev.Name()))
		}
	}
	if !errors.Is(err, ErrNotAttached) {
		return err
	}
	return v.withLockedImage(func(file *os.File) error {
		// A backup that is still being unpacked would give a pod a part of its data.
		if stat, err := v.Dir.Stat(File); err != nil || stat.Size < v.Size {
			return cannotAttach(
				cmp.Or(err, errors.New("the image file is smaller than the volume, so it may be an incomplete copy")))
		}
		// A pod may still use the device of an earlier mount. A second device would corrupt the filesystem.
		dev, err := findDevice(v.Dir, File)
		if errors.Is(err, ErrNotAttached) {
			dev, err = v.newDevice(file)
		}
		if err != nil {
			return err
		}
		defer dev.Close()
		v.Step()
		return expose(dev)
	})
}

// withLockedImage takes the lock that an administrator holds during a repair. It opens the image twice, because
// a device keeps its file open: a lock on that file would stay if the agent were killed.
func (v Volume) withLockedImage(act func(*os.File) error) error {
	return v.withImage(func(lock *os.File) error {
		if err := unix.Flock(fdOf(lock), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
			return cannotAttach(errors.New("another program has locked the image file"))
		}
		// A mkfs that is being started shares the file for a moment, so closing it might not unlock it at once.
		defer func() { _ = unix.Flock(fdOf(lock), unix.LOCK_UN) }()
		return v.withImage(act)
	})
}

// newDevice also removes any link that still leads to the device's number, which somebody has freed by hand.
func (v Volume) newDevice(file *os.File) (device, error) {
	dev, err := attachFile(file)
	if err != nil {
		return dev, cmp.Or(v.Check(""), cannotAttach(err))
	} else if err = v.Links.forget(dev); err != nil {
		dev.Close()
	}
	return dev, err
}

func (v Volume) link(dev device) error { return cannotAttach(v.Links.set(v.Name, dev)) }

func (v Volume) mount(dev device) error {
	if err := v.Dir.Rmdir(emptyMark); !errors.Is(err, fs.ErrNotExist) {
		if err := cmp.Or(err, v.Dir.File.Sync()); err != nil {
			return err
		}
	}
	if err := v.Dir.Mkdir(mountFolder, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	} else if err := v.Dir.In(mountFolder, safefs.Dir.CheckEmpty); errors.Is(err, fs.ErrExist) {
		// Pods may have started on those files, and a mount would hide what they wrote.
		return cannotAttach(fmt.Errorf(
			"%q contains files on the node's own disk, which can happen when a mounted volume is copied; stop the pods, and move that directory away",
			v.Dir.Path(mountFolder)))
	} else if err != nil {
		return cannotAttach(err)
	}
	if err := unix.Mount(dev.Name(), v.Dir.ProcPath(mountFolder), v.FSType, 0,
		filesystems[v.FSType].mountOptions); err != nil {
		return cmp.Or(v.Check(v.FSType), cannotAttach(fmt.Errorf("mounting the image as %s failed: %w", v.FSType, err)))
	}
	return nil
}

// withDevice calls act with the device that pods use. For a raw block volume, top is zero.
func (v Volume) withDevice(act func(top safefs.Dir, dev device) error) error {
	if v.FSType != "" {
		return v.inMount(act)
	}
	dev, err := v.openIfOwn(v.Links.path(v.Name))
	if err != nil {
		return err
	}
	defer dev.Close()
	return act(safefs.Dir{}, dev)
}

// inMount calls act on the top of the volume's filesystem, once that is known to be on the volume's own image.
func (v Volume) inMount(act func(top safefs.Dir, dev device) error) error {
	top, err := v.Dir.OpenAcrossMounts(mountFolder)
	if err != nil {
		return cmp.Or(cannotAttach(safefs.IgnoreMissing(err)), ErrNotAttached)
	}
	defer top.Close()
	var above, below unix.Stat_t
	if err := cmp.Or(unix.Fstat(v.Dir.FD, &above), unix.Fstat(top.FD, &below)); err != nil || above.Dev == below.Dev {
		return cmp.Or(cannotAttach(top.Wrap("stat", "", err)), ErrNotAttached)
	}
	dev, err := v.openIfOwn(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(below.Dev), unix.Minor(below.Dev)))
	if errors.Is(err, ErrNotAttached) {
		return cannotAttach(fmt.Errorf("something else is mounted at %q", top.Path("")))
	} else if err != nil {
		return err
	}
	defer dev.Close()
	return act(top, dev)
}

// openIfOwn opens the device that a link leads to, if that is attached to the volume's image.
func (v Volume) openIfOwn(link string) (device, error) {
	file, err := v.Dir.Stat(File)
	if err != nil {
		return device{}, cannotAttach(err)
	}
	return openAttached(targetOf(link), hasFile(file))
}

// CheckMounted fails unless the directory holds an image and the mount of that image. It needs no Image.
func (v Volume) CheckMounted() error {
	return v.inMount(func(safefs.Dir, device) error { return nil })
}

// Detach reverses Attach. It fails with ErrInUse while a process still has the volume open. It needs no Image.
func (v Volume) Detach() error {
	wasEmpty := v.FSType != "" && v.CheckEmpty() == nil
	err := v.tryDetach()
	for attempt := 1; errors.Is(err, ErrInUse) && attempt < detachAttempts; attempt++ {
		time.Sleep(detachPause)
		err = v.tryDetach()
	}
	if err == nil && wasEmpty {
		_ = v.Dir.Mkdir(emptyMark, 0o700) // without the mark, the volume counts as holding data
	}
	return err
}

func (v Volume) tryDetach() error {
	// Removing the folder also unmounts the image in the containers that saw the mount and do not see it end.
	for errors.Is(v.Dir.Rmdir(mountFolder), unix.EBUSY) {
		if err := unix.Unmount(v.Dir.ProcPath(mountFolder), unix.UMOUNT_NOFOLLOW); errors.Is(err, unix.EBUSY) {
			return ErrInUse
		} else if err != nil {
			return v.Dir.Wrap("unmount", mountFolder, err)
		}
		v.Step()
	}
	for _, name := range []string{File, newImageFile} {
		dev, err := findDevice(v.Dir, name)
		if err == nil {
			err = v.Links.detach(dev)
		}
		if err == nil { // the device stays for as long as another process has it open
			dev, err = findDevice(v.Dir, name)
			dev.Close()
		}
		if !errors.Is(err, ErrNotAttached) {
			return cmp.Or(err, ErrInUse)
		}
	}
	return nil
}
