//go:build linux

package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

var (
	// ErrNoFreePath means that every path offered to Create is taken.
	ErrNoFreePath = errors.New("every path for it is taken")
	// ErrOwner means that a directory cannot be given the owner that was asked for.
	ErrOwner = errors.New("its owner cannot be set")
)

// Access is the mode and owner of a new volume. An ID of -1 is left as the agent's own.
type Access struct {
	Mode     uint32
	UID, GID int
}

// Create makes an empty directory for the PV named volume at the first free one of paths, and
// returns that path once the directory and its record are durable. The volume is pending until
// Commit or Undo. Called again for the same volume, Create finishes the earlier attempt.
func (s *Store) Create(volume string, claim Claim, paths []string, access Access) (string, error) {
	if !validPath(volume) || strings.Contains(volume, "/") {
		return "", fmt.Errorf("%q cannot name a volume", volume)
	}
	l, err := s.enter()
	if err != nil {
		return "", err
	}
	defer l.close()
	if e, ok := s.entry(volume); ok {
		if path, err := s.resume(l, volume, e, access); path != "" || err != nil {
			return path, err
		}
	}
	if err := checkRoom(l.root); err != nil {
		return "", err
	}
	path, err := s.reserve(l, volume, claim.Namespace, paths)
	if err != nil {
		return "", err
	}
	record := Record{Version: formatVersion, Kind: kindDirectory, Volume: volume, Path: path, Created: time.Now().UTC(), Claim: claim}
	if err := s.build(l, record, access); errors.Is(err, fs.ErrExist) {
		// The path has appeared since it was reserved, so it is somebody else's.
		return "", errors.Join(err, s.forget(l, volume))
	} else if err != nil {
		return "", errors.Join(err, s.undo(l, volume, path))
	}
	return path, nil
}

// resume returns the path of an earlier attempt that can be used, or clears the way for a new one.
func (s *Store) resume(l layout, volume string, e entry, access Access) (string, error) {
	record, err := s.record(l, volume)
	if errors.Is(err, ErrNoRecord) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	err = l.root.inParent(record.Path, func(parent dir, name string) error {
		empty, err := parent.isEmpty(name)
		if err != nil || !e.pending {
			return err
		}
		if !empty {
			// No PV ever led here, so these files are not the claim's.
			return fs.ErrExist
		}
		return s.finish(parent, name, access)
	})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist) || errors.Is(err, errNotDirectory) {
		// An empty folder that was made on the way would pass for somebody's data.
		s.mu.Lock()
		s.pruneParents(l, record.Path)
		s.mu.Unlock()
		return "", s.forget(l, volume)
	}
	if err != nil {
		return "", err
	}
	return record.Path, nil
}

func (s *Store) reserve(l layout, volume, namespace string, paths []string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, path := range paths {
		if !inNamespace(path, namespace) {
			return "", fmt.Errorf("the path %q is not inside the folder of namespace %q", path, namespace)
		}
		// This comes first, so that no path is looked up inside a volume.
		if s.index.overlaps(path) > 0 {
			continue
		}
		exists, err := l.root.exists(s.outermostNew(path))
		if err != nil {
			return "", err
		}
		if !exists {
			s.index.put(volume, entry{path: path, pending: true})
			return path, nil
		}
	}
	return "", ErrNoFreePath
}

// outermostNew returns the part of path that must not exist yet. A folder on the way that holds
// none of our volumes may be somebody's data. The caller holds s.mu.
func (s *Store) outermostNew(path string) string {
	for parent := range parents(path) {
		if strings.Contains(parent, "/") && s.index.below[parent] == 0 {
			path = parent
		}
	}
	return path
}

// build writes the record first, so that no directory of ours is ever without one.
func (s *Store) build(l layout, record Record, access Access) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	if err := l.pending.writeFile(record.Volume+recordSuffix, append(data, '\n')); err != nil {
		return err
	}
	s.step()
	parent, name, err := l.root.descend(record.Path, func(d dir, name string) (dir, error) { return d.ensure(name, parentMode) })
	if err != nil {
		return err
	}
	defer parent.close()
	s.step()
	if err := parent.mkdir(name, privateMode); err != nil {
		return err
	}
	return s.finish(parent, name, access)
}

func (s *Store) finish(parent dir, name string, access Access) error {
	s.step()
	volume, err := parent.open(name)
	if err != nil {
		return err
	}
	defer volume.close()
	if access.Mode&unix.S_ISGID != 0 {
		// Without CAP_FSETID, chmod drops this bit from a directory of another group.
		_ = unix.Fchown(volume.fd, -1, unix.Getegid())
	}
	if err := unix.Fchmod(volume.fd, access.Mode); err != nil {
		return parent.wrap("chmod", name, err)
	}
	s.step()
	if access.UID != -1 || access.GID != -1 {
		if err := unix.Fchown(volume.fd, access.UID, access.GID); err != nil {
			return parent.wrap("chown", name, fmt.Errorf("%w: %w", ErrOwner, err))
		}
	}
	s.step()
	return parent.sync()
}

// Commit notes that a pending volume's PV exists. From then on only that PV can remove it.
// The change is not synced: if it is lost, the next start sees the PV and commits again.
func (s *Store) Commit(volume string) error {
	return s.ifPending(volume, func(l layout, path string) error { return s.commit(l, volume, path) })
}

// Undo takes back a pending volume that will get no PV. If anything has been written to it,
// it is kept instead, as an orphan.
func (s *Store) Undo(volume string) error {
	return s.ifPending(volume, func(l layout, path string) error { return s.undo(l, volume, path) })
}

// LetGo drops the record of a pending volume and leaves the directory to whoever else uses it.
func (s *Store) LetGo(volume string) error {
	return s.ifPending(volume, func(l layout, _ string) error { return s.forget(l, volume) })
}

func (s *Store) ifPending(volume string, act func(l layout, path string) error) error {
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
	return act(l, record.Path)
}

func (s *Store) commit(l layout, volume, path string) error {
	if err := l.pending.rename(volume+recordSuffix, l.volumes, volume+recordSuffix); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.index.put(volume, entry{path: path})
	return nil
}

func (s *Store) undo(l layout, volume, path string) error {
	err := l.root.inParent(path, dir.rmdir)
	if errors.Is(err, unix.ENOTEMPTY) {
		return s.commit(l, volume, path)
	}
	if err != nil {
		// On a read-only disk, rmdir fails even when there is nothing to remove.
		if exists, _ := l.root.exists(path); exists {
			return err
		}
	}
	s.step()
	s.mu.Lock()
	s.pruneParents(l, path)
	s.mu.Unlock()
	s.step()
	return s.forget(l, volume)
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
