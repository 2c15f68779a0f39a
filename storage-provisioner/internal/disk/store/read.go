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
}

// Read calls read with the contents of the volume at a path. A sized volume is attached first, and stays attached.
func (s *Store) Read(path string, read func(Contents) error) error {
	if !validPath(path) {
		return invalidPath(path)
	}
	return s.withUnwatchedLayout(func(l layout) error {
		record := s.sizedAt(path)
		if err := cmp.Or(s.checkUnfenced(path), s.attach(l, record)); err != nil {
			return err
		}
		return l.root.InParent(path, func(parent safefs.Dir, name string) error { return s.inContents(record, parent, name, read) })
	})
}

// ReadTrash is Read for a trash item. Meanwhile the item is still listed, and cannot be restored or discarded.
func (s *Store) ReadTrash(left Leftover, read func(Contents) error) error {
	return s.withUnwatchedLayout(func(l layout) (err error) {
		s.locked(func() {
			if err = s.index.checkFree(left.Item); err == nil {
				s.index.setFlag(s.index.reading, left.Item, true)
			}
		})
		if err != nil {
			return err
		}
		defer s.locked(func() { s.index.setFlag(s.index.reading, left.Item, false) })
		record, err := s.recordOf(l, left)
		if err != nil {
			return err
		}
		if record.Kind == image.KindFilesystem {
			defer func() { _ = s.sized(record).Detach(l.trash, left.Item) }() // Purge tries again
			if err := s.sized(record).Attach(l.trash, left.Item); err != nil {
				return err
			}
		}
		return s.inContents(record, l.trash, left.Item, read)
	})
}

// IsBeingRead reports whether ReadTrash has a trash item, from memory.
func (s *Store) IsBeingRead(item string) bool {
	return query(s, func(x *index) bool { return x.reading[item] })
}

// ReadFenced is Read for a fenced volume. It detaches a sized volume, and gives its image whatever that holds.
func (s *Store) ReadFenced(volume string, read func(Contents) error) error {
	return s.withUnwatchedLayout(func(l layout) error {
		record, err := s.findRecord(l, volume)
		if err == nil {
			err = s.detachFenced(l, record)
		}
		if err != nil {
			return err
		}
		record.Image.FSType = ""
		return s.inContents(record, l.volumes, volume+fencedSuffix, read)
	})
}

func (s *Store) inContents(record Record, parent safefs.Dir, name string, act func(Contents) error) error {
	return s.backendOf(record).InContents(parent, name, func(parent safefs.Dir, name string) error {
		isImage := record.Image.Kind() == image.KindBlock
		// A walk would take a link or a file in a directory's place for the whole volume.
		if err := checkUsable(parent, name); err != nil && !isImage {
			return err
		}
		return act(Contents{parent, name, isImage})
	})
}
