//go:build linux

package store

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// maxXattr is the kernel's limit on a value, and on the list of names.
	maxXattr = 64 << 10
	// XFS shows each ACL a second time, under such a name.
	xfsACLPrefix = "trusted.SGI_ACL_"
)

// copyAttributes gives the entry name in to, which is open as target, what stat and source have.
// For a file that cannot be opened, both descriptors are -1. A change of owner clears setuid bits
// and capabilities, so that comes first.
func copyAttributes(source, target int, to dir, name string, stat *unix.Stat_t) error {
	if err := unix.Fchownat(to.fd, name, int(stat.Uid), int(stat.Gid), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return fmt.Errorf("its owner %w (%w)", ErrUncopyable, err)
	}
	if source >= 0 {
		if err := copyXattrs(source, target); err != nil {
			return err
		}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		if err := copyMode(to, name, stat.Mode&^unix.S_IFMT); err != nil {
			return err
		}
	}
	return unix.UtimesNanoAt(to.fd, name, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}

func copyMode(to dir, name string, mode uint32) error {
	if err := unix.Fchmodat(to.fd, name, mode, 0); err != nil || mode&unix.S_ISGID == 0 {
		return err
	}
	var got unix.Stat_t
	if err := unix.Fstatat(to.fd, name, &got, unix.AT_SYMLINK_NOFOLLOW); err != nil || got.Mode&unix.S_ISGID != 0 {
		return err
	}
	return fmt.Errorf("its setgid bit %w without CAP_FSETID", ErrUncopyable)
}

func copyXattrs(source, target int) error {
	size, err := unix.Flistxattr(source, nil)
	if errors.Is(err, unix.EOPNOTSUPP) || err == nil && size == 0 {
		return nil
	}
	buffer := make([]byte, maxXattr)
	if size, err = unix.Flistxattr(source, buffer); err != nil {
		return err
	}
	for name := range strings.FieldsFuncSeq(string(buffer[:size]), func(r rune) bool { return r == 0 }) {
		if strings.HasPrefix(name, xfsACLPrefix) {
			continue
		}
		n, err := unix.Fgetxattr(source, name, buffer)
		if err == nil {
			err = unix.Fsetxattr(target, name, buffer[:n], 0)
		}
		// The container runtime labels a volume anew for each pod, and the policy may forbid us to.
		if err != nil && !errors.Is(err, unix.ENODATA) && name != "security.selinux" {
			return fmt.Errorf("its attribute %q %w (%w)", name, ErrUncopyable, err)
		}
	}
	return nil
}

// dropInheritedACLs keeps a default ACL of the root from spreading to every copied file.
func dropInheritedACLs(fd int) {
	_ = unix.Fremovexattr(fd, "system.posix_acl_default")
	_ = unix.Fremovexattr(fd, "system.posix_acl_access")
}
