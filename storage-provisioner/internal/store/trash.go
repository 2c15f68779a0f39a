//go:build linux

package store

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// ErrShared means that a directory is, holds or lies in another record's volume.
var ErrShared = errors.New("another volume's record covers it")

// Trash moves the volume that the PV's record names, and then the record, into the trash. It takes
// two renames and no free space. The PV's idea of the path must agree with the record's.
func (s *Store) Trash(volume, path string) error {
	l, err := s.enter()
	if err != nil {
		return err
	}
	defer l.close()
	record, err := s.record(l, volume)
	if err != nil {
		return err
	}
	if record.Path != path {
		return fmt.Errorf("the PV points at %q but its record at %q", l.root.path(path), l.root.path(record.Path))
	}
	return s.trash(l, volume, path)
}

// TrashUnrecorded moves a directory that no record covers into the trash.
func (s *Store) TrashUnrecorded(path string) error {
	if !validPath(path) {
		return invalidPath(path)
	}
	l, err := s.enter()
	if err != nil {
		return err
	}
	defer l.close()
	return s.trash(l, "", path)
}

// trash takes an empty volume name for a directory without a record.
func (s *Store) trash(l layout, volume, path string) error {
	if err := s.moveToTrash(l, volume, path); err != nil {
		return err
	}
	return l.trash.sync()
}

func (s *Store) moveToTrash(l layout, volume, path string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	others := s.index.overlaps(path)
	if volume != "" {
		others--
	}
	if others > 0 {
		return l.root.wrap("remove", path, ErrShared)
	}
	item := strconv.FormatInt(time.Now().UnixNano(), 10) + "_" + volume
	err := l.root.inParent(path, func(parent dir, name string) error { return parent.moveDirectory(name, l.trash, item) })
	if err != nil {
		// "No such file" may also be said of a trash folder that has just been removed.
		if exists, statErr := l.root.exists(path); exists || statErr != nil {
			return err
		}
	}
	s.step()
	s.pruneParents(l, path)
	s.step()
	if volume == "" {
		return nil
	}
	return s.retire(l, volume, item)
}

// retire moves a volume's record next to its data in the trash.
func (s *Store) retire(l layout, volume, item string) error {
	if err := l.folderOf(s.index.entries[volume]).rename(volume+recordSuffix, l.trash, item+recordSuffix); err != nil {
		return err
	}
	s.index.remove(volume)
	return nil
}

// finishTrashing retires the records whose data reached the trash just before a kill.
func (s *Store) finishTrashing(l layout) error {
	items, err := trashItems(l)
	if err != nil {
		return err
	}
	for item, volume := range items {
		e, live := s.index.entries[volume]
		if !live {
			continue
		}
		if _, err := readRecord(l.folderOf(e), volume+recordSuffix, volume); err != nil {
			continue
		}
		if exists, err := l.root.exists(e.path); exists || err != nil {
			continue
		}
		s.pruneParents(l, e.path)
		if err := s.retire(l, volume, item); err != nil {
			s.problems = append(s.problems, err)
		}
	}
	return nil
}

// trashItems maps each item, named <nanoseconds>_<PV name>, to that PV name. It passes over
// files that the store did not put there.
func trashItems(l layout) (map[string]string, error) {
	names, err := l.trash.file.Readdirnames(0)
	items := map[string]string{}
	for _, name := range names {
		item := strings.TrimSuffix(name, recordSuffix)
		stamp, volume, ok := strings.Cut(item, "_")
		if _, err := strconv.ParseUint(stamp, 10, 64); ok && err == nil {
			items[item] = volume
		}
	}
	return items, err
}
