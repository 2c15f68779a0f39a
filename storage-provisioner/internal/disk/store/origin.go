//go:build linux

package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// This file gives a volume that does not start empty the data of its Origin.

// errNotInPlace means that the data of an Origin is not at the volume's path, and cannot be put there.
var errNotInPlace = errors.New("has just been taken by another volume, or deleted")

// PreparePV returns the record from which a volume's PV can be created. For a record with an Origin,
// it first finishes moving the data, attaches it, and durably sets PVRequested. If the data cannot be put at the
// volume's path, it drops the record and returns ErrNoRecord. It returns ErrFilling for a Filling clone.
func (s *Store) PreparePV(volume string) (Record, error) {
	return runFor(s, func(o operation) (Record, error) {
		record, err := o.reload(volume)
		if record.isFilling() {
			err = ErrFilling
		} else if record.Origin.Kind != "" {
			err = o.preparePV(&record)
		}
		return record, err
	})
}

func (o operation) preparePV(record *Record) error {
	if err := o.finishMove(*record); errors.Is(err, errNotInPlace) {
		return cmp.Or(o.dropRecordAndParents(*record), ErrNoRecord)
	} else if err != nil {
		return err
	} else if record.Arrival != nil && record.Arrival.From == record.Claim.Node {
		// Both copies of a raw block volume would have one link, by which a pod could get this one too early.
		return nil
	} else if err := o.attach(*record); err != nil || record.Origin.PVRequested || o.Phase(record.Volume) == Committed {
		return err
	}
	o.step()
	record.Origin.PVRequested = true
	return o.save(*record)
}

// placeAndMove is saveAndMove at the first free one of paths.
func (o operation) placeAndMove(record Record, paths []string) error {
	if err := o.reservePath(&record, paths); err != nil {
		return err
	}
	return o.saveAndMove(record)
}

// saveAndMove writes a new record that has an Origin, and puts its data in place unless the volume is
// Filling. If the record cannot be written or the path has been taken, the data stays where it was.
func (o operation) saveAndMove(record Record) error {
	err := o.save(record)
	if err == nil {
		if record.isFilling() {
			return nil
		}
		o.step()
		if err = o.finishMove(record); !errors.Is(err, errNotInPlace) {
			return err
		}
	}
	return errors.Join(err, o.dropRecordAndParents(record))
}

// finishMove gives a durable record the data of its Origin, and can be repeated. Either a trash item
// is renamed to the record's path, or the directory is there already and its earlier record is dropped.
func (o operation) finishMove(record Record) (err error) {
	switch origin := record.Origin; {
	case record.isFilling():
		return errNotInPlace
	case origin.Item != "":
		defer func() { _ = o.refresh(origin.Item) }() // after a failure, the next Rescan corrects the index
		var moved bool
		if moved, err = o.isMoved(record); err == nil && !moved {
			err = o.moveFromTrash(origin.Item, record.Path)
		}
		if err == nil {
			o.step()
			err = safefs.IgnoreMissing(o.trash.Unlink(origin.Item + recordSuffix))
		}
	case o.PathOf(origin.Volume) == record.Path:
		if err = o.dropRecord(origin.Volume); err == nil {
			o.step()
			err = o.volumes.File.Sync()
		}
	}
	if err = cmp.Or(err, o.root.CheckDirectory(record.Path)); errors.Is(err, fs.ErrExist) || safefs.IsNoDirectory(err) {
		return fmt.Errorf("%q %w", o.root.Path(record.Path), errNotInPlace)
	}
	return err
}

// isMoved reports whether the directory at a record's path, if there is one, belongs to that record.
func (o operation) isMoved(record Record) (bool, error) {
	if record.Origin.Item == "" {
		return !record.isFilling(), nil
	}
	inTrash, err := o.trash.Exists(record.Origin.Item)
	return !inTrash, err
}

// moveFromTrash durably renames a trash item's data to a path. It fails with fs.ErrExist if the path is taken.
func (o operation) moveFromTrash(item, path string) error {
	return o.inEnsuredParent(path, func(parent safefs.Dir, name string) error {
		if parent.Has(name) {
			return fs.ErrExist
		}
		return o.moveDurably(o.trash, item, parent, name)
	})
}
