//go:build linux

package store

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/safefs"
)

// BeginClone reserves the first free one of paths for a copy of the PV named source. The volume is
// Filling, and IsCloneSource is true of source, until Copy succeeds or the volume is rolled back.
func (s *Store) BeginClone(volume string, claim Claim, paths []string, source string) error {
	record := newRecord(volume, "", claim, Origin{Kind: Cloned, Volume: source})
	return s.withNewPath(&record, paths, func(l layout) error { return s.saveAndMove(l, record) })
}

// Copy fills a Filling clone from a path in this root or another. The copy is made in the trash with
// no record, so Purge removes it if it is interrupted. It moves to the volume's path once it is durable.
func (s *Store) Copy(ctx context.Context, volume string, from *Store, path string, progress *safefs.Progress) error {
	return s.withUnwatchedLayout(func(l layout) error {
		record, err := s.reload(l, volume)
		if err != nil {
			return err
		} else if !record.isFilling() {
			return fmt.Errorf("volume %s is not waiting for a copy", volume)
		}
		total, err := from.Measure(path, ctx.Err)
		if errors.Is(err, safefs.ErrMount) {
			return fmt.Errorf("%q %w: it %w", from.path+"/"+path, safefs.ErrUncopyable, safefs.ErrMount)
		} else if err != nil {
			return err
		}
		progress.Total.Store(&total)
		// A copy that cannot fit must not fill the disk under running pods. Reflinks need no room,
		// so the check waits until data has to be written.
		defer s.copies.Delete(progress)
		options := safefs.CopyOptions{Progress: progress, Step: s.step, BeforeData: sync.OnceValue(func() error { return s.reserveRoom(progress) })}
		record.Origin.Item = newItem("")
		return s.withHold(l, record.Origin.Item, func() error {
			if err := s.copyToTrash(ctx, l, from, path, record.Origin.Item, options); err != nil {
				return err
			}
			s.step()
			if err := errors.Join(flush(l), ctx.Err()); err != nil {
				return err
			}
			return s.saveAndMove(l, record)
		})
	})
}

// copyToTrash copies a tree to a trash item. A second, temporary item tracks the hard links.
func (s *Store) copyToTrash(ctx context.Context, l layout, from *Store, path, item string, options safefs.CopyOptions) error {
	links := newItem("")
	return s.withHold(l, links, func() (err error) {
		if options.Links, err = l.trash.Ensure(links, privateMode); err != nil {
			return err
		}
		defer options.Links.Close()
		s.step()
		copyTree := func(parent safefs.Dir, name string) error { return parent.CopyTree(ctx, name, l.trash, item, options) }
		if err := from.withUnwatchedLayout(func(source layout) error { return source.root.InParent(path, copyTree) }); err != nil {
			return err
		}
		return l.trash.RemoveTree(ctx, links, s.step)
	})
}
