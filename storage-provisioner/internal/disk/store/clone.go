//go:build linux

package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// BeginClone reserves the first free one of paths for a copy of the PV named source. The volume is
// Filling, and IsCloneSource is true of source, until Copy succeeds or the volume is rolled back.
// Either both volumes are raw block volumes, or neither is.
func (s *Store) BeginClone(volume string, claim Claim, paths []string, source string, img image.Image) error {
	record := newRecord(volume, "", claim, Origin{Kind: Cloned, Volume: source}).withImage(img)
	return s.withNewPath(&record, paths, func(l layout) error { return s.saveAndMove(l, record) })
}

// Consistency says what Copy does if it cannot copy its source in one step.
type Consistency uint8

// The values of Consistency.
const (
	CheckInUse  Consistency = iota // fail if the source changes, or if its filesystem could hide a change
	CheckUnused                    // fail if the source is seen to change
	Live                           // copy the source even while it changes
)

// Copy fills a Filling clone from a path in this root or another. The copy is staged, and moves to the
// volume's path once it is durable.
func (s *Store) Copy(ctx context.Context, volume string, from *Store, path string, consistency Consistency, progress *safefs.Progress) error {
	return s.fillClone(volume, from, path, func(l layout, img image.Image, source Contents) (Staged, error) {
		if original := from.sizedAt(path); from == s && img.Size > 0 && original.Image.Size == img.Size && original.Image.FSType == img.FSType {
			if staged, err := s.stageReflink(ctx, l, img, original, progress); !errors.Is(err, image.ErrNoReflink) {
				return staged, err
			}
		}
		switch {
		case consistency == Live:
			return s.stageLive(ctx, img, source, progress)
		case consistency == CheckInUse && !source.Parent.ShowsEveryChange():
			return Staged{}, ErrChangesHidden
		}
		return s.StageUnchanged(ctx, img, source, progress)
	})
}

func (s *Store) fillClone(volume string, from *Store, path string, stage func(layout, image.Image, Contents) (Staged, error)) error {
	return s.withUnwatchedLayout(func(l layout) error {
		record, err := s.reload(l, volume)
		if err != nil {
			return err
		} else if !record.isFilling() {
			return fmt.Errorf("volume %s is not waiting for a copy", volume)
		}
		return from.Read(path, func(source Contents) error {
			staged, err := stage(l, record.Image, source)
			if err != nil {
				return err
			}
			defer staged.Release()
			record.Origin.Item = staged.item
			return s.saveAndMove(l, record)
		})
	})
}

// stageLive copies contents that may change meanwhile.
func (s *Store) stageLive(ctx context.Context, img image.Image, from Contents, progress *safefs.Progress) (_ Staged, err error) {
	var total safefs.Usage
	if from.IsImage {
		_, total.Bytes, err = from.Parent.FileSize(from.Name)
	} else if total, err = from.Parent.Measure(from.Name, ctx.Err); errors.Is(err, safefs.ErrMount) {
		err = fmt.Errorf("%q %w: it %w", from.Parent.Path(from.Name), safefs.ErrUncopyable, safefs.ErrMount)
	}
	if err != nil {
		return Staged{}, err
	}
	return s.stageCopy(ctx, img, from, total, progress)
}

// stageReflink copies a sized volume as it is at one instant. Unless the copy is sparse, it then gets blocks of its own.
func (s *Store) stageReflink(ctx context.Context, l layout, img image.Image, original Record, progress *safefs.Progress) (staged Staged, err error) {
	shared := newItem("")
	err = s.withHold(l, shared, func() error {
		defer func() { _ = l.trash.Unlink(shared) }() // if this fails, Purge removes the file
		err := l.root.InParent(original.Path, func(parent safefs.Dir, name string) error {
			return s.sized(original).Reflink(parent, name, l.trash, shared)
		})
		if err != nil {
			return err
		}
		s.step()
		if img.Sparse {
			staged, err = s.Stage(ctx, img, Source{IsImage: true, Progress: progress, Write: func(to Target) error { return l.trash.Rename(shared, to.Parent, to.Name) }})
		} else {
			staged, err = s.stageCopy(ctx, img, Contents{l.trash, shared, true}, safefs.Usage{Bytes: img.Size}, progress)
		}
		return err
	})
	return staged, err
}
