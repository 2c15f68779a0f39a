//go:build linux

package store

import "golang.org/x/sys/unix"

// With less than this, a volume could be made but nothing could be written to it.
const (
	minFreeBytes  = 1 << 20
	minFreeInodes = 16
)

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
	return checkRoom(l.root)
}

// checkRoom leaves out the blocks reserved for root, which a pod's user cannot have.
func checkRoom(root dir) error {
	var disk unix.Statfs_t
	if err := unix.Fstatfs(root.fd, &disk); err != nil {
		return root.wrap("statfs", "", err)
	}
	// A filesystem with no fixed number of blocks or inodes reports a total of zero.
	if disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < minFreeBytes || disk.Files > 0 && disk.Ffree < minFreeInodes {
		return root.wrap("write to", "", unix.ENOSPC)
	}
	return nil
}
