//go:build linux

package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// BeginClone reserves the first free one of paths for a copy of the PV named source. The volume is
// Filling, and IsCloneSource is true of source, until Copy succeeds or the volume is rolled back.
// Either both volumes are raw block volumes, or neither is. The clone asks for its room when it is copied.
func (s *Store) BeginClone(volume string, claim Claim, paths []string, source string, img image.Image) error {
	return s.withNewVolume(volume, func(o operation) error {
		if err := o.checkRoom(safefs.Usage{}); err != nil {
			return err
		}
		return o.placeAndMove(newRecord(volume, claim, img, Origin{Kind: Cloned, Volume: source}), paths)
	})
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
func (s *Store) Copy(
	ctx context.Context, volume string, from *Store, path string, consistency Consistency, progress *safefs.Progress,
) error {
	return s.withRecord(volume, func(o operation, record Record) error {
		if o.StopTiming(); !record.isFilling() {
			return fmt.Errorf("volume %s is not waiting for a copy", volume)
		}
		return from.Read(path, func(source Contents) error {
			staged, err := o.StageCopy(ctx, record.Image, source, consistency, progress, nil)
			if err != nil {
				return err
			}
			defer staged.Close()
			record.Origin.Item, record.Origin.At = staged.item, staged.At
			return o.saveAndMove(record)
		})
	})
}

// Referee is called after each pass of a copy, and may take any time. It says whether another pass follows, and its
// error ends the copy. check returns a safefs.ChangedError unless the copy is what the source holds at that moment.
type Referee func(check func() error) (again bool, err error)

const (
	// copyPasses is enough for a volume that is written now and then, and for XFS, which writes to an idle volume's log
	// three times, half a minute apart.
	copyPasses = 8
	// passPause grows with each pass, so that they do not all fall into one burst of writes.
	passPause = 25 * time.Millisecond
)

// untilUnchanged is the Referee of a copy that has no other.
func untilUnchanged() Referee {
	var passes time.Duration
	return func(check func() error) (bool, error) {
		err := check()
		if passes++; passes == copyPasses || !isChanged(err) {
			return false, err
		}
		time.Sleep(passes * passPause)
		return true, nil
	}
}

func isChanged(err error) bool { return errors.As(err, new(safefs.ChangedError)) }

// copyJob is one call of StageCopy.
type copyJob struct {
	*Store
	ctx         context.Context
	img         image.Image
	consistency Consistency
	progress    *safefs.Progress
	referee     Referee // may be nil
}

// StageCopy is Stage for a copy of other contents. The first pass copies everything, and each later one what has
// changed. Without a referee it fails if the source changes during each of a few passes, unless it is Live.
//
// A sized volume that is like img is copied as an image, which always fits. Its files are copied only if that fails
// before the referee is asked: the image keeps changing, or a sparse copy of it would take too much of the disk.
func (s *Store) StageCopy(
	ctx context.Context, img image.Image, from Contents, consistency Consistency, progress *safefs.Progress,
	referee Referee,
) (staged Staged, err error) {
	j, asked := copyJob{s, ctx, img, consistency, progress, nil}, false
	if referee != nil {
		j.referee = func(check func() error) (bool, error) {
			// Otherwise the next pass would wait for the data of the first to be written, while pods are stopped.
			if !asked {
				if err := s.Flush(); err != nil {
					return false, err
				}
			}
			asked = true
			return referee(func() error { return cmp.Or(from.syncImage(), check()) })
		}
	}
	if img.Size == 0 || from.sized.Size != img.Size || from.sized.FSType != img.FSType {
		return j.stageEntry(from)
	}
	staged, ofImage := j.stageImage(from)
	if ofImage == nil || from.IsImage || asked || ctx.Err() != nil {
		return staged, ofImage
	} else if isChanged(ofImage) {
		ofImage = ErrImageChanging
	}
	j.startOver()
	if staged, err = j.stageEntry(from); errors.Is(err, ErrTooSmall) {
		err = ofImage
	}
	return staged, err
}

// startOver removes a copy that has failed, because the next may need the room.
func (j copyJob) startOver() {
	_ = j.Purge(j.ctx)
	j.progress.Bytes.Store(0)
}

// stageImage makes no Live copy of a filesystem's image, because a torn image would be a damaged one.
func (j copyJob) stageImage(from Contents) (staged Staged, err error) {
	if j.referee == nil {
		if staged, err = j.stageReflink(from.sized); !errors.Is(err, image.ErrNoReflink) {
			return staged, err
		}
	}
	switch {
	case from.IsImage:
		return j.stageEntry(from)
	case j.referee != nil:
		if j.referee, err = watchingFiles(j.ctx, from, j.referee); err != nil {
			return staged, err
		}
	case j.consistency == Live: // the image is unlikely to hold still, so it is only for files that cannot be copied
		if staged, err = j.stageEntry(from); err == nil {
			return staged, nil
		}
		j.startOver()
	}
	if j.consistency == Live {
		j.consistency = CheckInUse
	}
	return j.stageEntry(Contents{from.sized.Dir, image.File, true, from.sized})
}

// watchingFiles gives a referee a check of the files in an image. A pod's write reaches the image late, and an idle
// filesystem writes to it too. So the image has to hold still only while it is copied, and the files until the check.
func watchingFiles(ctx context.Context, files Contents, referee Referee) (Referee, error) {
	_, checkFiles, err := files.Parent.Watch(ctx, files.Name)
	var repeats int
	return func(checkImage func() error) (bool, error) {
		ofImage := checkImage()
		if repeats++; repeats < copyPasses && isChanged(ofImage) && checkFiles() == nil {
			return true, nil
		}
		again, err := referee(func() error { return cmp.Or(checkFiles(), ofImage) })
		if repeats = 0; again && err == nil {
			_, checkFiles, err = files.Parent.Watch(ctx, files.Name)
		}
		return again, err
	}, err
}

// stageEntry copies a directory file by file, or an image.
func (j copyJob) stageEntry(from Contents) (staged Staged, err error) {
	if j.consistency == CheckInUse && !from.Parent.ShowsEveryChange() {
		return staged, ErrChangesHidden
	} else if j.referee == nil {
		j.referee = untilUnchanged()
	}
	copier := &safefs.Copier{
		From: from.Parent, Name: from.Name, Live: j.consistency == Live, Progress: j.progress, Step: j.step,
	}
	var check func() error
	var at time.Time
	beginPass := func() (total safefs.Usage, err error) {
		if err = from.syncImage(); err == nil {
			total, check, err = copier.Watch(j.ctx)
		}
		at = time.Now().UTC()
		if stat, _ := from.Parent.Stat(from.Name); from.IsImage && stat.Size > j.img.Size {
			j.progress.Total.Store(&safefs.Usage{Bytes: stat.Size})
			err = ErrTooSmall
		}
		return total, err
	}
	passes := func(copyOnce func() error) error {
		for {
			j.step()
			if err := copyOnce(); err != nil {
				return err
			} else if again, err := j.referee(check); err != nil || !again {
				return err
			} else if total, err := beginPass(); err != nil {
				return err
			} else if err := j.checkGrowth(total); err != nil {
				return err
			}
		}
	}
	total, err := beginPass()
	if err != nil {
		return staged, err
	}
	write := func(to Target) (err error) {
		if from.IsImage {
			mayShare := j.img.Sparse && from.sized.Sparse
			return passes(func() error { return copier.CopyInto(j.ctx, to.Parent, to.Name, mayShare) })
		} else if copier.Links, err = to.Parent.Ensure(to.links, privateMode); err != nil {
			return err
		}
		defer copier.Links.Close()
		copier.BeforeData = to.ReserveTotal
		if err := passes(func() error { return copier.CopyTree(j.ctx, to.Parent, to.Name) }); err != nil {
			return err
		}
		return to.Parent.RemoveTree(j.ctx, to.links, j.step)
	}
	staged, err = j.Stage(j.ctx, j.img, Source{Total: total, IsImage: from.IsImage, Progress: j.progress, Write: write})
	staged.At = at
	return staged, err
}

// checkGrowth takes a source's size before a later pass, and fails if the disk cannot spare what has been added.
func (j copyJob) checkGrowth(total safefs.Usage) error {
	defer j.progress.Total.Store(&total)
	before := j.progress.Total.Load()
	if j.img.Reserved() > 0 {
		return nil
	}
	return j.checkRoom(safefs.Usage{Bytes: total.Bytes - before.Bytes, Inodes: total.Inodes - before.Inodes})
}

// stageReflink copies a sized volume as it is at one instant. Unless the copy is sparse, it then gets blocks of its
// own.
func (j copyJob) stageReflink(original image.Volume) (staged Staged, err error) {
	j.consistency = Live
	err = j.run(func(o operation) error {
		o.StopTiming()
		instant := newItem("")
		return o.useItem(o.takers, instant, func() error {
			defer func() { _ = o.trash.Unlink(instant) }() // if this fails, Purge removes the file
			if err := original.Reflink(o.trash, instant); err != nil {
				return err
			}
			at := time.Now().UTC()
			if o.step(); j.img.Sparse {
				rename := func(to Target) error { return o.trash.Rename(instant, to.Parent, to.Name) }
				staged, err = o.Stage(j.ctx, j.img, Source{IsImage: true, Progress: j.progress, Write: rename})
			} else {
				staged, err = j.stageEntry(Contents{Parent: o.trash, Name: instant, IsImage: true})
			}
			staged.At = at
			return err
		})
	})
	return staged, err
}
