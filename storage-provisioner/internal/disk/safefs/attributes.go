//go:build linux

package safefs

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// maxXattrs is our limit on all values of one entry. A tar header holds no more.
	maxXattrs = 1 << 20

	// XFS shows each ACL a second time, under a name with this prefix.
	xfsACLPrefix = "trusted.SGI_ACL_"
)

// These attributes hold POSIX ACLs.
const (
	AccessACL  = "system.posix_acl_access"
	DefaultACL = "system.posix_acl_default"
)

// plainNFSACL matches, as NAME=VALUE, the ACL that NFSv4 shows on a file that has only a mode. After a count, each rule
// allows or denies, is not inherited, has a mask, and is for the owner, the group or everyone.
var plainNFSACL = regexp.MustCompile(
	`(?s)^system\.nfs4_[ds]?acl=.{4,8}(\0{3}[\0\x01]\0{3}[\0\x40].{4}\0{3}(\x06(OWNER|GROUP)@|\x09EVERYONE@\0)\0\0)*$`)

// Attributes is what a copy keeps of an entry, apart from its name and a regular file's contents.
type Attributes struct {
	UID, GID     int    // -1 leaves the ID as it is
	Mode         uint32 // with the bits of the entry's type
	Atime, Mtime unix.Timespec
	Xattrs       map[string]string // ACLs and file capabilities are among them
	LinkTarget   string            // of a symbolic link
	Device       uint64            // the numbers of a device
}

// Attributes is how every copy and every archive reads an entry, which must be open. It reads through the descriptor,
// so that a file cannot get the capabilities of one that has taken its place.
// It fails with ErrUncopyable if the entry has anything that a copy would lose.
func (e *Entry) Attributes() (a Attributes, err error) {
	a = AttributesIn(&e.Stat_t)
	// Most files have no extended attributes, which this call tells ten times faster. It fails after O_PATH.
	if size, unknown := unix.Flistxattr(e.FD, nil); size > 0 || unknown != nil {
		a.Xattrs, err = readXattrs(procPath(e.FD))
	}
	if err == nil && e.Kind() == unix.S_IFLNK {
		a.LinkTarget, err = readLink(e.FD)
	}
	return a, e.Parent.Wrap("read", e.Name, cmp.Or(e.checkNothingIsLost(), err))
}

func readLink(fd int) (string, error) {
	var target [unix.PathMax]byte
	_, err := unix.Readlinkat(fd, "", target[:])
	return unix.ByteSliceToString(target[:]), err
}

// AttributesIn returns all but the extended attributes and a link's target.
func AttributesIn(s *unix.Stat_t) Attributes {
	return Attributes{UID: int(s.Uid), GID: int(s.Gid), Mode: s.Mode, Atime: s.Atim, Mtime: s.Mtim, Device: s.Rdev}
}

// readXattrs follows a link at the end of path.
func readXattrs(path string) (map[string]string, error) {
	buffer, all, total := make([]byte, MaxXattr), map[string]string{}, 0
	size, err := unix.Listxattr(path, buffer)
	if err != nil {
		return nil, Ignore(err, unix.EOPNOTSUPP)
	}
	for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		if name == "" || strings.HasPrefix(name, xfsACLPrefix) {
			continue
		}
		if n, err := unix.Getxattr(path, name, buffer); err == nil {
			all[name], total = string(buffer[:n]), total+n
		} else if err = xattrError(name, err); err != nil {
			return nil, err
		}
		if total > maxXattrs {
			return nil, fmt.Errorf("it %w, because it has more than 1 MiB of extended attributes; remove some",
				ErrUncopyable)
		}
	}
	return all, nil
}

// xattrError ignores SELinux labels. The container runtime relabels a volume for each pod, and policy may forbid
// copying the label.
func xattrError(name string, err error) error {
	if err == nil || errors.Is(err, unix.ENODATA) || name == "security.selinux" {
		return nil
	} else if errors.Is(err, unix.ENOSPC) { // which would be explained as a full disk
		err = errors.New("there is no room for it; ext4 has about 4 KiB for all attributes of a file")
	}
	return fmt.Errorf("its attribute %q %w (%w)", name, ErrUncopyable, err)
}

// RemoveACLs is for the top of a new tree. A default ACL of the root must not spread to every file in it.
func (d Dir) RemoveACLs() {
	_ = unix.Fremovexattr(d.FD, DefaultACL)
	_ = unix.Fremovexattr(d.FD, AccessACL)
}

// Create makes an entry of any type but a directory, in a place that no other process can reach. For a
// regular file it calls write with the descriptor.
func (d Dir) Create(name string, a Attributes, write func(fd int) error) (err error) {
	switch kind := a.Mode & unix.S_IFMT; kind {
	case unix.S_IFREG:
		var fd int
		if fd, err = unix.Openat(d.FD, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600); err == nil {
			err = cmp.Or(write(fd), unix.Close(fd))
		}
	case unix.S_IFLNK:
		err = unix.Symlinkat(a.LinkTarget, d.FD, name)
	default:
		if err = unix.Mknodat(d.FD, name, kind, int(a.Device)); errors.Is(err, unix.EPERM) {
			return fmt.Errorf("the file %w: it is a device, and creating a device requires CAP_MKNOD", ErrUncopyable)
		}
	}
	if err != nil {
		return err
	}
	return d.SetAttributes(name, a)
}

// SetAttributes is for an entry that no other process can reach. The owner is set first, because chown
// clears setuid bits and capabilities.
func (d Dir) SetAttributes(name string, a Attributes) error {
	if err := unix.Fchownat(d.FD, name, a.UID, a.GID, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return fmt.Errorf("its owner %w (%w)", ErrUncopyable, err)
	}
	for key, value := range a.Xattrs {
		err := unix.Lsetxattr(d.ProcPath(name), key, []byte(value), 0)
		if errors.Is(err, unix.EOPNOTSUPP) && plainNFSACL.MatchString(key+"="+value) {
			continue
		} else if err := xattrError(key, err); err != nil {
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
	} else if got, err := d.Stat(name); err != nil || got.Mode&unix.S_ISGID != 0 {
		return err
	}
	return fmt.Errorf("its setgid bit %w without CAP_FSETID", ErrUncopyable)
}
