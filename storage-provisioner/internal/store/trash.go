//go:build linux

package store

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

var (
	// ErrShared means that a directory is, holds or lies in another record's volume.
	ErrShared = errors.New("another volume's record covers it")
	// ErrAdopted means that a directory was there before its volume, and so stays.
	ErrAdopted = errors.New("the directory was adopted, and is never removed")
)

// Trash moves the volume that the PV's record names, and then the record, into the trash. It takes
// two renames and no free space. The PV's idea of the path must agree with the record's.
func (s *Store) Trash(volume, path string) error {
	l, err := s.enter()
	if err != nil {
		return err
	}
	defer l.close()
	return s.trashRecorded(l, volume, path, newItem(volume))
}

func (s *Store) trashRecorded(l layout, volume, path, item string) error {
	record, err := s.record(l, volume)
	switch {
	case err != nil:
		return err
	case record.Path != path:
		return fmt.Errorf("the PV points at %q but its record at %q", l.root.path(path), l.root.path(record.Path))
	case record.Adopted:
		return ErrAdopted
	}
	return s.trash(l, volume, path, item)
}

// TrashUnrecorded moves a directory that no record covers into the trash, with a record of what is
// known of its PV. On a disk with no room even for that, the next Purge takes the directory.
func (s *Store) TrashUnrecorded(path, volume string, created time.Time, claim Claim) error {
	if !validPath(path) {
		return invalidPath(path)
	}
	l, err := s.enter()
	if err != nil {
		return err
	}
	defer l.close()
	if _, _, ok := parseItem(newItem(volume)); !ok || volume == "" {
		volume = s.nameFor(path)
	}
	item := newItem(volume)
	release, err := s.hold(item)
	if err != nil {
		return err
	}
	defer release()
	record := newRecord(volume, path, claim, Origin{})
	record.Created = created
	if err := writeRecord(l.trash, item+recordSuffix, record); err != nil && !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) {
		return err
	}
	s.step()
	err = s.trash(l, "", path, item)
	if moved, statErr := l.trash.exists(item); !moved && statErr == nil {
		_ = l.trash.unlink(item + recordSuffix) // failing this, a purge takes it
	}
	return err
}

// trash takes an empty volume name for a directory without a record.
func (s *Store) trash(l layout, volume, path, item string) error {
	if err := s.moveToTrash(l, volume, path, item); err != nil {
		return err
	}
	return l.trash.sync()
}

func (s *Store) moveToTrash(l layout, volume, path, item string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	others := s.index.overlaps(path)
	if volume != "" {
		others--
	}
	if others > 0 {
		return l.root.wrap("remove", path, ErrShared)
	}
	err := l.root.inParent(path, func(parent dir, name string) error { return parent.moveDirectory(name, l.trash, item) })
	if err != nil {
		// "No such file" may also be said of a trash folder that has just been removed.
		if exists, statErr := l.root.exists(path); exists || statErr != nil {
			return err
		}
		// An earlier call may have moved the data and then failed to move the record.
		items, err := listItems(l)
		if err != nil {
			return err
		}
		for _, earlier := range items {
			if earlier.volume == volume && !earlier.record {
				item = earlier.name
			}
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
	s.summaries.Delete(volume)
	s.index.remove(volume)
	return nil
}

// finishTrashing retires the records whose data reached the trash just before a kill.
func (s *Store) finishTrashing(l layout) error {
	items, err := listItems(l)
	if err != nil {
		return err
	}
	// A directory without a record may have been the last to go, and have left an empty folder.
	if last := len(items) - 1; last >= 0 {
		if record, err := readRecord(l.trash, items[last].name+recordSuffix, items[last].volume); err == nil {
			s.pruneParents(l, record.Path)
		}
	}
	for _, i := range items {
		e, live := s.index.entries[i.volume]
		if !live || i.record {
			continue
		}
		if _, err := readRecord(l.folderOf(e), i.volume+recordSuffix, i.volume); err != nil {
			continue
		}
		if exists, err := l.root.exists(e.path); exists || err != nil {
			continue
		}
		s.pruneParents(l, e.path)
		if err := s.retire(l, i.volume, i.name); err != nil {
			s.problems = append(s.problems, err)
		}
	}
	return nil
}
