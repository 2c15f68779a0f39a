//go:build linux

package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
)

// Progress is how far a copy has got. It may be read while the copy runs.
type Progress struct {
	Total          atomic.Pointer[Usage] // nil until the source has been measured
	Bytes, Entries atomic.Int64
}

// BeginClone reserves the first free one of paths for a copy of the PV named source. From then until
// the copy is whole or undone, also across a restart, IsCopying reports true of the source.
func (s *Store) BeginClone(volume string, claim Claim, paths []string, source string) error {
	l, err := s.enterForNew(volume)
	if err != nil {
		return err
	}
	defer l.close()
	if err := s.checkRoom(l.root, Usage{}); err != nil {
		return err
	}
	path, err := s.reserve(l, volume, claim.Namespace, paths)
	if err != nil {
		return err
	}
	if err := s.savePending(l, newRecord(volume, path, claim, Origin{Kind: Cloned, Volume: source})); err != nil {
		return errors.Join(err, s.forget(l, volume))
	}
	return nil
}

// IsCopying reports whether a clone in this root is yet to be filled from the PV named source.
func (s *Store) IsCopying(source string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.index.held[source] > 0
}

// Copy fills a clone that was begun, from a path in this root or another. The copy is made in the
// trash with no record, so whatever stops it, Purge clears it away. It is moved out once it is durable.
func (s *Store) Copy(ctx context.Context, volume string, from *Store, path string, progress *Progress) error {
	l, err := s.enter()
	if err != nil {
		return err
	}
	defer l.close()
	record, err := s.record(l, volume)
	if err != nil {
		return err
	} else if !record.copying() {
		return fmt.Errorf("volume %s is not waiting for a copy", volume)
	}
	total, err := from.Measure(path, ctx.Err)
	if errors.Is(err, errMount) {
		return fmt.Errorf("%q %w: it %w", from.path+"/"+path, ErrUncopyable, errMount)
	} else if err != nil {
		return err
	}
	progress.Total.Store(&total)
	// A copy that cannot fit must not fill the disk under the pods that use it. Reflinks take no room.
	releaseRoom := func() {}
	defer func() { releaseRoom() }()
	c := newCopier(ctx, progress, s.step, sync.OnceValue(func() (err error) {
		releaseRoom, err = s.promise(l.root, progress)
		return err
	}))
	record.Origin.Item = newItem("")
	release, err := s.hold(record.Origin.Item)
	if err != nil {
		return err
	}
	defer release()
	if err := s.stage(l, c, from, path, record.Origin.Item); err != nil {
		return err
	}
	s.step()
	if err := errors.Join(s.Flush(), ctx.Err()); err != nil {
		return err
	}
	return s.arrive(l, record)
}

// stage copies a tree to an item of the trash, with the help of a second item for hard links.
func (s *Store) stage(l layout, c *copier, from *Store, path, item string) error {
	source, err := from.enter()
	if err != nil {
		return err
	}
	defer source.close()
	links := newItem("")
	release, err := s.hold(links)
	if err != nil {
		return err
	}
	defer release()
	if err := l.trash.mkdir(links, privateMode); err != nil {
		return err
	}
	if c.links, err = l.trash.open(links); err != nil {
		return err
	}
	defer c.links.close()
	s.step()
	if err := source.root.inParent(path, func(parent dir, name string) error { return c.copyTree(parent, name, l.trash, item) }); err != nil {
		return err
	}
	return s.removeItem(c.ctx, l, links)
}
