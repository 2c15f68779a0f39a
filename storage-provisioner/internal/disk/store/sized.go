//go:build linux

package store

import (
	"cmp"
	"errors"
	"hash/crc32"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// ErrNotSized means that a volume's record is of a directory volume, or that no sized volume is at a path.
var ErrNotSized = errors.New("the volume is not a sized volume")

// SizedVolumes lists the sized volumes that have a readable record, from memory.
func (s *Store) SizedVolumes() []string {
	return s.volumesWhere(func(e entry) bool { return e.image.Size > 0 })
}

// Attach mounts a sized volume, or gives a raw block volume its device, unless that is done. It is safe beside any
// other call.
func (s *Store) Attach(volume string) error { return s.onImage(volume, image.Volume.Attach) }

// Detach reverses Attach, and is safe beside any other call.
func (s *Store) Detach(volume string) error { return s.withSized(volume, operation.detach) }

// Reserve restores a sized volume's reservation if holes have been punched in it. It is safe beside any other call.
func (s *Store) Reserve(volume string) error { return s.onImage(volume, image.Volume.Reserve) }

// Grow makes a sized volume at least size bytes large while it is in use, and returns its image as it is then.
func (s *Store) Grow(volume string, size int64) (img image.Image, err error) {
	err = s.withSized(volume, func(o operation, record Record) error {
		if img = record.Image; img.Size >= size {
			return nil
		}
		return o.inVolume(o.root, record.Path, record, func(v image.Volume) error {
			if record.Image.Size, err = v.Grow(size); err != nil {
				return err
			}
			o.step()
			img = record.Image
			return o.save(record)
		})
	})
	return img, err
}

// MeasureSized returns the usage of the sized volume at a path, or ErrNotSized.
func (s *Store) MeasureSized(path string) (usage image.Usage, err error) {
	err = s.run(func(o operation) error {
		o.StopTiming()
		record := o.sizedAt(path)
		if record.Image.Size == 0 {
			return cmp.Or(o.root.InParent(path, safefs.Dir.CheckDirectory), ErrNotSized)
		}
		return o.inVolume(o.root, path, record, func(v image.Volume) error {
			usage, err = v.Usage()
			return err
		})
	})
	return usage, cmp.Or(s.checkUnfenced(path), err)
}

// sizedAt returns the name and the image of the sized volume at a path, from memory. For any other path, the Image is
// zero.
func (s *Store) sizedAt(path string) Record {
	for _, volume := range s.volumesAt(path) {
		if img := s.entry(volume).image; img.Size > 0 {
			return Record{Volume: volume, Path: path, Image: img}
		}
	}
	return Record{Path: path}
}

func (s *Store) onImage(volume string, act func(image.Volume) error) error {
	return s.withSized(volume, func(o operation, record Record) error {
		return o.inVolume(o.root, record.Path, record, act)
	})
}

// withSized is withLockedRecord for a sized volume that is at its path.
func (s *Store) withSized(volume string, act func(operation, Record) error) error {
	return s.withLockedRecord(volume, func(o operation, record Record) error {
		if record.Image.Size == 0 {
			return ErrNotSized
		} else if o.IsFenced(volume) {
			return ErrFenced
		}
		return act(o, record)
	})
}

// withLockedRecord reads the record under the image's lock, because the volume may be trashed or taken over until then.
func (s *Store) withLockedRecord(volume string, act func(operation, Record) error) error {
	return s.run(func(o operation) error {
		path := o.PathOf(volume)
		defer o.lockImage(path)()
		record, err := o.findRecord(volume)
		if err != nil || record.Path != path {
			return cmp.Or(err, ErrNoRecord)
		}
		return act(o, record)
	})
}

// lockImage orders attaching, detaching and moving the sized volume at a path. A few paths share each lock.
func (o operation) lockImage(path string) (unlock func()) {
	o.mayBeSlow()
	lock := &o.imageLocks[crc32.ChecksumIEEE([]byte(path))%uint32(len(o.imageLocks))]
	lock.Lock()
	return lock.Unlock
}

// inVolume opens the directory of a volume of any kind. It is the store's only way to an image.Volume.
func (o operation) inVolume(folder safefs.Dir, path string, record Record, act func(image.Volume) error) error {
	if record.Image.Size > 0 {
		o.mayBeSlow()
	}
	return folder.In(path, func(dir safefs.Dir) error {
		return act(
			image.Volume{
				Image: record.Image, Dir: dir, Name: record.Volume, Host: o.Host, Step: o.step, WithRoom: o.withRoom,
			})
	})
}

// inImage is inVolume for work that a directory volume does not need.
func (o operation) inImage(folder safefs.Dir, path string, record Record, act func(image.Volume) error) error {
	if record.Image.Size == 0 {
		return nil
	}
	return o.inVolume(folder, path, record, act)
}

// attach does nothing for a directory volume.
func (o operation) attach(record Record) error {
	if record.Image.Size == 0 {
		return nil
	}
	defer o.lockImage(record.Path)()
	if err := o.checkUnfenced(record.Path); err != nil {
		return err
	}
	return o.inVolume(o.root, record.Path, record, image.Volume.Attach)
}

// detach does nothing for a directory volume, or for one that is gone. The caller holds the image's lock.
func (o operation) detach(record Record) error {
	if err := safefs.IgnoreMissing(o.inImage(o.root, record.Path, record, image.Volume.Detach)); err != nil ||
		record.Image.Size == 0 {
		return err
	}
	return o.Host.Links.Detach(record.Volume)
}

// reserveAgain takes back the space that a trash item has given up. It leaves no margin, so that data can be restored
// whenever it fits.
func (o operation) reserveAgain(item string, record Record) error {
	return o.inImage(o.trash, item, record, func(v image.Volume) error {
		o.reserving.Lock()
		defer o.reserving.Unlock()
		if missing := v.Unreserved(o.trash, item); missing == 0 {
			return nil
		} else if err := o.checkRoom(safefs.Usage{Bytes: missing}); err != nil {
			return err
		}
		return v.Reserve()
	})
}
