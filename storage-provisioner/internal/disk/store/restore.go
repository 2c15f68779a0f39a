//go:build linux

package store

import (
	"fmt"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// Restore makes a Pending volume from a leftover of the claim's own namespace. An orphan stays at its
// path. A trash item moves to the first free one of paths. The volume is of the leftover's kind.
func (s *Store) Restore(volume string, claim Claim, paths []string, left Leftover) error {
	return s.withLeftover(volume, claim, left, func(l layout, earlier Record) error {
		record := newRecord(volume, "", claim, Origin{Kind: Restored, Volume: left.Volume, Item: left.Item}).withImage(earlier.Image)
		if record.EarlierPVs = earlier.RestoredFrom(); left.Item == "" {
			record.Path, record.NeverDelete, record.Claim.Unbound = earlier.Path, earlier.NeverDelete, true
			return s.takeOverPath(l, record)
		}
		if err := checkUsable(l.trash, left.Item); err != nil {
			return err
		}
		if err := s.reserveAgain(l, record, left.Item); err != nil {
			return err
		}
		if err := s.reservePath(l, &record, paths); err != nil {
			return err
		}
		return s.saveAndMove(l, record)
	})
}

// Reuse makes a Pending volume from the result of LeftoverAt, and marks it NeverDelete.
func (s *Store) Reuse(volume string, claim Claim, left Leftover) error {
	return s.withLeftover(volume, claim, left, func(l layout, earlier Record) error {
		if earlier.Image.Size > 0 {
			return fmt.Errorf("%q %w", l.root.Path(earlier.Path), ErrOtherKind)
		}
		record := newRecord(volume, earlier.Path, claim, Origin{Kind: Reused, Volume: left.Volume})
		record.NeverDelete = true
		return s.takeOverPath(l, record)
	})
}

// withLeftover calls act with a leftover's current record, if that is of the claim's namespace.
func (s *Store) withLeftover(volume string, claim Claim, left Leftover, act func(l layout, earlier Record) error) error {
	return s.withNewVolume(volume, func(l layout) error {
		return s.withHold(l, left.Item, func() error {
			earlier, err := s.recordOf(l, left)
			if err != nil {
				return err
			} else if earlier.Claim.Namespace != claim.Namespace {
				return fmt.Errorf("%q %w", l.root.Path(earlier.Path), ErrOtherNamespace)
			}
			return act(l, earlier)
		})
	})
}

// takeOverPath gives an existing directory to a new record. Only its Origin's record may cover the path.
func (s *Store) takeOverPath(l layout, record Record) error {
	if err := checkUsable(l.root, record.Path); err != nil {
		return err
	}
	s.ioMu.Lock()
	others := s.index.overlaps(record.Path)
	if earlier := s.index.entries[record.Origin.Volume]; earlier.phase == Committed && earlier.path == record.Path {
		others--
	}
	if others == 0 {
		s.setRecord(l, record.Volume, Pending, record, nil)
	}
	s.ioMu.Unlock()
	if others > 0 {
		return l.root.Wrap("take", record.Path, ErrOverlap)
	}
	return s.saveAndMove(l, record)
}

func checkUsable(folder safefs.Dir, path string) error {
	err := folder.CheckDirectory(path)
	if safefs.IsNoDirectory(err) {
		return fmt.Errorf("%q %w", folder.Path(path), ErrUnusable)
	}
	return err
}
