//go:build linux

package store

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
)

// Discard leaves a leftover's data in the trash without a record, for the next Purge to remove. It
// returns ErrGone if a restore came first. For a NeverDelete volume it returns ErrNeverDelete, unless
// the directory has been removed by hand; then it drops the record.
func (s *Store) Discard(left Leftover) error {
	switch {
	case left.Item != "":
		return s.withLayout(func(l layout) error { return s.discardItem(l, left.Item) })
	case left.Unrecorded:
		return s.withLayout(func(l layout) error { return s.trash(l, newRecord("", left.Path, left.Claim, Origin{}), newItem("")) })
	}
	return missingIsGone(s.withRecord(left.Volume, func(l layout, record Record) error {
		item := newItem(left.Volume)
		err := s.checkAndTrash(l, record, left.Path, item)
		if errors.Is(err, ErrNeverDelete) && errors.Is(l.root.CheckDirectory(left.Path), fs.ErrNotExist) {
			return s.dropRecordAndParents(l, record)
		} else if err != nil {
			return err
		}
		s.step()
		return s.discardItem(l, item)
	}))
}

// discardItem removes a trash item's record. That happens before Purge touches the data, so an item
// with a record is always whole.
func (s *Store) discardItem(l layout, item string) error {
	defer s.step()
	s.ioMu.Lock()
	defer s.ioMu.Unlock()
	if err := s.index.checkFree(item); err != nil {
		return err
	}
	_, err := readItem(l, item)
	if err == nil {
		err = l.trash.Unlink(item + recordSuffix)
	}
	return errors.Join(missingIsGone(err), s.refreshItem(l, item))
}

// Purge removes the trash items that are known to lack their record or their data. It can be
// interrupted and called again. An item that cannot be removed does not stop the others.
func (s *Store) Purge(ctx context.Context) error {
	return s.withUnwatchedLayout(func(l layout) error {
		defer ensureReserve(l.meta)
		items := query(s, func(x *index) map[string]parts {
			items := maps.Clone(x.incomplete)
			maps.DeleteFunc(items, func(item string, found parts) bool { return x.held[item] > 0 || x.awaitsRecord(item, found) })
			return items
		})
		if len(items) == 0 {
			return nil
		}
		// Without this sync, a power loss could bring a record back beside half of its data.
		if err := l.trash.File.Sync(); err != nil {
			return err
		}
		var errs []error
		for _, item := range slices.Sorted(maps.Keys(items)) {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if err := s.withHold(l, item, func() error { return s.purgeItem(ctx, l, item, items[item]) }); !errors.Is(err, ErrGone) {
				errs = append(errs, err)
			}
		}
		return errors.Join(errs...)
	})
}

// awaitsRecord reports whether an item is the data of a volume whose record has yet to move to the trash.
func (x *index) awaitsRecord(item string, found parts) bool {
	_, volume, _ := parseItem(item)
	return found.data && x.entries[volume].phase != NoRecord
}

// purgeItem removes a held item, unless the disk shows that the item is no longer as expected.
func (s *Store) purgeItem(ctx context.Context, l layout, item string, expected parts) error {
	s.ioMu.Lock()
	err := s.refreshItem(l, item)
	keep := err != nil || s.index.incomplete[item] != expected || s.index.awaitsRecord(item, expected)
	s.ioMu.Unlock()
	if keep {
		return err
	} else if expected.data {
		// A sized volume that has lost its record reaches the trash as a directory, with its mount.
		if _, volume, _ := parseItem(item); volume == imageCopy || s.sized(Record{}).IsMounted(l.trash, item) {
			if err := s.sized(Record{}).Detach(l.trash, item); err != nil {
				return err
			}
		}
		return l.trash.RemoveTree(ctx, item, s.step)
	}
	// A record that cannot be read is left untouched.
	if _, unreadable := readItem(l, item); unreadable == nil {
		err = l.trash.Unlink(item + recordSuffix)
	}
	return err
}
