//go:build linux

package store

import (
	"errors"
	"fmt"
	"io/fs"
)

var (
	// ErrUnusable means that a leftover's directory is missing, or has been replaced by a link or a file.
	ErrUnusable = errors.New("is missing or is not a directory")
	// ErrOtherNamespace means that a leftover is not the asking claim's to have.
	ErrOtherNamespace = errors.New("holds another namespace's data")
)

// Restore makes a pending volume of a leftover from the claim's own namespace. An orphan stays where
// it is. An item of the trash moves to the first free one of paths.
func (s *Store) Restore(volume string, claim Claim, paths []string, left Leftover) error {
	return s.inherit(volume, claim, left, func(l layout, earlier Record) error {
		if left.Item == "" {
			record := newRecord(volume, earlier.Path, claim, Origin{Kind: Restored, Volume: left.Volume})
			record.Adopted = earlier.Adopted
			return s.takeOver(l, record)
		}
		if err := checkUsable(l.trash, left.Item); err != nil {
			return err
		}
		path, err := s.reserve(l, volume, claim.Namespace, paths)
		if err != nil {
			return err
		}
		return s.arrive(l, newRecord(volume, path, claim, Origin{Kind: Restored, Volume: left.Volume, Item: left.Item}))
	})
}

// At returns what Adopt would take at a path, or fs.ErrNotExist if there is neither record nor file.
// The caller must make sure that no PV has it.
func (s *Store) At(path, namespace string) (Leftover, error) {
	if !inNamespace(path, namespace) {
		return Leftover{}, invalidPath(path)
	}
	l, err := s.enter()
	if err != nil {
		return Leftover{}, err
	}
	defer l.close()
	if err := lookAt(l.root, path); errors.Is(err, fs.ErrNotExist) {
		return Leftover{}, err
	}
	if recorded := s.volumes(func(e entry) bool { return e.path == path }); len(recorded) > 0 {
		record, err := s.peek(l, recorded[0])
		return Leftover{Record: record}, err
	}
	return Leftover{Record: Record{Path: path, Claim: Claim{Namespace: namespace}}, Unrecorded: true}, nil
}

// Adopt makes a pending volume of a directory, which from then on is never removed.
func (s *Store) Adopt(volume string, claim Claim, left Leftover) error {
	return s.inherit(volume, claim, left, func(l layout, earlier Record) error {
		record := newRecord(volume, earlier.Path, claim, Origin{Kind: Reused, Volume: left.Volume})
		record.Adopted = true
		return s.takeOver(l, record)
	})
}

// inherit calls act with a leftover's record, if that is still there and is of the claim's namespace.
func (s *Store) inherit(volume string, claim Claim, left Leftover, act func(l layout, earlier Record) error) error {
	l, err := s.enterForNew(volume)
	if err != nil {
		return err
	}
	defer l.close()
	if left.Item != "" {
		release, err := s.hold(left.Item)
		if err != nil {
			return err
		}
		defer release()
	}
	earlier, err := s.recordOf(l, left)
	if err != nil {
		return err
	}
	if earlier.Claim.Namespace != claim.Namespace {
		return fmt.Errorf("%q %w", l.root.path(earlier.Path), ErrOtherNamespace)
	}
	return act(l, earlier)
}

func (s *Store) enterForNew(volume string) (layout, error) {
	if s.Has(volume) {
		return layout{}, fmt.Errorf("volume %s has a record already", volume)
	}
	if err := checkName(volume); err != nil {
		return layout{}, err
	}
	return s.enter()
}

func (s *Store) takeOver(l layout, record Record) error {
	if err := checkUsable(l.root, record.Path); err != nil {
		return err
	}
	s.mu.Lock()
	others := s.index.overlaps(record.Path)
	if earlier, ok := s.index.entries[record.Origin.Volume]; ok && !earlier.pending && earlier.path == record.Path {
		others--
	}
	if others == 0 {
		s.index.put(record.Volume, entryOf(record, true))
	}
	s.mu.Unlock()
	if others > 0 {
		return l.root.wrap("take", record.Path, ErrShared)
	}
	return s.arrive(l, record)
}

func checkUsable(folder dir, path string) error {
	err := lookAt(folder, path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNotDirectory) {
		return fmt.Errorf("%q %w", folder.path(path), ErrUnusable)
	}
	return err
}
