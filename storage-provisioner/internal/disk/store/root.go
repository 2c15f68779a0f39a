//go:build linux

package store

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

const (
	metaFolder    = ".storage-provisioner"
	identityFile  = "root.json"
	socketFile    = "agent.sock" // only the owner of metaFolder can reach it
	pendingFolder = "pending"
	volumesFolder = "volumes"
	trashFolder   = "trash"

	privateMode = 0o700
	parentMode  = 0o755
)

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
	if err := decode(data, &root, &root.Version); err != nil || root.ID == "" {
		return "", fmt.Errorf("%s %w", meta.Path(identityFile), cmp.Or(err, ErrDamaged))
	}
	return root.ID, nil
}

// reserveFiles are several, because a move needs several inodes at once: for the fence, and for records.
var reserveFiles = []string{"reserve", "reserve1", "reserve2", "reserve3"}

// ensureReserve sets room aside for what removing, restoring and moving volumes write on a full disk.
func ensureReserve(meta safefs.Dir) {
	for _, file := range reserveFiles {
		if meta.IsMissing(file) {
			_ = meta.WriteFile(file, make([]byte, 16<<10)) // each Purge tries again
		}
	}
}

type identity struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
}

// MakePrivateIfEmpty creates the root at path if necessary, and closes it to other users if nothing
// is in it yet. Call it before Open. Open leaves a folder in the root, so the mode of a root that
// has been set up, even in part, is never changed again.
func MakePrivateIfEmpty(path string) error {
	root, err := ensureRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	isData := func(name string) bool { return name != "lost+found" }
	if names, err := root.Names(); err != nil || slices.ContainsFunc(names, isData) {
		return err
	}
	// No permission is added, because the administrator may have made an empty mount point read-only on purpose.
	info, err := root.File.Stat()
	if err != nil || info.Mode().Perm()&^privateMode == 0 {
		return err
	}
	// The sync keeps a power loss from leaving Open's folder in a root that has its old mode.
	return errors.Join(root.File.Chmod(info.Mode()&privateMode), root.File.Sync())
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
		err = writeJSON(meta, identityFile, identity{formatVersion, id})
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
		safefs.BeforeAccess(s.Path)
		closed := file.Control(func(fd uintptr) { err = unix.FcntlFlock(fd, unix.F_OFD_SETLK, &lock) })
		return s.lock.Wrap("lock", "", cmp.Or(closed, err))
	})
}

// IsReady reports whether an agent has the root at path open and has called SetReady.
func IsReady(path string) (bool, error) {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	err := safefs.InRoot(path, func(root safefs.Dir) error {
		return root.Wrap("test the lock on", "", unix.FcntlFlock(uintptr(root.FD), unix.F_OFD_GETLK, &lock))
	})
	return err == nil && lock.Type != unix.F_UNLCK, err
}

// Listen opens the root's socket, in place of any earlier one. The address goes through the open folder, because it
// has room for only 107 bytes.
func (s *Store) Listen() (net.Listener, error) {
	return runFor(s, func(o operation) (net.Listener, error) {
		if err := safefs.IgnoreMissing(o.meta.Unlink(socketFile)); err != nil {
			return nil, err
		}
		var listener *net.UnixListener
		err := o.despiteFullDisk(func() (err error) { // discard comes through the socket
			listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: o.meta.ProcPath(socketFile)})
			return err
		})
		if err != nil {
			return nil, o.meta.Wrap("listen on", socketFile, errors.Unwrap(err))
		}
		listener.SetUnlinkOnClose(false) // by then, the address has the number of some other file
		return listener, nil
	})
}

// Connect connects to the agent that has the root at path.
func Connect(path string) (conn net.Conn, err error) {
	err = safefs.InRoot(filepath.Join(path, metaFolder), func(meta safefs.Dir) error {
		conn, err = net.Dial("unix", meta.ProcPath(socketFile))
		return meta.Wrap("connect to", socketFile, errors.Unwrap(err))
	})
	return conn, err
}
