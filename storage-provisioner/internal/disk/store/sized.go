//go:build linux

package store

import (
	"cmp"
	"errors"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// ErrNotSized means that a volume's record is of a directory volume, or that no sized volume is at a path.
var ErrNotSized = errors.New("the volume is not a sized volume")

// SizedVolumes lists the sized volumes that have a readable record, from memory.
func (s *Store) SizedVolumes() []string {
	return query(s, func(x *index) []string { return slices.Collect(maps.Keys(x.sized)) })
}

// Attach mounts a sized volume, or gives a raw block volume its device, unless that is done. It is safe beside any other call.
func (s *Store) Attach(volume string) error {
	return s.withImage(volume, func(l layout, record Record) error { return l.root.InParent(record.Path, s.sized(record).Attach) })
}

// Detach reverses Attach, and is safe beside any other call.
func (s *Store) Detach(volume string) error { return s.withImage(volume, s.detach) }

// Reserve restores a sized volume's reservation if holes have been punched in it. It is safe beside any other call.
func (s *Store) Reserve(volume string) error {
	return s.withImage(volume, func(l layout, record Record) error { return l.root.InParent(record.Path, s.sized(record).Reserve) })
}

// Grow makes a sized volume at least size bytes large while it is in use, and returns its image as it is then.
func (s *Store) Grow(volume string, size int64) (img image.Image, err error) {
	err = s.withImage(volume, func(l layout, record Record) error {
		if img = record.Image; img.Size >= size {
			return nil
		}
		err := l.root.InParent(record.Path, func(parent safefs.Dir, name string) (err error) {
			if err = s.sized(record).Attach(parent, name); err == nil {
				record.Image.Size = size
				record.Image.Size, err = s.sized(record).Grow(parent, name)
			}
			return err
		})
		if err != nil {
			return err
		}
		s.step()
		img = record.Image
		return s.save(l, record)
	})
	return img, err
}

// MeasureSized returns the usage of the sized volume at a path, or ErrNotSized.
func (s *Store) MeasureSized(path string) (usage image.Usage, err error) {
	record := s.sizedAt(path)
	err = s.withUnwatchedLayout(func(l layout) error {
		return l.root.InParent(path, func(parent safefs.Dir, name string) (err error) {
			if record.Image.Size == 0 {
				return cmp.Or(parent.CheckDirectory(name), ErrNotSized)
			}
			usage, err = s.sized(record).Usage(parent, name)
			return err
		})
	})
	return usage, cmp.Or(s.checkUnfenced(path), err)
}

// sizedAt returns the name and the image of the sized volume at a path, from memory. For any other path, the Image is zero.
func (s *Store) sizedAt(path string) Record {
	return query(s, func(x *index) Record {
		for _, volume := range x.at[path] {
			if image := x.entries[volume].image; image.Size > 0 {
				return Record{Volume: volume, Path: path, Image: image}
			}
		}
		return Record{Path: path}
	})
}

// withImage is withLockedRecord for a sized volume that is at its path.
func (s *Store) withImage(volume string, act func(layout, Record) error) error {
	return s.withLockedRecord(volume, func(l layout, record Record) error {
		switch {
		case record.Image.Size == 0:
			return ErrNotSized
		case s.IsFenced(volume):
			return ErrFenced
		}
		return act(l, record)
	})
}

// withLockedRecord reads the record under the image's lock, because the volume may be trashed or taken over until then.
// The watchdog does not cover it: replaying a journal or writing back a volume's cache can take long on a healthy disk.
func (s *Store) withLockedRecord(volume string, act func(layout, Record) error) error {
	return s.withUnwatchedLayout(func(l layout) error {
		path := s.PathOf(volume)
		defer s.lockImage(path)()
		record, err := s.findRecord(l, volume)
		if err != nil || record.Path != path {
			return cmp.Or(err, ErrNoRecord)
		}
		return act(l, record)
	})
}

// lockImage orders attaching, detaching and moving the sized volume at a path. A few paths share each lock.
func (s *Store) lockImage(path string) (unlock func()) {
	lock := &s.imageLocks[crc32.ChecksumIEEE([]byte(path))%uint32(len(s.imageLocks))]
	lock.Lock()
	return lock.Unlock
}

// attach does nothing for a directory volume.
func (s *Store) attach(l layout, record Record) error {
	if record.Image.Size == 0 {
		return nil
	}
	defer s.lockImage(record.Path)()
	if err := s.checkUnfenced(record.Path); err != nil {
		return err
	}
	return l.root.InParent(record.Path, s.sized(record).Attach)
}

// detach does nothing for a directory volume, or for one that is gone. The caller holds the image's lock.
func (s *Store) detach(l layout, record Record) error {
	if record.Image.Size == 0 {
		return nil
	}
	if err := safefs.IgnoreMissing(l.root.InParent(record.Path, s.sized(record).Detach)); err != nil {
		return err
	}
	return s.sized(record).DetachLinked()
}

// unreserve frees the unused space of a detached sized volume that is on its way to the trash. If the volume stays
// after all, Reserve takes the space back.
func (s *Store) unreserve(record Record, folder safefs.Dir, path string) {
	if record.Image.Size > 0 {
		_ = folder.InParent(path, s.sized(record).Unreserve) // otherwise the space is freed when the trash expires
	}
}

// reserveAgain reverses unreserve for a trash item. It leaves no margin, so that data can be restored whenever it fits.
func (s *Store) reserveAgain(l layout, record Record, item string) error {
	s.reserving.Lock()
	defer s.reserving.Unlock()
	missing := s.sized(record).Unreserved(l.trash, item)
	if missing == 0 {
		return nil
	} else if err := s.checkRoom(safefs.Usage{Bytes: missing}); err != nil {
		return err
	}
	return s.sized(record).Reserve(l.trash, item)
}

func (s *Store) sized(record Record) image.Sized {
	return image.Sized{Image: record.Image, Host: s.Host, Volume: record.Volume, Step: s.step, WithRoom: s.withRoom}
}

func (s *Store) backendOf(record Record) image.Backend {
	if record.Image.Size > 0 {
		return s.sized(record)
	}
	return image.Directory{Step: s.step}
}
