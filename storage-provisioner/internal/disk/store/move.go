//go:build linux

package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// PreparePV returns the record from which a volume's PV can be created. For a record with an Origin,
// it first finishes moving the data, attaches it, and durably sets PVRequested. If the data cannot be put at the
// volume's path, it drops the record and returns ErrNoRecord. It returns ErrFilling for a Filling clone.
func (s *Store) PreparePV(volume string) (Record, error) {
	return readLayout(s, func(l layout) (Record, error) {
		record, err := s.reload(l, volume)
		if record.isFilling() {
			err = ErrFilling
		} else if record.Origin.Kind != "" {
			err = s.preparePV(l, &record)
		}
		return record, err
	})
}

func (s *Store) preparePV(l layout, record *Record) error {
	switch inPlace, err := s.finishMove(l, *record); {
	case err != nil:
		return err
	case !inPlace:
		return cmp.Or(s.dropRecordAndParents(l, *record), ErrNoRecord)
	}
	if err := s.attach(l, *record); err != nil || record.Origin.PVRequested || s.Phase(record.Volume) == Committed {
		return err
	}
	s.step()
	record.Origin.PVRequested = true
	return s.save(l, *record)
}

// saveAndMove writes a new record that has an Origin, and puts its data in place unless the volume is
// Filling. If the record cannot be written or the path has been taken, the data stays where it was.
func (s *Store) saveAndMove(l layout, record Record) error {
	if err := s.save(l, record); err != nil {
		return errors.Join(err, s.dropRecordAndParents(l, record))
	} else if record.isFilling() {
		return nil
	}
	s.step()
	inPlace, err := s.finishMove(l, record)
	if err == nil && !inPlace {
		return errors.Join(fmt.Errorf("%q has just been taken by another volume, or deleted", l.root.Path(record.Path)), s.dropRecordAndParents(l, record))
	}
	return err
}

// finishMove gives a durable record the data of its Origin, and can be repeated. Either a trash item
// is renamed to the record's path, or the directory is there already and its earlier record is dropped.
// finishMove returns false and no error if the data is not at the path and cannot be put there.
func (s *Store) finishMove(l layout, record Record) (inPlace bool, err error) {
	switch {
	case record.isFilling():
		return false, nil
	case record.Origin.Item != "":
		err = s.moveFromTrash(l, record)
	case s.PathOf(record.Origin.Volume) == record.Path:
		if err = s.dropRecord(l, record.Origin.Volume); err == nil {
			s.step()
			err = l.volumes.File.Sync()
		}
	}
	if err == nil {
		err = l.root.CheckDirectory(record.Path)
	}
	if errors.Is(err, fs.ErrExist) || safefs.IsNoDirectory(err) {
		return false, nil
	}
	return err == nil, err
}

// isMoved reports whether the directory at a record's path, if there is one, belongs to that record.
func isMoved(l layout, record Record) (bool, error) {
	if record.Origin.Item == "" {
		return !record.isFilling(), nil
	}
	inTrash, err := l.trash.Exists(record.Origin.Item)
	return !inTrash, err
}

func (s *Store) moveFromTrash(l layout, record Record) error {
	defer s.locked(func() { _ = s.refreshItem(l, record.Origin.Item) })
	moved, err := isMoved(l, record)
	if err == nil && !moved {
		err = s.moveDataFromTrash(l, record, record.Origin.Item)
	}
	if err != nil {
		return err
	}
	s.step()
	return safefs.IgnoreMissing(l.trash.Unlink(record.Origin.Item + recordSuffix))
}

// moveDataFromTrash durably renames a trash item to a record's path. It fails with fs.ErrExist if the path is taken.
func (s *Store) moveDataFromTrash(l layout, record Record, item string) error {
	return s.inEnsuredParent(l, record.Path, func(parent safefs.Dir, name string) error {
		s.step()
		if taken, _ := parent.Exists(name); taken {
			return fs.ErrExist
		}
		return moveDurably(l.trash, item, parent, name)
	})
}
