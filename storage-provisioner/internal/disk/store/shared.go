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

const (
	// NFS passes only the lock of a file to the server, and keeps that of a directory within the node.
	lockFile    = "lock"
	probeFolder = "probe"
	// markerPrefix begins with a dot, so that no marker is taken for a namespace's folder.
	markerPrefix = metaFolder + "-seen-by-"
)

// sharing is what only the store of a shared root has.
type sharing struct {
	guard    func() error
	lockFile *os.File
	lacks    []string
}

// OpenShared is Open for a root that several nodes have mounted. It creates no root, and fails with ErrRootChanged
// unless the root has the given ID. The store calls guard before each operation and each change, and stops if that fails.
func OpenShared(path, id string, guard func() error, changed func(volume string)) (*Store, error) {
	if found, err := ReadID(path); err != nil || found != id {
		return nil, cmp.Or(err, ErrRootChanged)
	}
	root, err := safefs.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	root.Guard = guard
	s := newStore(path, root)
	s.id, s.shared.guard = id, guard
	return s.finishOpening(changed, s.lockAndProbe(root))
}

func (s *Store) lockAndProbe(root safefs.Dir) error {
	meta, err := root.Open(metaFolder)
	if err != nil {
		return err
	}
	defer meta.Close()
	if s.shared.lockFile, err = meta.OpenFile(lockFile, os.O_RDWR|os.O_CREATE); err != nil {
		return err
	}
	// The second lock keeps out an agent that has the same folder as a --root.
	lockErr := tryLock(int(s.shared.lockFile.Fd()))
	if errors.Is(lockErr, ErrBusy) || errors.Is(tryLock(root.FD), ErrBusy) {
		return root.Wrap("lock", "", ErrBusy)
	} else if err := ensureFolders(meta); err != nil {
		return err
	}
	// A full disk must still be opened, so that its trash can be purged.
	if s.shared.lacks, err = meta.Probe(probeFolder); err != nil && !isFull(err) {
		return fmt.Errorf("the root's filesystem does not support sync or rename, which every volume needs: %w", err)
	}
	if lockErr != nil {
		s.shared.lacks = append(s.shared.lacks, safefs.Locks)
	}
	return nil
}

// Lacks lists the features of safefs.Dir.Probe that a shared root does not have.
func (s *Store) Lacks() []string { return s.shared.lacks }

// ReadID returns the ID of the root at path, or "" if that is missing or has not been set up. It changes nothing.
func ReadID(path string) (string, error) {
	safefs.BeforeAccess(path)
	meta, err := safefs.OpenRoot(filepath.Join(path, metaFolder))
	if err != nil {
		return "", safefs.IgnoreMissing(err)
	}
	defer meta.Close()
	id, err := readID(meta)
	return id, safefs.IgnoreMissing(err)
}

// SetUp makes an existing directory a root, unless it is one, and returns its ID. guard is as for OpenShared.
func SetUp(path string, guard func() error) (id string, err error) {
	err = inRoot(path, func(root safefs.Dir) error {
		root.Guard = guard
		id, err = ensureLayout(root)
		return err
	})
	return id, err
}

// SetMarker creates or removes an empty file, by which another node can tell that it has the same folder.
func SetMarker(path, name string, present bool) error {
	return inRoot(path, func(root safefs.Dir) error {
		if !present {
			return safefs.IgnoreMissing(root.Unlink(markerPrefix + name))
		}
		file, err := root.OpenFile(markerPrefix+name, os.O_WRONLY|os.O_CREATE)
		if err != nil {
			return err
		}
		return file.Close()
	})
}

// HasMarker reports whether a folder is known to have the file of SetMarker.
func HasMarker(path, name string) bool {
	_, err := os.Lstat(filepath.Join(path, markerPrefix+name))
	return err == nil
}

func inRoot(path string, act func(safefs.Dir) error) error {
	root, err := safefs.OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	return act(root)
}
