//go:build linux

package store

import (
	"cmp"
	"errors"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// With less free space than this, a volume could be created but nothing could be written to it.
const (
	minFreeBytes  = 1 << 20
	minFreeInodes = 16
)

// marginPercent of a disk is never given to sized volumes. By default, the kubelet evicts pods once less
// than 15% of the disk that holds its images is free.
const marginPercent = 16

// NoRoomError is an ENOSPC that was predicted before anything was written.
type NoRoomError struct {
	Need  safefs.Usage // what was to be written
	Short safefs.Usage // how much would have to be freed first
}

func (NoRoomError) Error() string { return unix.ENOSPC.Error() }

func (NoRoomError) Unwrap() error { return unix.ENOSPC }

// CheckRoom returns an error if no volume can be created now. It writes nothing.
func (s *Store) CheckRoom() error {
	return s.run(func(o operation) error {
		return cmp.Or(o.root.Wrap("write to", "", unix.Faccessat(o.root.FD, ".", unix.W_OK, 0)),
			o.checkRoom(safefs.Usage{}))
	})
}

// RoomForImages returns how many bytes can be reserved for sized volumes now. It is negative if the
// disk has less free space than its margin, and no sized volume can then be created, not even a sparse one.
func (s *Store) RoomForImages() (int64, error) {
	return runFor(s, func(o operation) (int64, error) {
		disk, err := o.usableDisk()
		return disk.Free - minFreeBytes - o.withUnwritten(o.withMargin(0)).Bytes, err
	})
}

// Flush syncs the root's filesystem. Until then, btrfs does not count removed files as free space.
func (s *Store) Flush() error {
	return s.run(func(o operation) error {
		o.StopTiming()
		return o.root.SyncFilesystem()
	})
}

// withMargin adds the free space that no new image may have: the margin, and what a trim has taken
// from the volumes that Reserve has yet to visit.
func (o operation) withMargin(bytes int64) safefs.Usage {
	disk, _ := o.usableDisk() // the caller's own check reports the same error
	for _, volume := range o.SizedVolumes() {
		e := o.entry(volume)
		bytes += e.image.Unreserved(o.root, e.path)
	}
	return safefs.Usage{Bytes: bytes + disk.Size/100*marginPercent}
}

// promiseTime is long enough for the claims of one pod to follow each other.
const promiseTime = 15 * time.Second

// PromiseRoom sets room aside for all the images of some new volumes, or for none. A volume takes its share when it is
// created, and loses it after promiseTime. The keys are PV names.
func (s *Store) PromiseRoom(images map[string]image.Image) error {
	return s.run(func(o operation) error {
		o.mayBeSlow()
		o.reserving.Lock()
		defer o.reserving.Unlock()
		var total int64
		shares := map[string]*safefs.Progress{}
		for volume, img := range images {
			if _, has := o.promised.Load(volume); !has && o.Phase(volume) == NoRecord {
				shares[volume], total = &safefs.Progress{}, min(total+img.Reserved(), math.MaxInt64/4)
				shares[volume].Total.Store(&safefs.Usage{Bytes: img.Reserved()})
			}
		}
		if len(shares) == 0 {
			return nil
		} else if err := o.checkRoom(o.withMargin(total)); err != nil {
			return err
		}
		for volume, share := range shares {
			o.promised.Store(volume, share)
			time.AfterFunc(promiseTime, func() { s.promised.CompareAndDelete(volume, share) })
		}
		return nil
	})
}

// withRoom implements image.Volume.WithRoom.
func (o operation) withRoom(volume string, bytes int64, allocate func() error) error {
	o.reserving.Lock()
	defer o.reserving.Unlock()
	o.promised.Delete(volume)
	if err := o.checkRoom(o.withMargin(bytes)); err != nil {
		return err
	}
	return allocate()
}

// reserveRoom checks that a copy fits beside the running copies, and makes later checks count it.
func (s *Store) reserveRoom(progress *safefs.Progress) error {
	s.reserving.Lock()
	defer s.reserving.Unlock()
	err := s.checkRoom(*progress.Total.Load())
	if err == nil {
		s.promised.Store(progress, progress)
	}
	return err
}

// checkRoom returns a NoRoomError if need does not fit. A need of zero only asks whether the disk is full now.
func (s *Store) checkRoom(need safefs.Usage) error {
	var none, short safefs.Usage
	disk, err := s.usableDisk()
	total := need
	if need != none {
		total = s.withUnwritten(need)
	}
	// A filesystem with no fixed number of blocks or inodes reports a total of zero.
	if disk.Size != 0 {
		short.Bytes = max(0, total.Bytes+minFreeBytes-disk.Free)
	}
	if disk.Inodes != 0 {
		short.Inodes = max(0, total.Inodes+minFreeInodes-disk.FreeInodes)
	}
	if err == nil && short != none {
		return s.lock.Wrap("write to", "", NoRoomError{need, short})
	}
	return err
}

// usableDisk does not count the blocks reserved for the root user, which a pod's user cannot have.
func (s *Store) usableDisk() (safefs.Filesystem, error) {
	disk, err := safefs.FilesystemAt(s.Path)
	if disk.Free > 0 {
		s.rootReserve.Store(disk.Size - disk.Used - disk.Free)
	} else if disk.Ext4 {
		// A pod that runs as root can use the reserve, and freed blocks refill that first. The default is 5%.
		disk.Free = min(0, disk.Size-disk.Used-cmp.Or(s.rootReserve.Load(), disk.Size/20))
	}
	return disk, s.lock.Wrap("statfs", "", err)
}

// withUnwritten adds the room that has been promised, and not taken yet.
func (s *Store) withUnwritten(need safefs.Usage) safefs.Usage {
	for _, value := range s.promised.Range {
		progress := value.(*safefs.Progress)
		total := progress.Total.Load()
		need.Bytes += max(0, total.Bytes-progress.Bytes.Load())
		need.Inodes += max(0, total.Inodes-progress.Entries.Load())
	}
	return need
}

func isFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }
