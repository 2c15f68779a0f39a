//go:build linux

// Package store keeps one root: its volumes' directories, their records and the trash. It is the
// only code that touches the disk, and it knows nothing of Kubernetes. The layout is described
// in docs/data-safety.md.
package store

import (
	"errors"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
)

// Store is an open, locked root. It is safe for concurrent use, provided that the calls for any
// one volume come one at a time.
type Store struct {
	path     string
	id       string
	lock     dir
	locked   fs.FileInfo
	problems []error

	// step is called between the changes that make up an operation. Tests crash the store there.
	step func()

	mu    sync.Mutex
	index index

	summaries sync.Map     // item or PV name to Record, for the leftovers that have been listed
	reserved  atomic.Int64 // bytes that the disk keeps for root, or 0 if that has not been seen
	promising sync.Mutex
	promised  sync.Map // the *Progress of each copy that has been found to fit
}

// Open locks the root at path, making it if need be, and finishes what a kill left half done.
func Open(path string) (*Store, error) {
	lock, err := lockRoot(path)
	if err != nil {
		return nil, err
	}
	s := &Store{path: path, lock: lock, index: newIndex(), step: func() {}}
	if err := s.load(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Store) load() (err error) {
	if s.locked, err = s.lock.file.Stat(); err != nil {
		return err
	}
	meta, err := ensurePrivate(s.lock, metaFolder)
	if err != nil {
		return err
	}
	defer meta.close()
	if s.id, err = ensureID(meta); err != nil {
		return err
	}
	l, err := openLayout(s.lock, meta, ensurePrivate)
	if err != nil {
		return err
	}
	defer l.close()
	if err := errors.Join(s.loadRecords(l.pending, true), s.loadRecords(l.volumes, false)); err != nil {
		return err
	}
	inTrash, _ := l.trash.names()
	removeUnfinishedWrites(l.trash, inTrash)
	s.finishArrivals(l)
	return s.finishTrashing(l)
}

func (s *Store) loadRecords(folder dir, pending bool) error {
	files, err := folder.file.Readdirnames(0)
	if err != nil {
		return err
	}
	removeUnfinishedWrites(folder, files)
	for _, file := range files {
		if volume, ok := strings.CutSuffix(file, recordSuffix); ok {
			record, err := readRecord(folder, file, volume)
			if err != nil {
				s.problems = append(s.problems, err)
			}
			s.index.put(volume, entryOf(record, pending))
		}
	}
	return nil
}

func removeUnfinishedWrites(folder dir, files []string) {
	for _, file := range files {
		if strings.HasSuffix(file, recordSuffix+tempSuffix) {
			_ = folder.unlink(file) // harmless if it stays
		}
	}
}

// Close releases the root's lock.
func (s *Store) Close() { s.lock.close() }

// Path returns the root's path, as it was given to Open.
func (s *Store) Path() string { return s.path }

// ID tells this root from any other that is, or was, at the same path.
func (s *Store) ID() string { return s.id }

// Problems lists the records that Open could not read. Their data is kept.
func (s *Store) Problems() []error { return s.problems }

// Has reports whether a record, readable or not, names the PV.
func (s *Store) Has(volume string) bool {
	_, ok := s.entry(volume)
	return ok
}

// Covers reports whether any record names path, or a directory above or below it.
func (s *Store) Covers(path string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.index.overlaps(path) > 0
}

// HasPathlessRecord reports whether a record is too damaged to tell which directory it protects.
func (s *Store) HasPathlessRecord() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.index.at[""] > 0
}

// Pending lists the volumes that were made, wholly or in part, and whose PV has not been seen.
func (s *Store) Pending() []string { return s.volumes(func(e entry) bool { return e.pending }) }

// Committed lists the other volumes.
func (s *Store) Committed() []string { return s.volumes(func(e entry) bool { return !e.pending }) }

func (s *Store) volumes(wanted func(entry) bool) (found []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for volume, e := range s.index.entries {
		if wanted(e) {
			found = append(found, volume)
		}
	}
	return found
}

// PendingPath returns the path of a volume that Pending lists.
func (s *Store) PendingPath(volume string) (string, bool) {
	e, _ := s.entry(volume)
	return e.path, e.pending
}

// Exists reports whether anything is at a path in the root.
func (s *Store) Exists(path string) (bool, error) {
	if !validPath(path) {
		return false, invalidPath(path)
	}
	l, err := s.enter()
	if err != nil {
		return false, err
	}
	defer l.close()
	return l.root.exists(path)
}

func (s *Store) entry(volume string) (entry, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, ok := s.index.entries[volume]
	return e, ok
}
