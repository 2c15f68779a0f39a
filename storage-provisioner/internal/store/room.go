//go:build linux

package store

import (
	"cmp"
	"math"

	"golang.org/x/sys/unix"
)

// With less than this, a volume could be made but nothing could be written to it.
const (
	minFreeBytes  = 1 << 20
	minFreeInodes = 16
)

// NoRoomError is ENOSPC, foreseen.
type NoRoomError struct {
	Need  Usage // what was to be written
	Short Usage // what would have to be freed for it
}

func (NoRoomError) Error() string { return unix.ENOSPC.Error() }

func (NoRoomError) Unwrap() error { return unix.ENOSPC }

// CheckRoom returns the reason, if there is one, why no volume can be made now. It writes nothing.
func (s *Store) CheckRoom() error {
	l, err := s.enter()
	if err != nil {
		return err
	}
	defer l.close()
	if err := unix.Faccessat(l.root.fd, ".", unix.W_OK, 0); err != nil {
		return l.root.wrap("write to", "", err)
	}
	return s.checkRoom(l.root, Usage{})
}

// Shortfall returns what would have to be freed for a volume that takes need.
func (s *Store) Shortfall(need Usage) (Usage, error) { return s.shortfall(s.lock, need) }

// Flush waits until the disk has caught up. Until then btrfs does not count removed files as free.
func (s *Store) Flush() error { return s.lock.wrap("sync", "", unix.Syncfs(s.lock.fd)) }

func (s *Store) checkRoom(root dir, need Usage) error {
	short, err := s.shortfall(root, need)
	if err == nil && short != (Usage{}) {
		return root.wrap("write to", "", NoRoomError{need, short})
	}
	return err
}

// shortfall leaves out the blocks reserved for root, which a pod's user cannot have.
func (s *Store) shortfall(root dir, need Usage) (short Usage, err error) {
	var disk unix.Statfs_t
	if err := unix.Fstatfs(root.fd, &disk); err != nil {
		return Usage{}, root.wrap("statfs", "", err)
	}
	bytes := func(blocks uint64) int64 { return int64(blocks * uint64(disk.Bsize)) }
	free := bytes(disk.Bavail)
	if free > 0 {
		s.reserved.Store(bytes(disk.Bfree) - free)
	} else if uint32(disk.Type) == unix.EXT4_SUPER_MAGIC {
		// A pod that runs as root eats into the reserve, which is refilled first. It is a twentieth by default.
		free = min(0, bytes(disk.Bfree)-cmp.Or(s.reserved.Load(), bytes(disk.Blocks/20)))
	}
	if need != (Usage{}) {
		need = s.withUnwritten(need)
	}
	// A filesystem with no fixed number of blocks or inodes reports a total of zero.
	if disk.Blocks > 0 {
		short.Bytes = max(0, need.Bytes+minFreeBytes-free)
	}
	if disk.Files > 0 {
		short.Inodes = max(0, need.Inodes+minFreeInodes-int64(min(disk.Ffree, math.MaxInt64/2)))
	}
	return short, nil
}

// promise checks that a copy fits beside those under way, and has later ones reckon with it until release.
func (s *Store) promise(root dir, copying *Progress) (release func(), err error) {
	s.promising.Lock()
	defer s.promising.Unlock()
	if err := s.checkRoom(root, *copying.Total.Load()); err != nil {
		return func() {}, err
	}
	s.promised.Store(copying, true)
	return func() { s.promised.Delete(copying) }, nil
}

// withUnwritten adds what the copies under way are yet to write.
func (s *Store) withUnwritten(need Usage) Usage {
	for key := range s.promised.Range {
		copying := key.(*Progress)
		total := copying.Total.Load()
		need.Bytes += max(0, total.Bytes-copying.Bytes.Load())
		need.Inodes += max(0, total.Inodes-copying.Entries.Load())
	}
	return need
}
