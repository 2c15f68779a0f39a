//go:build linux

package store

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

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
		o.call.StopTiming()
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

// withRoom implements image.Volume.WithRoom.
func (o operation) withRoom(bytes int64, allocate func() error) error {
	o.reserving.Lock()
	defer o.reserving.Unlock()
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
		s.copies.Store(progress, true)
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
	disk, err := safefs.FilesystemAt(s.path)
	if disk.Free > 0 {
		s.rootReserve.Store(disk.Size - disk.Used - disk.Free)
	} else if disk.Ext4 {
		// A pod that runs as root can use the reserve, and freed blocks refill that first. The default is 5%.
		disk.Free = min(0, disk.Size-disk.Used-cmp.Or(s.rootReserve.Load(), disk.Size/20))
	}
	return disk, s.lock.Wrap("statfs", "", err)
}

// withUnwritten adds what the running copies have yet to write.
func (s *Store) withUnwritten(need safefs.Usage) safefs.Usage {
	for key := range s.copies.Range {
		progress := key.(*safefs.Progress)
		total := progress.Total.Load()
		need.Bytes += max(0, total.Bytes-progress.Bytes.Load())
		need.Inodes += max(0, total.Inodes-progress.Entries.Load())
	}
	return need
}

func isFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }
