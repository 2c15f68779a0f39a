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
	return s.withLayout(func(l layout) error {
		return cmp.Or(l.root.Wrap("write to", "", unix.Faccessat(l.root.FD, ".", unix.W_OK, 0)), s.checkRoom(safefs.Usage{}))
	})
}

// RoomForImages returns how many bytes can be reserved for sized volumes now. It is negative if the
// disk has less free space than its margin, and no sized volume can then be created, not even a sparse one.
func (s *Store) RoomForImages() (int64, error) {
	return readLayout(s, func(layout) (int64, error) {
		disk, err := s.usableDisk()
		return disk.Free - minFreeBytes - s.withUnwritten(safefs.Usage{Bytes: s.withheld(disk)}).Bytes, err
	})
}

// withheld returns how much of a disk's free space no new image may have: the margin, and what a
// trim has taken from the volumes that Reserve has yet to visit.
func (s *Store) withheld(disk safefs.Filesystem) int64 {
	bytes := disk.Size / 100 * marginPercent
	root, err := safefs.OpenRoot(s.path)
	if err != nil {
		return bytes
	}
	defer root.Close()
	for _, volume := range s.SizedVolumes() {
		e := s.entry(volume)
		_ = root.InParent(e.path, func(parent safefs.Dir, name string) error {
			bytes += s.sized(Record{Image: e.image}).Unreserved(parent, name)
			return nil
		})
	}
	return bytes
}

// checkRoomFor counts the margin for a sized volume. A clone asks for its room when it is copied.
func (s *Store) checkRoomFor(record Record) error {
	if record.Image.Size == 0 || record.isFilling() {
		return s.checkRoom(safefs.Usage{})
	}
	return s.checkRoomForImage(record.Image.Reserved())
}

func (s *Store) checkRoomForImage(bytes int64) error {
	return s.withRoom(bytes, func() error { return nil })
}

// withRoom implements backend.Sized.WithRoom.
func (s *Store) withRoom(bytes int64, allocate func() error) error {
	s.reserving.Lock()
	defer s.reserving.Unlock()
	disk, _ := s.usableDisk() // checkRoom reports the same error
	if err := s.checkRoom(safefs.Usage{Bytes: bytes + s.withheld(disk)}); err != nil {
		return err
	}
	return allocate()
}

// Flush syncs the root's filesystem. Until then, btrfs does not count removed files as free space.
func (s *Store) Flush() error { return s.withUnwatchedLayout(flush) }

func flush(l layout) error { return l.root.Wrap("sync", "", unix.Syncfs(l.root.FD)) }

func (s *Store) checkRoom(need safefs.Usage) error {
	short, err := s.shortfall(need)
	if err == nil && short != (safefs.Usage{}) {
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

func (s *Store) shortfall(need safefs.Usage) (short safefs.Usage, err error) {
	disk, err := s.usableDisk()
	if need != (safefs.Usage{}) {
		need = s.withUnwritten(need)
	}
	// A filesystem with no fixed number of blocks or inodes reports a total of zero.
	if disk.Size != 0 {
		short.Bytes = max(0, need.Bytes+minFreeBytes-disk.Free)
	}
	if disk.Inodes != 0 {
		short.Inodes = max(0, need.Inodes+minFreeInodes-disk.FreeInodes)
	}
	return short, err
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
