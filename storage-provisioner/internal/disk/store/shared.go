//go:build linux

package store

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// This is the only file that knows of a root which several nodes have mounted.

const (
	// NFS passes only the lock of a file to the server, and keeps that of a directory within the node.
	lockFile    = "lock"
	probeFolder = "probe"
	// markerPrefix begins with a dot, so that no marker is taken for a namespace's folder.
	markerPrefix = metaFolder + "-seen-by-"
)

// ErrNotManager means that this agent does not hold the Lease of the shared root, or has lost it since the store was
// opened.
var ErrNotManager = errors.New("this agent does not hold the shared root's Lease")

// OpenShared is Open for a root that several nodes have mounted. It creates no root, and fails with ErrRootChanged
// unless the root has the given ID. The store calls guard before each operation and each change, and stops if that
// fails.
func OpenShared(path, id string, guard func() error, changed func(volume string)) (*Store, error) {
	if found, err := ReadID(path); err != nil || found != id {
		return nil, cmp.Or(err, ErrRootChanged)
	}
	return openStore(path, safefs.OpenRoot, changed, func(s *Store) error {
		s.ID, s.guard, s.lock.Guard = id, guard, guard
		return s.lock.In(metaFolder, s.lockAndProbe)
	})
}

func (s *Store) lockAndProbe(meta safefs.Dir) (err error) {
	if s.lockFile, err = meta.OpenFile(lockFile, os.O_RDWR|os.O_CREATE); err != nil {
		return err
	}
	// The second lock keeps out an agent that has the same folder as a --root.
	lockErr := tryLock(int(s.lockFile.Fd()))
	if errors.Is(lockErr, ErrBusy) || errors.Is(tryLock(s.lock.FD), ErrBusy) {
		return s.lock.Wrap("lock", "", ErrBusy)
	} else if err := ensureFolders(meta); err != nil {
		return err
	}
	// A full disk must still be opened, so that its trash can be purged.
	if s.Lacks, err = meta.Probe(probeFolder); err != nil && !isFull(err) {
		return fmt.Errorf("the root's filesystem does not support sync or rename, which every volume needs: %w", err)
	}
	if lockErr != nil {
		s.Lacks = append(s.Lacks, safefs.Locks)
	}
	return nil
}

// ReadID returns the ID of the root at path, or "" if that is missing or has not been set up. It changes nothing.
func ReadID(path string) (id string, err error) {
	safefs.BeforeAccess(path)
	err = safefs.InRoot(filepath.Join(path, metaFolder), func(meta safefs.Dir) error {
		id, err = readID(meta)
		return err
	})
	return id, safefs.IgnoreMissing(err)
}

// SetUp makes an existing directory a root, unless it is one, and returns its ID. guard is as for OpenShared.
func SetUp(path string, guard func() error) (id string, err error) {
	err = safefs.InRoot(path, func(root safefs.Dir) error {
		root.Guard = guard
		id, err = ensureLayout(root)
		return err
	})
	return id, err
}

// SetMarker creates or removes an empty file, by which another node can tell that it has the same folder.
func SetMarker(path, name string, present bool) error {
	return safefs.InRoot(path, func(root safefs.Dir) error {
		if present {
			return root.Touch(markerPrefix + name)
		}
		return safefs.IgnoreMissing(root.Unlink(markerPrefix + name))
	})
}

// HasMarker reports whether a folder is known to have the file of SetMarker.
func HasMarker(path, name string) bool {
	_, err := os.Lstat(filepath.Join(path, markerPrefix+name))
	return err == nil
}
