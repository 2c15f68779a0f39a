//go:build linux

package archive

import (
	"errors"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// level is an open directory. It gets its times and its mode when the unpacking leaves it, so that its entries do not
// change them, and so that memory does not grow with the archive.
// It must keep no string of a header, because each is a part of the whole header, which can have 1 MiB.
type level struct {
	safefs.Dir
	parent     safefs.Dir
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
	if n := len(elements); n > 0 {
		if err := u.changeTo(elements[:n-1]); err != nil {
			return err
		} else if err := u.enter(elements[n-1], true); err != nil {
			return err
		}
	}
	added := &u.levels[len(elements)]
	added.attributes = attributes
	added.attributes.Xattrs, added.attributes.LinkTarget = nil, ""
	// The extended attributes are set at once, since those of all open directories could take a GiB.
	u.inheritsACLs = u.inheritsACLs || attributes.Xattrs[safefs.DefaultACL] != ""
	attributes.Mode |= 0o700
	return added.parent.SetAttributes(added.name, attributes)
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
	attributes := safefs.Attributes{UID: u.UID, GID: u.GID, Mode: u.Mode, Atime: now, Mtime: now}
	if !isNew { // the archive returns to a directory that it has left
		var stat unix.Stat_t
		err = unix.Fstat(dir.FD, &stat)
		attributes = safefs.AttributesIn(&stat)
	}
	u.levels = append(u.levels, level{dir, parent, strings.Clone(name), attributes})
	return err
}

// leaveTo closes directories until that many are open.
func (u *unpacker) leaveTo(count int) (err error) {
	for err == nil && len(u.levels) > count {
		last := u.levels[len(u.levels)-1]
		u.levels = u.levels[:len(u.levels)-1]
		err = last.Wrap("unpack", "", last.parent.SetAttributes(last.name, last.attributes))
		last.Close()
	}
	return err
}

// soleDirectory returns "a/b/" if dir holds nothing but that chain of directories and the entries of b, or else "".
func soleDirectory(dir safefs.Dir) string {
	if names, _ := dir.File.Readdirnames(2); len(names) == 1 {
		if sub, err := dir.Open(names[0]); err == nil {
			defer sub.Close()
			return names[0] + "/" + soleDirectory(sub)
		}
	}
	return ""
}
