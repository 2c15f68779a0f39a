//go:build linux

package safefs

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// maxXattr is the kernel's limit on a value, and on the list of names.
	maxXattr = 64 << 10
	// XFS shows each ACL a second time, under a name with this prefix.
	xfsACLPrefix = "trusted.SGI_ACL_"
)

// Attributes is what a copy keeps of an entry, apart from its name and contents.
type Attributes struct {
	UID, GID     int    // -1 leaves the ID as it is
	Mode         uint32 // with the bits of the entry's type
	Atime, Mtime unix.Timespec
	Xattrs       map[string]string // ACLs and file capabilities are among them
}

// ReadAttributes takes the entry's descriptor, or -1 for a special file, whose extended attributes are not read.
func ReadAttributes(fd int, stat *unix.Stat_t) (a Attributes, err error) {
	a = Attributes{UID: int(stat.Uid), GID: int(stat.Gid), Mode: stat.Mode, Atime: stat.Atim, Mtime: stat.Mtim}
	if fd >= 0 {
		a.Xattrs, err = readXattrs(fd)
	}
	return a, err
}

func readXattrs(fd int) (map[string]string, error) {
	size, err := unix.Flistxattr(fd, nil)
	if errors.Is(err, unix.EOPNOTSUPP) || err == nil && size == 0 {
		return nil, nil
	}
	buffer, all := make([]byte, maxXattr), map[string]string{}
	if size, err = unix.Flistxattr(fd, buffer); err != nil {
		return nil, err
	}
	for name := range strings.FieldsFuncSeq(string(buffer[:size]), func(r rune) bool { return r == 0 }) {
		if strings.HasPrefix(name, xfsACLPrefix) {
			continue
		}
		if n, err := unix.Fgetxattr(fd, name, buffer); err == nil {
			all[name] = string(buffer[:n])
		} else if err = xattrError(name, err); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// xattrError ignores SELinux labels. The container runtime relabels a volume for each pod, and policy may forbid copying the label.
func xattrError(name string, err error) error {
	if err == nil || errors.Is(err, unix.ENODATA) || name == "security.selinux" {
		return nil
	}
	return fmt.Errorf("its attribute %q %w (%w)", name, ErrUncopyable, err)
}

// SetAttributes is for an entry that no other process can reach. fd is its descriptor, and is needed
// only for extended attributes. The owner is set first, because chown clears setuid bits and capabilities.
func (d Dir) SetAttributes(name string, fd int, a Attributes) error {
	if err := unix.Fchownat(d.FD, name, a.UID, a.GID, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return fmt.Errorf("its owner %w (%w)", ErrUncopyable, err)
	}
	for key, value := range a.Xattrs {
		if err := xattrError(key, unix.Fsetxattr(fd, key, []byte(value), 0)); err != nil {
			return err
		}
	}
	if a.Mode&unix.S_IFMT != unix.S_IFLNK {
		if err := d.setMode(name, a.Mode&^unix.S_IFMT); err != nil {
			return err
		}
	}
	return unix.UtimesNanoAt(d.FD, name, []unix.Timespec{a.Atime, a.Mtime}, unix.AT_SYMLINK_NOFOLLOW)
}

func (d Dir) setMode(name string, mode uint32) error {
	if err := unix.Fchmodat(d.FD, name, mode, 0); err != nil || mode&unix.S_ISGID == 0 {
		return err
	}
	var got unix.Stat_t
	if err := unix.Fstatat(d.FD, name, &got, unix.AT_SYMLINK_NOFOLLOW); err != nil || got.Mode&unix.S_ISGID != 0 {
		return err
	}
	return fmt.Errorf("its setgid bit %w without CAP_FSETID", ErrUncopyable)
}

// RemoveACLs is for the top of a new tree. A default ACL of the root must not spread to every file in it.
func (d Dir) RemoveACLs() {
	_ = unix.Fremovexattr(d.FD, "system.posix_acl_default")
	_ = unix.Fremovexattr(d.FD, "system.posix_acl_access")
}

// copyAttributes takes the descriptors source and target, which are -1 for a special file.
func copyAttributes(source, target int, to Dir, name string, stat *unix.Stat_t) error {
	attributes, err := ReadAttributes(source, stat)
	if err != nil {
		return err
	}
	return to.SetAttributes(name, target, attributes)
}
