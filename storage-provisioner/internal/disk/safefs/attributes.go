//go:build linux

package safefs

import (
	"errors"
	"fmt"
	"strconv"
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

// AttributesOf returns the attributes that are not extended ones.
func AttributesOf(stat *unix.Stat_t) Attributes {
	return Attributes{UID: int(stat.Uid), GID: int(stat.Gid), Mode: stat.Mode, Atime: stat.Atim, Mtime: stat.Mtim}
}

// ReadAttributes takes the descriptor of a file or a directory.
func ReadAttributes(fd int, stat *unix.Stat_t) (Attributes, error) { return inode{fd: fd}.read(stat) }

// SourceAttributes is how every copy and every archive reads an entry's attributes. It fails with ErrUncopyable
// if the entry has more than Attributes can hold. fd is -1 for a link or a special file, which is never opened.
func (d Dir) SourceAttributes(name string, fd int, stat *unix.Stat_t) (Attributes, error) {
	if err := d.checkNothingIsLost(name, fd, stat); err != nil {
		return Attributes{}, err
	}
	a, err := d.inode(name, fd).read(stat)
	if errors.Is(err, unix.ENOENT) {
		if exists, _ := d.Exists(name); !exists {
			err = ErrChanged
		}
	}
	return a, err
}

// inode reaches an entry's extended attributes through its descriptor, or else by a path. It follows no link.
type inode struct {
	fd   int
	path string
}

// inode goes through /proc, because Linux before 6.13 has no calls for attributes that take a directory and a name.
func (d Dir) inode(name string, fd int) inode {
	if fd >= 0 {
		return inode{fd: fd}
	}
	return inode{path: "/proc/self/fd/" + strconv.Itoa(d.FD) + "/" + name}
}

func (i inode) list(buffer []byte) (int, error) {
	if i.path != "" {
		return unix.Llistxattr(i.path, buffer)
	}
	return unix.Flistxattr(i.fd, buffer)
}

func (i inode) get(key string, buffer []byte) (int, error) {
	if i.path != "" {
		return unix.Lgetxattr(i.path, key, buffer)
	}
	return unix.Fgetxattr(i.fd, key, buffer)
}

func (i inode) set(key, value string) error {
	if i.path != "" {
		return unix.Lsetxattr(i.path, key, []byte(value), 0)
	}
	return unix.Fsetxattr(i.fd, key, []byte(value), 0)
}

func (i inode) read(stat *unix.Stat_t) (a Attributes, err error) {
	a = AttributesOf(stat)
	a.Xattrs, err = i.readXattrs()
	return a, err
}

func (i inode) readXattrs() (map[string]string, error) {
	size, err := i.list(nil)
	if errors.Is(err, unix.EOPNOTSUPP) || err == nil && size == 0 {
		return nil, nil
	}
	buffer, all := make([]byte, maxXattr), map[string]string{}
	if size, err = i.list(buffer); err != nil {
		return nil, err
	}
	for name := range strings.FieldsFuncSeq(string(buffer[:size]), func(r rune) bool { return r == 0 }) {
		if strings.HasPrefix(name, xfsACLPrefix) {
			continue
		}
		if n, err := i.get(name, buffer); err == nil {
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

// SetAttributes is for an entry that no other process can reach. fd is its descriptor, or -1 for a link
// or a special file. The owner is set first, because chown clears setuid bits and capabilities.
func (d Dir) SetAttributes(name string, fd int, a Attributes) error {
	if err := unix.Fchownat(d.FD, name, a.UID, a.GID, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return fmt.Errorf("its owner %w (%w)", ErrUncopyable, err)
	}
	for key, value := range a.Xattrs {
		if err := xattrError(key, d.inode(name, fd).set(key, value)); err != nil {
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
func copyAttributes(source, target int, from, to Dir, name string, stat *unix.Stat_t) error {
	attributes, err := from.SourceAttributes(name, source, stat)
	if err != nil {
		return err
	}
	return to.SetAttributes(name, target, attributes)
}
