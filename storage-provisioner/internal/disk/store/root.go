//go:build linux

package store

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

const (
	metaFolder    = ".storage-provisioner"
	identityFile  = "root.json"
	reserveFile   = "reserve"
	pendingFolder = "pending"
	volumesFolder = "volumes"
	trashFolder   = "trash"

	privateMode = 0o700
	parentMode  = 0o755
)

type identity struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
}

// layout holds a root's folders open for the length of one operation.
type layout struct{ root, meta, pending, volumes, trash safefs.Dir }

func (l layout) folderOf(phase Phase) safefs.Dir {
	if phase.Uncommitted() {
		return l.pending
	}
	return l.volumes
}

// Check returns ErrRootChanged if the store has to be closed and opened again, or else any error
// that prevents opening the root's folders.
func (s *Store) Check() error { return s.withLayout(func(layout) error { return nil }) }

// CheckResponsive returns watchdog.ErrUnresponsive while an operation hangs. Every call that needs
// the disk then fails at once with that error.
func (s *Store) CheckResponsive() error { return s.watchdog.Check() }

// withLayout is withUnwatchedLayout for an operation that is short on a disk that works.
func (s *Store) withLayout(operation func(layout) error) error {
	return s.watchdog.Run(func() error { return s.withUnwatchedLayout(operation) })
}

// withUnwatchedLayout runs an operation, and then reports the names that changed. It opens the root again by
// its path, as a pod would, so that no operation works on a disk that was swapped or a closed store.
func (s *Store) withUnwatchedLayout(operation func(layout) error) error {
	if err := s.watchdog.Check(); err != nil {
		return err
	}
	var l layout
	defer func() {
		for _, folder := range []safefs.Dir{l.root, l.meta, l.pending, l.volumes, l.trash} {
			folder.Close()
		}
		for name := range s.index.takeChanged() {
			if s.changed != nil {
				s.changed(name)
			}
		}
	}()
	if err := s.openLayout(&l); errors.Is(err, fs.ErrNotExist) {
		return ErrRootChanged
	} else if err != nil {
		return err
	}
	return operation(l)
}

// readLayout is withLayout for an operation that has a result.
func readLayout[T any](s *Store, operation func(layout) (T, error)) (result T, err error) {
	err = s.withLayout(func(l layout) error {
		result, err = operation(l)
		return err
	})
	return result, err
}

func (s *Store) openLayout(l *layout) (err error) {
	if s.shared.guard != nil {
		if err := s.shared.guard(); err != nil {
			return err
		}
	}
	safefs.BeforeAccess(s.path)
	if l.root, err = safefs.OpenRoot(s.path); err != nil {
		return err
	}
	l.root.Guard = s.shared.guard
	if l.meta, err = l.root.Open(metaFolder); err != nil {
		return err
	}
	if id, err := readID(l.meta); id != s.id {
		return cmp.Or(err, ErrRootChanged)
	}
	locked, err := s.lock.File.Stat()
	if err != nil {
		return err
	}
	if current, err := l.root.File.Stat(); err != nil || !os.SameFile(current, locked) {
		return ErrRootChanged
	}
	var errs [3]error
	l.pending, errs[0] = l.meta.Open(pendingFolder)
	l.volumes, errs[1] = l.meta.Open(volumesFolder)
	l.trash, errs[2] = l.meta.Open(trashFolder)
	return cmp.Or(errs[:]...)
}

// ensureLayout creates whatever is missing of the store's own files, and returns the root's ID.
func ensureLayout(root safefs.Dir) (string, error) {
	meta, err := root.Ensure(metaFolder, privateMode)
	if err != nil {
		return "", err
	}
	defer meta.Close()
	id, err := readID(meta)
	if errors.Is(err, fs.ErrNotExist) {
		id = strings.ToLower(rand.Text())
		err = writeJSON(meta, identityFile, identity{Version: formatVersion, ID: id})
	}
	if err != nil {
		return id, err
	}
	return id, ensureFolders(meta)
}

func ensureFolders(meta safefs.Dir) error {
	for _, name := range []string{pendingFolder, volumesFolder, trashFolder} {
		folder, err := meta.Ensure(name, privateMode)
		if err != nil {
			return err
		}
		folder.Close()
	}
	ensureReserve(meta)
	return nil
}

// ensureReserve sets room aside for the records that removing and restoring volumes need on a full disk.
func ensureReserve(meta safefs.Dir) {
	if exists, err := meta.Exists(reserveFile); !exists && err == nil {
		_ = meta.WriteFile(reserveFile, make([]byte, 64<<10)) // each Purge tries again
	}
}

// ensureRoot opens path. It creates missing directories durably, ignoring the umask.
func ensureRoot(path string) (safefs.Dir, error) {
	safefs.BeforeAccess(path)
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return safefs.OpenRoot(path)
	}
	parent, err := ensureRoot(filepath.Dir(filepath.Clean(path)))
	if err != nil {
		return safefs.Dir{}, err
	}
	defer parent.Close()
	return parent.Ensure(filepath.Base(path), parentMode)
}

func readID(meta safefs.Dir) (string, error) {
	data, err := meta.ReadFile(identityFile)
	if err != nil {
		return "", err
	}
	var root identity
	if err := decode(data, &root); err != nil || root.ID == "" {
		return "", fmt.Errorf("%s %w", meta.Path(identityFile), cmp.Or(err, ErrDamaged))
	}
	return root.ID, nil
}

// SetReady sets or clears a flag that IsReady sees from another process. The flag is an fcntl lock
// on the root, so it needs no port and no free space, and the kernel clears it when the agent dies.
func (s *Store) SetReady(ready bool) error {
	lock := unix.Flock_t{Type: unix.F_UNLCK}
	if ready {
		lock.Type = unix.F_RDLCK
	}
	// Control keeps the descriptor valid if the store is closed during the call.
	file, err := s.lock.File.SyscallConn()
	if err != nil {
		return err
	}
	return s.watchdog.Run(func() error {
		safefs.BeforeAccess(s.path)
		closed := file.Control(func(fd uintptr) { err = unix.FcntlFlock(fd, unix.F_OFD_SETLK, &lock) })
		return s.lock.Wrap("lock", "", cmp.Or(closed, err))
	})
}

// IsReady reports whether an agent has the root at path open and has called SetReady.
func IsReady(path string) (bool, error) {
	root, err := safefs.OpenRoot(path)
	if err != nil {
		return false, err
	}
	defer root.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	err = unix.FcntlFlock(uintptr(root.FD), unix.F_OFD_GETLK, &lock)
	return err == nil && lock.Type != unix.F_UNLCK, root.Wrap("test the lock on", "", err)
}
