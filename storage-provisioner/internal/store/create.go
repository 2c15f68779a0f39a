//go:build linux

package store

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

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
	if err := checkName(volume); err != nil {
		return "", err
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
	if err := s.checkRoom(l.root, Usage{}); err != nil {
		return "", err
	}
	path, err := s.reserve(l, volume, claim.Namespace, paths)
	if err != nil {
		return "", err
	}
	record := newRecord(volume, path, claim, Origin{})
	if err := s.build(l, record, access); errors.Is(err, fs.ErrExist) {
		// The path has appeared since it was reserved, so it is somebody else's.
		return "", errors.Join(err, s.forget(l, volume))
	} else if err != nil {
		return "", errors.Join(err, s.undo(l, record))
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
	if record.Origin.Kind != "" {
		if whole, err := s.finishArrival(l, record); err != nil {
			return "", err
		} else if whole {
			return record.Path, s.offer(l, record)
		}
		return "", s.abandon(l, record)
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
		return "", s.abandon(l, record)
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
	if err := writeRecord(l.pending, record.Volume+recordSuffix, record); err != nil {
		return err
	}
	s.step()
	parent, name, err := l.root.descend(record.Path, ensureParent)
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
