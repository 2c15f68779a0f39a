//go:build linux

package store

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// Rescan updates the index with changes that other programs or an administrator made to the root.
// It does not read a record again that it has read successfully. It is safe beside any other call:
// its listings only suggest what may differ, and each difference is checked again under ioMu.
func (s *Store) Rescan() error {
	// The first scan of a large trash can take long, so each of its steps is watched separately.
	return s.withUnwatchedLayout(func(l layout) error {
		var keys map[string]bool
		err := s.watchdog.Run(func() (err error) {
			keys, err = s.listKeys(l)
			return err
		})
		if keys == nil {
			return err
		}
		s.index.keepDifferences(keys)
		for key := range keys {
			err = cmp.Or(s.watchdog.Run(func() (err error) {
				s.locked(func() { err = s.refresh(l, key) })
				return err
			}), err)
		}
		s.scanned.CompareAndSwap(false, err == nil)
		return err
	})
}

// IsScanned reports whether a Rescan has succeeded, so that the trash and the orphans are known.
func (s *Store) IsScanned() bool { return s.scanned.Load() }

// listKeys returns the keys for index.leftovers that are on the disk. An incomplete trash item has the value false.
func (s *Store) listKeys(l layout) (map[string]bool, error) {
	trash, trashErr := l.trash.Names()
	records, recordsErr := l.volumes.Names()
	namespaces, rootErr := l.root.Names()
	keys := map[string]bool{}
	for item, found := range itemsOf(trash) {
		keys[item] = found.data && found.record
	}
	for _, file := range records {
		if strings.HasSuffix(file, recordSuffix) {
			keys[file] = true
		}
	}
	for _, namespace := range namespaces {
		if localPathName.MatchString(namespace) {
			if !s.Covers(namespace) {
				keys[namespace] = true
			}
		} else if folder, err := l.root.OpenAcrossMounts(namespace); err == nil {
			entries, _ := folder.File.ReadDir(0)
			folder.Close()
			for _, entry := range entries {
				if path := namespace + "/" + entry.Name(); entry.IsDir() && validPath(namespace) && !s.Covers(path) {
					keys[path] = true
				}
			}
		}
	}
	return keys, errors.Join(trashErr, recordsErr, rootErr)
}

// keepDifferences turns the result of listKeys into the keys for which the index may be out of date.
func (x *index) keepDifferences(keys map[string]bool) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for key, left := range x.leftovers {
		if keys[key] && left.Err == nil {
			delete(keys, key)
		} else {
			keys[key] = true
		}
	}
	for item := range x.incomplete {
		keys[item] = true
	}
	for volume := range x.uncommitted {
		keys[volume+recordSuffix] = true
	}
}

// reload reads a volume's record from the disk, where it may have been repaired or removed by hand.
func (s *Store) reload(l layout, volume string) (record Record, err error) {
	if s.Phase(volume) == NoRecord {
		return Record{}, ErrNoRecord
	}
	s.locked(func() { record, err = s.refreshRecord(l, volume) })
	return record, err
}

// The methods below update the index from the disk. Their caller holds ioMu. Every change to the
// disk is followed by one of them, so the last update always reflects the last change.

func (s *Store) refresh(l layout, key string) error {
	volume, isRecord := strings.CutSuffix(key, recordSuffix)
	switch e := s.entry(volume); {
	case strings.Contains(key, "/"), localPathName.MatchString(key):
		s.refreshUnrecorded(l, key)
	case !isRecord:
		return s.refreshItem(l, key)
	case e.unreadable || !e.phase.Uncommitted(): // a new volume is indexed before its record is written
		_, _ = s.refreshRecord(l, volume) // the volume's Leftover carries the error
	}
	return nil
}

func (s *Store) refreshRecord(l layout, volume string) (Record, error) {
	e := s.entry(volume)
	record, err := readRecord(l.folderOf(e.phase), volume+recordSuffix, volume)
	rejected := errors.Is(err, ErrDamaged) || errors.Is(err, ErrNewerFormat)
	if errors.Is(err, fs.ErrNotExist) {
		s.setRecord(l, volume, NoRecord, Record{}, nil)
		return Record{}, ErrNoRecord
	} else if err == nil || rejected && (e.unreadable || e.phase == NoRecord) {
		// A record that was readable before keeps its entry, which still protects its path.
		s.setRecord(l, volume, cmp.Or(e.phase, Committed), record, err)
	}
	return record, err
}

func (s *Store) setRecord(l layout, volume string, phase Phase, record Record, err error) {
	oldPath := s.PathOf(volume)
	if s.index.setRecord(volume, phase, record, err); oldPath != record.Path {
		s.refreshUnrecorded(l, oldPath)
		s.refreshUnrecorded(l, record.Path)
	}
}

func (s *Store) refreshItem(l layout, item string) error {
	hasData, dataErr := l.trash.Exists(item)
	hasRecord, recordErr := l.trash.Exists(item + recordSuffix)
	if err := cmp.Or(dataErr, recordErr); err != nil {
		return err
	}
	left := s.index.leftovers[item]
	if !hasData || !hasRecord {
		left = nil
	} else if left == nil || left.Err != nil {
		deleted, volume, _ := parseItem(item)
		record, err := readRecord(l.trash, item+recordSuffix, volume)
		left = newLeftover(volume, record, err)
		left.Item, left.Deleted, left.Empty = item, deleted, s.backendOf(record).IsEmpty(l.trash, item)
	}
	s.index.setLeftover(item, left, parts{hasData, hasRecord})
	return nil
}

// refreshUnrecorded checks whether the <namespace>/<name> or the localPathName at the start of path is an
// unrecorded directory. If path is another top-level folder, it checks the unrecorded directories known to be in it.
func (s *Store) refreshUnrecorded(l layout, path string) {
	elements := strings.Split(path, "/")
	switch {
	case localPathName.MatchString(elements[0]):
		path = elements[0]
	case len(elements) > 1:
		path = elements[0] + "/" + elements[1]
	default:
		for _, left := range slices.Clone(s.index.byFolder[path]) {
			s.refreshUnrecorded(l, left.Path)
		}
		return
	}
	var left *Leftover
	if s.index.overlaps(path) == 0 && !safefs.IsNoDirectory(l.root.CheckDirectory(path)) {
		left = newLeftover(s.standInName(path), Record{Path: path}, nil)
		left.Unrecorded = true
	}
	s.index.setLeftover(path, left, parts{})
}
