//go:build linux

package store

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

func (s *Store) entry(volume string) entry {
	return query(s, func(x *index) entry { return x.entries[volume] })
}

// Phase returns a volume's phase, from memory. An unreadable record is Pending or Committed.
func (s *Store) Phase(volume string) Phase { return s.entry(volume).phase }

// PathOf returns the path in a volume's record, from memory, or "" if no path is known.
func (s *Store) PathOf(volume string) string { return s.entry(volume).path }

// Uncommitted lists the volumes that are Filling or Pending, from memory.
func (s *Store) Uncommitted() []string {
	return query(s, func(x *index) []string { return slices.Collect(maps.Keys(x.uncommitted)) })
}

// IsCloneSource reports whether a Filling clone in this root needs the data of the PV named source.
func (s *Store) IsCloneSource(source string) bool {
	return query(s, func(x *index) bool { return x.held[source] > 0 })
}

// Covers reports whether any record names path, or a directory above or below it.
func (s *Store) Covers(path string) bool {
	return query(s, func(x *index) bool { return x.overlaps(path) > 0 })
}

// HasPathlessRecord reports whether a record is too damaged to tell which directory it protects.
func (s *Store) HasPathlessRecord() bool {
	return query(s, func(x *index) bool { return len(x.at[""]) > 0 })
}

// Record reads a volume's record, or returns ErrNoRecord. It is safe beside other calls for that volume.
func (s *Store) Record(volume string) (Record, error) {
	return readLayout(s, func(l layout) (Record, error) { return s.findRecord(l, volume) })
}

// findRecord tries the folders in the order in which Commit moves a record, so it cannot miss the record.
func (s *Store) findRecord(l layout, volume string) (Record, error) {
	if s.Phase(volume) != NoRecord {
		for _, folder := range []safefs.Dir{l.pending, l.volumes} {
			if record, err := readRecord(folder, volume+recordSuffix, volume); !errors.Is(err, fs.ErrNotExist) {
				return record, err
			}
		}
	}
	return Record{}, ErrNoRecord
}

// Exists reports whether anything is at a path in the root.
func (s *Store) Exists(path string) (bool, error) {
	if !validPath(path) {
		return false, invalidPath(path)
	}
	return readLayout(s, func(l layout) (bool, error) { return l.root.Exists(path) })
}

// IsEmpty reports whether a path in the root is known to be a volume or a directory with no data.
func (s *Store) IsEmpty(path string) (empty bool) {
	if validPath(path) {
		_ = s.withLayout(func(l layout) error {
			return l.root.InParent(path, func(parent safefs.Dir, name string) error {
				empty = s.backendOf(s.sizedAt(path)).IsEmpty(parent, name)
				return nil
			})
		})
	}
	return empty
}

// Measure calls safefs.Dir.Measure for a path in the root. It holds no lock.
func (s *Store) Measure(path string, pace func() error) (safefs.Usage, error) {
	if !validPath(path) {
		return safefs.Usage{}, invalidPath(path)
	}
	usage, err := s.measure(path, pace)
	return usage, cmp.Or(s.checkUnfenced(path), err)
}

// MeasureTrash is Measure for the Item of a Leftover.
func (s *Store) MeasureTrash(item string, pace func() error) (safefs.Usage, error) {
	return s.measure(metaFolder+"/"+trashFolder+"/"+item, pace)
}

func (s *Store) measure(path string, pace func() error) (usage safefs.Usage, err error) {
	err = s.withUnwatchedLayout(func(l layout) error {
		return l.root.InParent(path, func(parent safefs.Dir, name string) error {
			usage, err = parent.Measure(name, pace)
			return err
		})
	})
	return usage, err
}
