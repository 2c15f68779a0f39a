//go:build linux

package archive

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// level is an open directory. It gets its attributes when the unpacking leaves it, so that its entries
// neither change its times nor inherit its ACL, and so that memory does not grow with the archive.
type level struct {
	safefs.Dir
	name       string
	attributes safefs.Attributes
}

// current returns the deepest open directory, or the target's parent if none is open.
func (u *unpacker) current() safefs.Dir {
	if len(u.levels) == 0 {
		return u.Parent
	}
	return u.levels[len(u.levels)-1].Dir
}

func (u *unpacker) addDirectory(elements []string, attributes safefs.Attributes) error {
	if u.Block {
		return nil
	}
	if n := len(elements); n > 0 {
		if err := u.changeTo(elements[:n-1]); err != nil {
			return err
		} else if err := u.enter(elements[n-1], true); err != nil {
			return err
		}
	}
	u.levels[len(elements)].attributes = attributes
	return nil
}

// changeTo makes a directory below the top the current one. It follows no link.
func (u *unpacker) changeTo(elements []string) error {
	common := 0
	for common < len(elements) && common+1 < len(u.levels) && u.levels[common+1].name == elements[common] {
		common++
	}
	err := u.leaveTo(common + 1)
	for ; err == nil && common < len(elements); common++ {
		err = u.enter(elements[common], false)
	}
	return err
}

// enter opens a subdirectory of the current one, and creates it if it is missing or if it may replace a file.
func (u *unpacker) enter(name string, mayReplace bool) error {
	if len(u.levels) > safefs.MaxCopyDepth {
		return invalidf("the archive's directories are nested more than %d deep", safefs.MaxCopyDepth)
	}
	parent := u.current()
	err := parent.Mkdir(name, 0o700)
	if errors.Is(err, fs.ErrExist) && mayReplace && parent.Unlink(name) == nil {
		err = parent.Mkdir(name, 0o700)
	}
	isNew := err == nil
	if !isNew && !errors.Is(err, fs.ErrExist) {
		return err
	}
	dir, err := parent.Open(name)
	if err != nil {
		return err
	}
	now := unix.Timespec{Nsec: unix.UTIME_NOW}
	entered := level{dir, name, safefs.Attributes{UID: u.UID, GID: u.GID, Mode: u.Mode, Atime: now, Mtime: now}}
	if !isNew { // the archive returns to a directory that it has left
		entered.attributes, err = dir.Attributes()
	}
	u.levels = append(u.levels, entered)
	return err
}

// leaveTo closes directories until that many are open.
func (u *unpacker) leaveTo(count int) (err error) {
	for err == nil && len(u.levels) > count {
		last := u.levels[len(u.levels)-1]
		u.levels = u.levels[:len(u.levels)-1]
		err = last.Wrap("unpack", "", u.current().SetAttributes(last.name, last.attributes))
		last.Close()
	}
	return err
}
