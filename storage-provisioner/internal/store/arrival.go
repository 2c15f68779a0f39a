//go:build linux

package store

import (
	"errors"
	"fmt"
	"io/fs"
)

// A volume with an origin gets its data in one of two ways, each after its pending record is
// durable. Either an item of the trash is renamed to its path, or the directory is there already
// and its earlier record is removed. finishArrival does that, and can be repeated.

// Arrival returns the record of an earlier attempt to give a volume data, and whether all the data
// is in place. If there is none to go on with, it clears the way and returns ErrNoRecord.
func (s *Store) Arrival(volume string) (record Record, whole bool, err error) {
	l, err := s.enter()
	if err != nil {
		return Record{}, false, err
	}
	defer l.close()
	if record, err = s.record(l, volume); err != nil {
		return Record{}, false, err
	}
	if record.Origin.Kind == "" {
		// The claim has asked for data only since this was made.
		if err := s.Undo(volume); err != nil || s.Has(volume) {
			return Record{}, false, errors.Join(err, l.root.wrap("replace", record.Path, fs.ErrExist))
		}
		return Record{}, false, ErrNoRecord
	}
	if whole, err = s.finishArrival(l, record); whole || err != nil || record.copying() {
		return record, whole, err
	}
	if err := s.abandon(l, record); err != nil {
		return Record{}, false, err
	}
	return Record{}, false, ErrNoRecord
}

// Offer notes that a volume whose data is in place is about to get a PV. From then on Undo keeps it.
func (s *Store) Offer(volume string) error { return s.ifPending(volume, s.offer) }

func (s *Store) offer(l layout, record Record) error {
	if e, _ := s.entry(record.Volume); record.Origin.Offered || !e.pending {
		return nil
	}
	s.step()
	record.Origin.Offered = true
	return s.savePending(l, record)
}

func (r Record) copying() bool { return r.Origin.Kind == Cloned && r.Origin.Item == "" }

// hasArrived reports whether what is at a record's path, if anything, is the volume's own.
func hasArrived(l layout, record Record) (bool, error) {
	if record.Origin.Item == "" {
		return !record.copying(), nil
	}
	waiting, err := l.trash.exists(record.Origin.Item)
	return !waiting, err
}

func (s *Store) finishArrivals(l layout) {
	for _, volume := range s.Pending() {
		if record, err := s.record(l, volume); err == nil && record.Origin.Kind != "" {
			if _, err := s.finishArrival(l, record); err != nil {
				s.problems = append(s.problems, err)
			}
		}
	}
}

// arrive writes a volume's record and puts its data in place, or else leaves the data where it was.
func (s *Store) arrive(l layout, record Record) error {
	if err := s.savePending(l, record); err != nil {
		return errors.Join(err, s.abandon(l, record))
	}
	s.step()
	whole, err := s.finishArrival(l, record)
	if err == nil && !whole {
		return errors.Join(fmt.Errorf("%q was taken or removed meanwhile", l.root.path(record.Path)), s.abandon(l, record))
	}
	return err
}

func (s *Store) savePending(l layout, record Record) error {
	if err := writeRecord(l.pending, record.Volume+recordSuffix, record); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.index.put(record.Volume, entryOf(record, true))
	return nil
}

// finishArrival reports false, with no error, if the data is not at the volume's path and cannot be put there.
func (s *Store) finishArrival(l layout, record Record) (whole bool, err error) {
	switch {
	case record.copying():
		return false, nil
	case record.Origin.Item != "":
		err = s.moveIn(l, record)
	default:
		err = s.supersede(l, record)
	}
	if err == nil {
		err = lookAt(l.root, record.Path)
	}
	if errors.Is(err, fs.ErrExist) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNotDirectory) {
		return false, nil
	}
	return err == nil, err
}

func (s *Store) moveIn(l layout, record Record) error {
	arrived, err := hasArrived(l, record)
	if err != nil {
		return err
	}
	if !arrived {
		parent, name, err := l.root.descend(record.Path, ensureParent)
		if err != nil {
			return err
		}
		defer parent.close()
		s.step()
		if taken, _ := parent.exists(name); taken {
			return fs.ErrExist
		}
		if err := l.trash.moveDirectory(record.Origin.Item, parent, name); err != nil {
			return err
		}
		if err := errors.Join(parent.sync(), l.trash.sync()); err != nil {
			return err
		}
	}
	s.step()
	return ignoreMissing(l.trash.unlink(record.Origin.Item + recordSuffix))
}

func (s *Store) supersede(l layout, record Record) error {
	if earlier, ok := s.entry(record.Origin.Volume); !ok || earlier.path != record.Path {
		return nil
	}
	if err := s.forget(l, record.Origin.Volume); err != nil {
		return err
	}
	s.step()
	return l.volumes.sync()
}

// lookAt fails unless path leads to a directory through no link. That may be a mounted host folder.
func lookAt(root dir, path string) error {
	found, _, err := root.descend(path+"/.", dir.openAcrossMounts)
	found.close()
	return err
}
