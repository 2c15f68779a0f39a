//go:build linux

package store

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// ErrRootChanged means that the root's path no longer leads to the root that was opened.
var ErrRootChanged = errors.New("the root was emptied, unmounted or replaced")

// enter opens the root again by its path, as a pod would reach it, and makes sure that it is
// still this root. Every operation starts here, so none works on a disk that has been swapped.
func (s *Store) enter() (l layout, err error) {
	err = s.inSameRoot(func(root, meta dir) (err error) {
		l, err = openLayout(root, meta, dir.open)
		return err
	})
	return l, err
}

// Check reports ErrRootChanged once the store has to be closed and opened again.
func (s *Store) Check() error {
	return s.inSameRoot(func(_, meta dir) error {
		for _, folder := range []string{pendingFolder, volumesFolder, trashFolder} {
			var stat unix.Stat_t
			err := unix.Fstatat(meta.fd, folder, &stat, unix.AT_SYMLINK_NOFOLLOW)
			if err == nil && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
				err = errNotDirectory
			}
			if err != nil {
				return meta.wrap("open", folder, err)
			}
		}
		return nil
	})
}

func (s *Store) inSameRoot(act func(root, meta dir) error) (err error) {
	defer func() {
		if errors.Is(err, fs.ErrNotExist) {
			err = ErrRootChanged
		}
	}()
	root, err := openRoot(s.path)
	if err != nil {
		return err
	}
	defer root.close()
	meta, err := root.open(metaFolder)
	if err != nil {
		return err
	}
	defer meta.close()
	id, err := readID(meta, s.id)
	if err != nil {
		return err
	}
	if info, err := root.file.Stat(); err != nil || id != s.id || !os.SameFile(info, s.locked) {
		return ErrRootChanged
	}
	return act(root, meta)
}
