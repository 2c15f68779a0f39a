//go:build linux

package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

const (
	// imageCopy takes the place of the PV's name in a trash item that a sized volume is built in. Purge
	// knows by it that the item may be mounted.
	imageCopy = ".image"
	// An entry counts for this much between two checks for room, so that those come before minFreeInodes are used.
	bytesPerEntry = minFreeBytes / minFreeInodes
)

// Source writes new contents.
type Source struct {
	Total    safefs.Usage // what the contents will take, or zero if that is unknown
	IsImage  bool         // it writes the image of a sized volume, with its filesystem if it has one
	Progress *safefs.Progress
	Write    func(Target) error
}

// Target is a directory that does not exist yet, or an image that holds only zeros.
type Target struct {
	Contents
	// ReserveTotal fails unless the disk can spare the Source's Total. Call it before data is written.
	ReserveTotal func() error
	// Wrote is for a Source that may write more than its Total. It fails once the disk is nearly full.
	Wrote func(safefs.Usage) error

	links string // a free name in Parent
	step  func()
}

// Staged is new contents that are complete and durable. They are in the trash with no record, so Purge
// removes them after Release or a crash, unless they have been given to a volume.
type Staged struct {
	item    string
	image   image.Image
	Release func()
}

// Stage builds new contents beside the volumes. The zero image stands for a directory.
func (s *Store) Stage(ctx context.Context, img image.Image, source Source) (staged Staged, err error) {
	fill, item := s.fillDirectory, newItem("")
	if img.Size > 0 {
		fill, item = s.fillImage, newItem(imageCopy)
	}
	endHold, err := s.hold(item)
	if err != nil {
		return staged, err
	}
	s.staging.Add(1)
	release := sync.OnceFunc(func() {
		endHold()
		s.staging.Add(-1)
	})
	// The room stays reserved until the contents have been synced.
	defer s.copies.Delete(source.Progress)
	source.Progress.Total.Store(&source.Total)
	err = s.withUnwatchedLayout(func(l layout) error {
		if err := fill(l, item, img, source); err != nil {
			return err
		}
		s.step()
		return errors.Join(flush(l), ctx.Err())
	})
	if err != nil {
		release()
		return staged, err
	}
	return Staged{item, img, release}, nil
}

// IsStaging reports whether the disk holds new contents that may yet be given up.
func (s *Store) IsStaging() bool { return s.staging.Load() > 0 }

// watchRoom returns a function for Target.Wrote.
func (s *Store) watchRoom() func(safefs.Usage) error {
	var unchecked int64
	return func(more safefs.Usage) error {
		if unchecked += more.Bytes + more.Inodes*bytesPerEntry; unchecked < minFreeBytes/2 {
			return nil
		}
		unchecked = 0
		return s.checkRoom(safefs.Usage{})
	}
}

func (s *Store) fillDirectory(l layout, item string, _ image.Image, source Source) error {
	// Contents that cannot fit must not fill the disk under running pods. Reflinks need no room,
	// so the check waits until data has to be written.
	reserve, links := sync.OnceValue(func() error { return s.reserveRoom(source.Progress) }), newItem("")
	return s.withHold(l, links, func() error {
		return source.Write(Target{Contents{Parent: l.trash, Name: item}, reserve, s.watchRoom(), links, s.step})
	})
}

// fillImage writes files into a new filesystem, so they may come from any fsType, and from a volume of any size.
func (s *Store) fillImage(l layout, item string, img image.Image, source Source) error {
	if source.IsImage {
		img.FSType = ""
	} else if source.Total.Bytes > img.Size {
		return ErrTooSmall
	}
	to := Target{ReserveTotal: func() error { return nil }, Wrote: func(safefs.Usage) error { return nil }, links: "links", step: s.step}
	// A sparse image reserves nothing, but its contents must not fill the disk under running pods.
	if img.Sparse {
		if err := s.checkRoomForImage(source.Total.Bytes); err != nil {
			return err
		}
		to.Wrote = s.watchRoom()
	}
	record := Record{Image: img}
	if err := s.sized(record).Create(l.trash, item, image.Access{Mode: privateMode, UID: -1, GID: -1}); err != nil {
		return err
	}
	err := s.inContents(record, l.trash, item, func(contents Contents) error {
		if to.Contents = contents; to.IsImage {
			return source.Write(to)
		} else if err := to.Parent.Rmdir(to.Name); err != nil {
			return err
		}
		err := source.Write(to)
		if errors.Is(err, unix.ENOSPC) && (!img.Sparse || s.checkRoom(safefs.Usage{}) == nil) {
			return ErrTooSmall
		}
		// Unmounting would not report a write that fails, as one to a sparse image can.
		return cmp.Or(err, to.Parent.Wrap("sync", "", unix.Syncfs(to.Parent.FD)))
	})
	if err != nil {
		return err
	}
	return s.sized(record).Detach(l.trash, item)
}

// StageUnchanged is Stage for a copy of other contents. It fails with a safefs.ChangedError if they change meanwhile.
func (s *Store) StageUnchanged(ctx context.Context, img image.Image, from Contents, progress *safefs.Progress) (staged Staged, err error) {
	err = from.Parent.ReadUnchanged(ctx, from.Name, func(total safefs.Usage) (err error) {
		staged, err = s.stageCopy(ctx, img, from, total, progress)
		return err
	})
	if err != nil && staged.Release != nil {
		staged.Release()
	}
	return staged, err
}

func (s *Store) stageCopy(ctx context.Context, img image.Image, from Contents, total safefs.Usage, progress *safefs.Progress) (Staged, error) {
	source := Source{Total: total, IsImage: from.IsImage, Progress: progress, Write: func(to Target) error { return copyTree(ctx, from, to, progress) }}
	if from.IsImage {
		if length, _, err := from.Parent.FileSize(from.Name); err != nil || length > img.Size {
			progress.Total.Store(&safefs.Usage{Bytes: length})
			return Staged{}, cmp.Or(err, ErrTooSmall)
		}
		source.Write = func(to Target) error { return from.Parent.CopyInto(ctx, from.Name, to.Parent, to.Name, progress) }
	}
	return s.Stage(ctx, img, source)
}

// copyTree tracks the hard links in a temporary folder beside the target.
func copyTree(ctx context.Context, from Contents, to Target, progress *safefs.Progress) (err error) {
	options := safefs.CopyOptions{Progress: progress, Step: to.step, BeforeData: to.ReserveTotal}
	if options.Links, err = to.Parent.Ensure(to.links, privateMode); err != nil {
		return err
	}
	defer options.Links.Close()
	to.step()
	if err := from.Parent.CopyTree(ctx, from.Name, to.Parent, to.Name, options); err != nil {
		return err
	}
	return to.Parent.RemoveTree(ctx, to.links, to.step)
}

// KeepForClaim turns staged contents into a trash item that only its ID can restore, and returns that ID.
func (s *Store) KeepForClaim(staged Staged, claim Claim) (id string, err error) {
	record := newRecord(newID("import"), claim.Namespace+"/"+claim.Name, claim, Origin{}).withImage(staged.image)
	record.Claim.Name = ""
	item := newItem(record.Volume)
	return record.Volume, s.withLayout(func(l layout) error {
		return s.withHold(l, item, func() error {
			if err := s.writeRecord(l, l.trash, item+recordSuffix, record); err != nil {
				return err
			}
			s.step()
			return moveDurably(l.trash, staged.item, l.trash, item)
		})
	})
}

// newID returns a name for contents that have no PV of their own.
func newID(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:10]) }

func moveDurably(from safefs.Dir, name string, to safefs.Dir, newName string) error {
	if err := from.MoveDirectory(name, to, newName); err != nil {
		return err
	}
	return errors.Join(to.File.Sync(), from.File.Sync())
}
