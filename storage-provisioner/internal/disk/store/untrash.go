//go:build linux

package store

import (
	"cmp"
	"errors"
	"time"
)

// TrashOf returns the newest trash item of the PV named volume that was at path.
func (s *Store) TrashOf(volume, path string) (newest Leftover, found bool) {
	for _, left := range s.Leftovers(volume) {
		if left.Item != "" && left.Path == path {
			newest, found = left, true
		}
	}
	return newest, found
}

// Untrash reverses Trash: the volume is Committed again under its own name, at the first free one of
// paths. Its former path may be among them.
func (s *Store) Untrash(left Leftover, paths []string) error {
	return s.withNewVolume(left.Volume, func(l layout) error {
		return s.withHold(l, left.Item, func() error {
			record, err := s.recordOf(l, left)
			if err == nil {
				err = checkUsable(l.trash, left.Item)
			}
			if err != nil {
				return err
			}
			s.ioMu.Lock()
			defer s.ioMu.Unlock()
			path, err := s.firstFreePath(l, record, paths)
			if err == nil && path != record.Path {
				record.Path = path
				err = s.writeRecord(l, l.trash, left.Item+recordSuffix, record)
			}
			if err != nil {
				return err
			}
			return s.moveBack(l, record, left.Item)
		})
	})
}

// moveBack moves the record first. A crash then leaves what an interrupted Trash would, and Open
// puts the record back in the trash. The caller holds ioMu.
func (s *Store) moveBack(l layout, record Record, item string) error {
	s.step()
	if err := l.trash.Rename(item+recordSuffix, l.volumes, record.Volume+recordSuffix); err != nil {
		return err
	}
	s.setRecord(l, record.Volume, Committed, record, nil)
	s.step()
	err := l.volumes.File.Sync()
	if err == nil {
		err = s.moveDataFromTrash(l, record, item)
	}
	if inTrash, _ := l.trash.Exists(item); err != nil && inTrash {
		s.removeEmptyParents(l, record.Path)
		return errors.Join(err, s.moveRecordToTrash(l, record.Volume, item))
	}
	return err
}

// SetHeld notes in a trash item's record that the cluster has begun or has ceased to refer to the item.
// A record with no Retention gets one. The index has the change even if the record cannot be written, so that a full disk can still be purged.
func (s *Store) SetHeld(left Leftover, held bool) error {
	return s.withLayout(func(l layout) error {
		s.ioMu.Lock()
		defer s.ioMu.Unlock()
		indexed := s.index.leftovers[left.Item]
		if indexed == nil || s.index.held[left.Item] > 0 {
			return ErrGone
		}
		record, err := s.recordOf(l, left)
		if err != nil {
			return err
		}
		if record.Retention == "" && !s.index.reading[left.Item] {
			s.unreserve(record, l.trash, left.Item) // the release that wrote this record did not
		}
		if record.Held = held; !held {
			record.HoldEnded = time.Now().UTC()
		}
		updated := *indexed
		updated.Held, updated.HoldEnded = record.Held, record.HoldEnded
		updated.Retention = cmp.Or(record.Retention, s.Retention)
		s.index.setLeftover(left.Item, &updated, parts{data: true, record: true})
		return s.writeRecord(l, l.trash, left.Item+recordSuffix, record)
	})
}
