//go:build linux

package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"time"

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
	// MayBeFull is for the archive of a volume, which has to fit in a volume like that one.
	MayBeFull bool
}

// Target is a directory that does not exist yet, or an image that holds only zeros.
type Target struct {
	Contents
	// ReserveTotal fails unless the disk can spare the Source's Total. Call it before data is written.
	ReserveTotal func() error
	// Wrote is for a Source that may write more than its Total. It fails once the disk is nearly full.
	Wrote func(safefs.Usage) error

	links string // a free name in Parent
}

// Staged is new contents that are complete and durable. They are in the trash with no record, so Purge
// removes them after Close or a crash, unless they have been given to a volume.
type Staged struct {
	item  string
	image image.Image
	Close func()
	At    time.Time // when the source of a copy held this data, or when the last pass of a Live copy began
}

// Stage builds new contents beside the volumes. The zero image stands for a directory.
func (s *Store) Stage(ctx context.Context, img image.Image, source Source) (Staged, error) {
	fill, item := operation.fillDirectory, newItem("")
	if img.Size > 0 {
		fill, item = operation.fillImage, newItem(imageCopy)
	}
	s.addUser(s.takers, item, +1)
	s.staging.Add(1)
	staged := Staged{item: item, image: img, Close: sync.OnceFunc(func() {
		// After a failure, the next Rescan corrects the index.
		_ = s.run(func(o operation) error { return o.refresh(item) })
		s.addUser(s.takers, item, -1)
		s.staging.Add(-1)
	})}
	// The room stays reserved until the contents have been synced.
	defer s.promised.Delete(source.Progress)
	source.Progress.Total.Store(&source.Total)
	err := s.run(func(o operation) error {
		o.StopTiming()
		if err := fill(o, item, img, source); err != nil {
			return err
		}
		o.step()
		return errors.Join(o.root.SyncFilesystem(), ctx.Err())
	})
	if err != nil {
		staged.Close()
	}
	return staged, err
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

func (o operation) fillDirectory(item string, _ image.Image, source Source) error {
	// Contents that cannot fit must not fill the disk under running pods. Reflinks need no room,
	// so the check waits until data has to be written.
	reserve, links := sync.OnceValue(func() error { return o.reserveRoom(source.Progress) }), newItem("")
	return o.useItem(o.takers, links, func() error {
		return source.Write(Target{Contents{Parent: o.trash, Name: item}, reserve, o.watchRoom(), links})
	})
}

// fillImage writes files into a new filesystem, so they may come from any fsType, and from a volume of any size.
func (o operation) fillImage(item string, img image.Image, source Source) error {
	if source.IsImage {
		img.FSType = ""
	} else if source.Total.Bytes > img.Size {
		return ErrTooSmall
	}
	to := Target{
		ReserveTotal: func() error { return nil }, Wrote: func(safefs.Usage) error { return nil }, links: "links",
	}
	// A sparse image reserves nothing, but its contents must not fill the disk under running pods.
	if img.Sparse {
		if err := o.checkRoom(o.withMargin(source.Total.Bytes)); err != nil {
			return err
		}
		to.Wrote = o.watchRoom()
	}
	record := Record{Image: img}
	if err := o.makeVolume(o.trash, item, record, image.Access{Mode: privateMode, UID: -1, GID: -1}); err != nil {
		return err
	}
	err := o.inContents(o.trash, item, record, func(contents Contents) error {
		if to.Contents = contents; to.IsImage {
			return source.Write(to)
		} else if err := to.Parent.Rmdir(to.Name); err != nil {
			return err
		}
		if source.MayBeFull {
			to.sized.LendReserve()
		}
		err := source.Write(to)
		if errors.Is(err, unix.ENOSPC) && (!img.Sparse || o.checkRoom(safefs.Usage{}) == nil) {
			return ErrTooSmall
		}
		// Unmounting would not report a write that fails, as one to a sparse image can.
		return cmp.Or(err, to.Parent.SyncFilesystem())
	})
	if err != nil {
		return err
	}
	return o.inVolume(o.trash, item, record, image.Volume.Detach)
}

// KeepForClaim turns staged contents into a trash item that only its ID can restore, and returns that ID.
func (s *Store) KeepForClaim(staged Staged, claim Claim) (id string, err error) {
	record := newRecord(newID("import"), claim, staged.image, Origin{})
	record.Path, record.Claim.Name = claim.Namespace+"/"+claim.Name, ""
	return record.Volume, s.run(func(o operation) error {
		return o.withNewItem(record, func(item string) error {
			return o.moveDurably(o.trash, staged.item, o.trash, item)
		})
	})
}

// newID returns a name for contents that have no PV of their own.
func newID(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:10]) }
