//go:build linux

package store

import "golang.org/x/sys/unix"

// SetReady raises or lowers a flag that IsReady sees from another process. The flag is a record
// lock on the root: it needs no port and no free space, and it falls when the agent dies.
func (s *Store) SetReady(ready bool) error {
	lock := unix.Flock_t{Type: unix.F_UNLCK}
	if ready {
		lock.Type = unix.F_RDLCK
	}
	// This keeps the descriptor open if the store is closed meanwhile.
	file, err := s.lock.file.SyscallConn()
	if err != nil {
		return err
	}
	if closed := file.Control(func(fd uintptr) { err = unix.FcntlFlock(fd, unix.F_OFD_SETLK, &lock) }); closed != nil {
		return closed
	}
	return s.lock.wrap("lock", "", err)
}

// IsReady reports whether an agent has the root at path open and has called SetReady.
func IsReady(path string) (bool, error) {
	root, err := openRoot(path)
	if err != nil {
		return false, err
	}
	defer root.close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	err = unix.FcntlFlock(uintptr(root.fd), unix.F_OFD_GETLK, &lock)
	return err == nil && lock.Type != unix.F_UNLCK, root.wrap("test the lock on", "", err)
}
