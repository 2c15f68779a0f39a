//go:build linux

package store

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// Discard leaves a leftover's data in the trash without a record, for the next Purge to remove. It
// returns ErrGone if a restore came first. For a NeverDelete volume it returns ErrNeverDelete, unless
// the directory has been removed by hand; then it drops the record.
func (s *Store) Discard(left Leftover) error {
	switch {
	case left.Item != "":
		return s.run(func(o operation) error { return o.discardItem(left.Item) })
	case left.Unrecorded:
		return s.run(func(o operation) error { return o.moveToTrash(Record{Path: left.Path}, newItem("")) })
	}
	return missingIsGone(s.withRecord(left.Volume, func(o operation, record Record) error {
		item := newItem(left.Volume)
		err := o.checkAndTrash(record, left.Path, item)
		if errors.Is(err, ErrNeverDelete) && errors.Is(o.root.CheckDirectory(left.Path), fs.ErrNotExist) {
			return o.dropRecordAndParents(record)
		} else if err != nil {
			return err
		}
		o.step()
		return o.discardItem(item)
	}))
}

// discardItem removes a trash item's record. That happens before Purge touches the data, so an item
// with a record is always whole.
func (o operation) discardItem(item string) error {
	defer o.step()
	defer o.lockIO()()
	if err := o.checkUnused(item); err != nil {
		return err
	}
	_, err := o.readItem(item)
	if err == nil {
		err = o.trash.Unlink(item + recordSuffix)
	}
	return errors.Join(missingIsGone(err), o.refreshItem(item))
}

// Purge removes the trash items that are known to lack their record or their data. It can be
// interrupted and called again. An item that cannot be removed does not stop the others.
func (s *Store) Purge(ctx context.Context) error {
	return s.run(func(o operation) (err error) {
		o.StopTiming()
		defer ensureReserve(o.meta)
		items := o.purgeable()
		if len(items) == 0 {
			return nil
		}
		// Without this sync, a power loss could bring a record back beside half of its data.
		if err := o.trash.File.Sync(); err != nil {
			return err
		}
		for _, item := range slices.Sorted(maps.Keys(items)) {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			purge := func() error { return o.purgeItem(ctx, item, items[item]) }
			err = errors.Join(err, safefs.Ignore(o.useItem(o.takers, item, purge), ErrGone))
		}
		return err
	})
}

func (x *index) purgeable() map[string]parts {
	defer x.lockToRead()()
	items := maps.Clone(x.incomplete)
	maps.DeleteFunc(items, func(item string, _ parts) bool { return x.takers[item] > 0 || x.awaitsRecord(item) })
	return items
}

// purgeItem removes an item, unless the disk shows that the item is no longer as expected.
func (o operation) purgeItem(ctx context.Context, item string, expected parts) error {
	o.ioMu.Lock()
	err := o.refreshItem(item)
	keep := err != nil || o.incomplete[item] != expected || o.awaitsRecord(item)
	if o.ioMu.Unlock(); keep {
		return err
	} else if !expected.data {
		if _, err := o.readItem(item); err == nil { // a record that cannot be read is left untouched
			return o.trash.Unlink(item + recordSuffix)
		}
		return nil
	}
	// A sized volume that has lost its record reaches the trash as a directory, with its mount.
	if _, volume, _ := parseItem(item); volume == imageCopy ||
		o.inVolume(o.trash, item, Record{}, image.Volume.CheckMounted) == nil {
		if err := o.inVolume(o.trash, item, Record{}, image.Volume.Detach); err != nil {
			return err
		}
	}
	return o.trash.RemoveTree(ctx, item, o.step)
}
