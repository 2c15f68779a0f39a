//go:build linux

package store

import (
	"cmp"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// Contents is the entry that holds a volume's data: a directory, or with IsImage a file.
type Contents struct {
	Parent  safefs.Dir
	Name    string
	IsImage bool
	sized   image.Volume // that the entry is in, or zero
}

// syncImage makes what pods have written reach the entry, if that is a volume's image.
func (c Contents) syncImage() error {
	if !c.IsImage || c.sized.Size == 0 {
		return nil
	}
	return c.sized.Sync()
}

// Read calls read with the contents of the volume at a path. A sized volume is attached first, and stays attached.
func (s *Store) Read(path string, read func(Contents) error) error {
	return s.atPath(path, func(o operation) error {
		o.StopTiming()
		record := o.sizedAt(path)
		if err := cmp.Or(o.checkUnfenced(path), o.attach(record)); err != nil {
			return err
		}
		return o.inContents(o.root, path, record, read)
	})
}

// ReadTrash is Read for a trash item. Meanwhile the item is still listed, and cannot be restored or discarded.
func (s *Store) ReadTrash(left Leftover, read func(Contents) error) error {
	return s.run(func(o operation) error {
		o.StopTiming()
		return o.useItem(o.readers, left.Item, func() error {
			record, err := o.readItem(left.Item)
			if err != nil {
				return missingIsGone(err)
			}
			return o.readInTrash(left.Item, record, read)
		})
	})
}

// ReadStaged is Read for staged contents that have not been closed.
func (s *Store) ReadStaged(staged Staged, read func(Contents) error) error {
	return s.run(func(o operation) error {
		o.StopTiming()
		return o.readInTrash(staged.item, Record{Image: staged.image}, read)
	})
}

// readInTrash mounts a sized volume meanwhile.
func (o operation) readInTrash(item string, record Record, read func(Contents) error) error {
	if record.Image.FSType != "" {
		defer func() { _ = o.inImage(o.trash, item, record, image.Volume.Detach) }() // Purge tries again
		if err := o.inImage(o.trash, item, record, image.Volume.Attach); err != nil {
			return err
		}
	}
	return o.inContents(o.trash, item, record, read)
}

// IsBeingRead reports whether ReadTrash has a trash item, from memory.
func (s *Store) IsBeingRead(item string) bool {
	defer s.lockToRead()()
	return s.readers[item] > 0
}

// ReadFenced is Read for a fenced volume. It detaches a sized volume, and gives its image file, with or without a
// filesystem.
func (s *Store) ReadFenced(volume string, read func(Contents) error) error {
	return s.withRecord(volume, func(o operation, record Record) error {
		o.StopTiming()
		if err := o.detachFenced(record); err != nil {
			return err
		}
		record.Image.FSType = ""
		return o.inContents(o.volumes, volume+fencedSuffix, record, read)
	})
}

// inContents accepts a directory volume that is a mount point, or lies under one. A walk still enters no mount inside.
func (o operation) inContents(folder safefs.Dir, path string, record Record, act func(Contents) error) error {
	if record.Image.Size == 0 {
		if err := checkUsable(folder, path); err != nil {
			return err
		}
		return folder.InAcrossMounts(path, func(dir safefs.Dir) error { return act(Contents{Parent: dir, Name: "."}) })
	}
	return o.inVolume(folder, path, record, func(v image.Volume) error {
		return v.InContents(func(parent safefs.Dir, name string) error {
			// A walk would take a link or a file in a directory's place for the whole volume.
			if err := checkUsable(parent, name); err != nil && v.FSType != "" {
				return err
			}
			return act(Contents{parent, name, v.FSType == "", v})
		})
	})
}

// Exists reports whether anything is at a path in the root.
func (s *Store) Exists(path string) (exists bool, err error) {
	err = s.atPath(path, func(o operation) error {
		exists, err = o.root.Exists(path)
		return err
	})
	return exists, err
}

// IsEmpty reports whether a path in the root is known to be a volume or a directory with no data.
func (s *Store) IsEmpty(path string) bool {
	return s.atPath(path, func(o operation) error {
		return o.inVolume(o.root, path, o.sizedAt(path), image.Volume.CheckEmpty)
	}) == nil
}

// Measure calls safefs.Dir.Measure for a path in the root. It holds no lock.
func (s *Store) Measure(path string, pace func() error) (usage safefs.Usage, err error) {
	err = s.atPath(path, func(o operation) error {
		o.StopTiming()
		usage, err = o.root.Measure(path, pace)
		return err
	})
	return usage, cmp.Or(s.checkUnfenced(path), err)
}

// MeasureTrash is Measure for the Item of a Leftover.
func (s *Store) MeasureTrash(item string, pace func() error) (safefs.Usage, error) {
	return runFor(s, func(o operation) (safefs.Usage, error) {
		o.StopTiming()
		return o.trash.Measure(item, pace)
	})
}
