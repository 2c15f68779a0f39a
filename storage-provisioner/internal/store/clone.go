//go:build linux

package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/backend"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/safefs"
)

// imageCopy takes the place of the PV's name in a trash item that a sized clone is copied into. Purge
// knows by it that the item may be mounted.
const imageCopy = ".image"

// BeginClone reserves the first free one of paths for a copy of the PV named source. The volume is
// Filling, and IsCloneSource is true of source, until Copy succeeds or the volume is rolled back.
// Either both volumes are raw block volumes, or neither is.
func (s *Store) BeginClone(volume string, claim Claim, paths []string, source string, image backend.Image) error {
	record := newRecord(volume, "", claim, Origin{Kind: Cloned, Volume: source}).withImage(image)
	return s.withNewPath(&record, paths, func(l layout) error { return s.saveAndMove(l, record) })
}

// Copy fills a Filling clone from a path in this root or another. The copy is made in the trash with
// no record, so Purge removes it if it is interrupted. It moves to the volume's path once it is durable.
func (s *Store) Copy(ctx context.Context, volume string, from *Store, path string, progress *safefs.Progress) error {
	return s.withUnwatchedLayout(func(l layout) error {
		record, err := s.reload(l, volume)
		switch {
		case err != nil:
			return err
		case !record.isFilling():
			return fmt.Errorf("volume %s is not waiting for a copy", volume)
		case !validPath(path):
			return invalidPath(path)
		}
		fill := s.copyToDirectory
		if record.Origin.Item = newItem(""); record.Image.Size > 0 {
			fill, record.Origin.Item = s.copyToImage, newItem(imageCopy)
		}
		// The room stays reserved until the copy has been synced.
		defer s.copies.Delete(progress)
		return s.withHold(l, record.Origin.Item, func() error {
			err := from.withContents(path, func(parent safefs.Dir, name string) error {
				return fill(ctx, l, record, copySource{parent, name, progress})
			})
			if err != nil {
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

// withContents calls act on the entry that holds the data of the volume at path.
func (s *Store) withContents(path string, act func(parent safefs.Dir, name string) error) error {
	return s.withUnwatchedLayout(func(l layout) error {
		record := s.sizedAt(path)
		if err := s.attach(l, record); err != nil {
			return err
		}
		return l.root.InParent(path, func(parent safefs.Dir, name string) error { return s.backendOf(record).InContents(parent, name, act) })
	})
}

// copySource is the entry name in parent.
type copySource struct {
	parent   safefs.Dir
	name     string
	progress *safefs.Progress
}

// measure also sets the total of the progress.
func (c copySource) measure(ctx context.Context) (safefs.Usage, error) {
	total, err := c.parent.Measure(c.name, ctx.Err)
	if errors.Is(err, safefs.ErrMount) {
		return total, fmt.Errorf("%q %w: it %w", c.parent.Path(c.name), safefs.ErrUncopyable, safefs.ErrMount)
	}
	c.progress.Total.Store(&total)
	return total, err
}

// copyTree tracks the hard links in a temporary folder beside the target.
func (s *Store) copyTree(ctx context.Context, source copySource, to safefs.Dir, name, links string, beforeData func() error) (err error) {
	options := safefs.CopyOptions{Progress: source.progress, Step: s.step, BeforeData: beforeData}
	if options.Links, err = to.Ensure(links, privateMode); err != nil {
		return err
	}
	defer options.Links.Close()
	s.step()
	if err := source.parent.CopyTree(ctx, source.name, to, name, options); err != nil {
		return err
	}
	return to.RemoveTree(ctx, links, s.step)
}

func (s *Store) copyToDirectory(ctx context.Context, l layout, record Record, source copySource) error {
	if _, err := source.measure(ctx); err != nil {
		return err
	}
	// A copy that cannot fit must not fill the disk under running pods. Reflinks need no room,
	// so the check waits until data has to be written.
	reserve, links := sync.OnceValue(func() error { return s.reserveRoom(source.progress) }), newItem("")
	return s.withHold(l, links, func() error { return s.copyTree(ctx, source, l.trash, record.Origin.Item, links, reserve) })
}

// copyToImage copies file by file into a new filesystem, so the clone may have any fsType, and any size that holds the data.
func (s *Store) copyToImage(ctx context.Context, l layout, record Record, source copySource) (err error) {
	var total safefs.Usage
	var written int64
	isBlock := record.Kind == backend.KindBlock
	if isBlock {
		total.Bytes, written, err = source.parent.FileSize(source.name)
		source.progress.Total.Store(&total)
	} else {
		total, err = source.measure(ctx)
		written = total.Bytes
	}
	if err != nil || total.Bytes > record.Image.Size {
		return cmp.Or(err, ErrTooSmall)
	}
	// A sparse image reserves nothing, but its copy must not fill the disk under running pods.
	if record.Image.Sparse {
		if err := s.checkRoomForImage(written); err != nil {
			return err
		}
	}
	target := s.sized(record)
	if err := target.Create(l.trash, record.Origin.Item, backend.Access{Mode: privateMode, UID: -1, GID: -1}); err != nil {
		return err
	}
	err = target.InContents(l.trash, record.Origin.Item, func(to safefs.Dir, name string) error {
		if isBlock {
			return source.parent.CopyInto(ctx, source.name, to, name, source.progress)
		} else if err := to.Rmdir(name); err != nil {
			return err
		}
		err := s.copyTree(ctx, source, to, name, "links", func() error { return nil })
		if errors.Is(err, unix.ENOSPC) && s.checkRoom(safefs.Usage{}) == nil {
			return ErrTooSmall
		}
		// Unmounting would not report a write that fails, as one to a sparse image can.
		return cmp.Or(err, to.Wrap("sync", "", unix.Syncfs(to.FD)))
	})
	if err != nil {
		return err
	}
	return target.Detach(l.trash, record.Origin.Item)
}
