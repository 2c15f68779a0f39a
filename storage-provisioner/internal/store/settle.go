//go:build linux

package store

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Commit notes that a pending volume's PV exists. From then on only that PV can remove it.
// The change is not synced: if it is lost, the next start sees the PV and commits again.
func (s *Store) Commit(volume string) error {
	return s.ifPending(volume, s.commit)
}

// Undo takes back a pending volume that will get no PV. Data that came by way of the trash and was
// never offered goes back there. Any other is kept, as an orphan.
func (s *Store) Undo(volume string) error {
	return s.ifPending(volume, s.undo)
}

// LetGo drops the record of a pending volume and leaves the directory to whoever else uses it.
func (s *Store) LetGo(volume string) error {
	return s.ifPending(volume, func(l layout, _ Record) error { return s.forget(l, volume) })
}

func (s *Store) ifPending(volume string, act func(layout, Record) error) error {
	if _, pending := s.PendingPath(volume); !pending {
		return nil
	}
	l, err := s.enter()
	if err != nil {
		return err
	}
	defer l.close()
	record, err := s.record(l, volume)
	if errors.Is(err, ErrNoRecord) {
		return nil
	} else if err != nil {
		return err
	}
	return act(l, record)
}

func (s *Store) commit(l layout, record Record) error {
	file := record.Volume + recordSuffix
	if err := l.pending.rename(file, l.volumes, file); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.index.put(record.Volume, entryOf(record, false))
	return nil
}

func (s *Store) undo(l layout, record Record) error {
	switch arrived, err := hasArrived(l, record); {
	case err != nil:
		return err
	case !arrived:
		return s.abandon(l, record)
	case record.Origin.Item != "" && !record.Origin.Offered:
		return s.trash(l, record.Volume, record.Path, newItem(record.Volume))
	case record.Origin.Kind == Restored, record.Origin.Kind == Reused:
		return s.commit(l, record)
	}
	err := l.root.inParent(record.Path, dir.rmdir)
	if errors.Is(err, unix.ENOTEMPTY) {
		return s.commit(l, record)
	}
	if err != nil {
		// On a read-only disk, rmdir fails even when there is nothing to remove.
		if exists, _ := l.root.exists(record.Path); exists {
			return err
		}
	}
	s.step()
	return s.abandon(l, record)
}

// abandon drops a record that has no directory. An empty folder that was made on the way would
// pass for somebody's data, so that goes too.
func (s *Store) abandon(l layout, record Record) error {
	s.mu.Lock()
	s.pruneParents(l, record.Path)
	s.mu.Unlock()
	s.step()
	return s.forget(l, record.Volume)
}

func (s *Store) forget(l layout, volume string) error {
	e, _ := s.entry(volume)
	folder, file := l.folderOf(e), volume+recordSuffix
	exists, err := folder.exists(file)
	if exists {
		err = folder.unlink(file)
	}
	if err != nil {
		return err
	}
	s.summaries.Delete(volume)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.index.remove(volume)
	return nil
}

// pruneParents removes the folders above path that are empty and that no other volume needs. It
// comes before path's own record goes, so that a kill leaves no stray folder. The caller holds s.mu.
func (s *Store) pruneParents(l layout, path string) {
	for parent := range parents(path) {
		if s.index.overlaps(parent) > s.index.at[path] || l.root.inParent(parent, dir.rmdir) != nil {
			return
		}
	}
}
