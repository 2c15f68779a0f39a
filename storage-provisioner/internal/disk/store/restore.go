//go:build linux

package store

import (
	"errors"
	"fmt"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// Restore makes a Pending volume from a leftover of the claim's own namespace. An orphan stays at its
// path. A trash item moves to the first free one of paths. The volume is of the leftover's kind.
func (s *Store) Restore(volume string, claim Claim, paths []string, left Leftover) error {
	return s.withLeftover(volume, claim, left, func(o operation, earlier Record) error {
		record := newRecord(volume, claim, earlier.Image, Origin{Kind: Restored, Volume: left.Volume, Item: left.Item})
		if record.EarlierPVs = earlier.RestoredFrom(); left.Item == "" {
			record.NeverDelete, record.Claim.Unbound = earlier.NeverDelete, true
			return o.takeOver(earlier.Path, record)
		} else if err := o.reserveAgain(left.Item, record); err != nil {
			return err
		}
		return o.placeAndMove(record, paths)
	})
}

// Reuse makes a Pending volume from the result of LeftoverAt, and marks it NeverDelete.
func (s *Store) Reuse(volume string, claim Claim, left Leftover) error {
	return s.withLeftover(volume, claim, left, func(o operation, earlier Record) error {
		if earlier.Image.Size > 0 {
			return fmt.Errorf("%q %w", o.root.Path(earlier.Path), ErrOtherKind)
		}
		record := newRecord(volume, claim, image.Image{}, Origin{Kind: Reused, Volume: left.Volume})
		record.NeverDelete = true
		return o.takeOver(earlier.Path, record)
	})
}

// Untrash reverses Trash: the volume is Committed again under its own name, at the first free one of
// paths. Its former path may be among them. The record moves first. A crash then leaves what an
// interrupted Trash would, and Open puts the record back in the trash.
func (s *Store) Untrash(left Leftover, paths []string) error {
	return s.withLeftover(left.Volume, left.Claim, left, func(o operation, record Record) error {
		defer o.lockIO()()
		path, err := o.firstFreePath(record, paths)
		if err == nil && path != record.Path {
			record.Path = path
			err = o.writeRecord(o.trash, left.Item, record)
		}
		if o.step(); err == nil {
			err = o.trash.Rename(left.Item+recordSuffix, o.volumes, record.Volume+recordSuffix)
		}
		if err != nil {
			return err
		}
		o.setRecord(record.Volume, Committed, record, nil)
		o.step()
		if err = o.volumes.File.Sync(); err == nil {
			err = o.moveFromTrash(left.Item, path)
		}
		if err != nil && o.trash.Has(left.Item) {
			return errors.Join(err, o.finishMoveToTrash(record.Volume, path, left.Item))
		}
		return err
	})
}

// withLeftover calls act with a leftover's current record, if that is of the claim's namespace and its data is there.
func (s *Store) withLeftover(
	volume string, claim Claim, left Leftover, act func(o operation, earlier Record) error,
) error {
	return s.withNewVolume(volume, func(o operation) error {
		return o.useItem(o.takers, left.Item, func() error {
			earlier, err := o.recordOf(left)
			switch {
			case err != nil:
			case earlier.Claim.Namespace != claim.Namespace:
				err = fmt.Errorf("%q %w", o.root.Path(earlier.Path), ErrOtherNamespace)
			case left.Item != "":
				err = checkUsable(o.trash, left.Item)
			default:
				err = checkUsable(o.root, earlier.Path)
			}
			if err != nil {
				return err
			}
			return act(o, earlier)
		})
	})
}

// takeOver gives an existing directory to a new record. Only the Committed record of its Origin may cover the path.
func (o operation) takeOver(path string, record Record) error {
	o.ioMu.Lock()
	earlier := record.Origin.Volume
	if o.Phase(earlier) != Committed {
		earlier = ""
	}
	if o.CoveredByOther(earlier, path) {
		o.ioMu.Unlock()
		return o.root.Wrap("take", path, ErrOverlap)
	}
	record.Path = path
	o.setRecord(record.Volume, Pending, record, nil)
	o.ioMu.Unlock()
	return o.saveAndMove(record)
}

func checkUsable(folder safefs.Dir, path string) error {
	err := folder.CheckDirectory(path)
	if safefs.IsNoDirectory(err) {
		return fmt.Errorf("%q %w", folder.Path(path), ErrUnusable)
	}
	return err
}
