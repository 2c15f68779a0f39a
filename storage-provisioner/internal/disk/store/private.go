//go:build linux

package store

import (
	"errors"
	"io"
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// MakePrivateIfEmpty creates the root at path if necessary, and closes it to other users if nothing
// is in it yet. Call it before Open. Open leaves a folder in the root, so the mode of a root that
// has been set up, even in part, is never changed again.
func MakePrivateIfEmpty(path string) error {
	root, err := ensureRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	names, err := root.File.Readdirnames(2)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	} else if slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" }) {
		return nil
	}
	// No permission is added, because the administrator may have made an empty mount point read-only on purpose.
	info, err := root.File.Stat()
	if err != nil || info.Mode().Perm()&^privateMode == 0 {
		return err
	}
	// The sync keeps a power loss from leaving Open's folder in a root that has its old mode.
	return errors.Join(root.File.Chmod(info.Mode()&privateMode), root.File.Sync())
}

// inEnsuredParent calls act on the folder that is to hold a volume, and creates that folder if necessary.
func (s *Store) inEnsuredParent(l layout, path string, act func(parent safefs.Dir, name string) error) error {
	if !s.Private {
		return l.root.InEnsuredParent(path, parentMode, act)
	}
	return l.root.InEnsuredParent(path, privateMode, func(parent safefs.Dir, name string) error {
		// The folder may be older than the volume. It keeps what an administrator has granted to a group.
		if info, err := parent.File.Stat(); err == nil && info.Mode()&0o007 != 0 && name != path {
			_ = parent.File.Chmod(info.Mode() &^ 0o007) // a folder that stays open still works
		}
		return act(parent, name)
	})
}
