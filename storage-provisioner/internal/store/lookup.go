//go:build linux

package store

import (
	"errors"
	"io/fs"
	"reflect"
	"time"
)

// Record returns a volume's record, or ErrNoRecord. It may be called beside other calls for that volume.
func (s *Store) Record(volume string) (Record, error) {
	l, err := s.enter()
	if err != nil {
		return Record{}, err
	}
	defer l.close()
	return s.peek(l, volume)
}

// peek leaves the index alone, and looks in the order in which a record moves.
func (s *Store) peek(l layout, volume string) (Record, error) {
	if s.Has(volume) {
		for _, folder := range []dir{l.pending, l.volumes} {
			if record, err := readRecord(folder, volume+recordSuffix, volume); !errors.Is(err, fs.ErrNotExist) {
				return record, err
			}
		}
	}
	return Record{}, ErrNoRecord
}

// Amend keeps a record up with its claim. It writes only if change makes a difference, which must
// replace the claim's maps and slices and not edit them.
func (s *Store) Amend(volume string, change func(*Claim)) (Record, error) {
	e, ok := s.entry(volume)
	if !ok {
		return Record{}, ErrNoRecord
	}
	l, err := s.enter()
	if err != nil {
		return Record{}, err
	}
	defer l.close()
	record, err := s.record(l, volume)
	if err != nil {
		return Record{}, err
	}
	amended := record
	if change(&amended.Claim); reflect.DeepEqual(amended, record) {
		return record, nil
	}
	if amended.Claim.UID != record.Claim.UID {
		amended.Created = time.Now().UTC()
	}
	defer s.summaries.Delete(volume)
	if err := writeRecord(l.folderOf(e), volume+recordSuffix, amended); err != nil {
		return record, err
	}
	return amended, nil
}

// record reads a volume's record afresh, since it may have been repaired or removed by hand.
func (s *Store) record(l layout, volume string) (Record, error) {
	e, _ := s.entry(volume)
	record, err := readRecord(l.folderOf(e), volume+recordSuffix, volume)
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, fs.ErrNotExist) {
		s.index.remove(volume)
		return Record{}, ErrNoRecord
	} else if err == nil {
		s.index.put(volume, entryOf(record, e.pending))
	}
	return record, err
}
