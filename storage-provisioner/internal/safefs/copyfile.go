//go:build linux

package safefs

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// CopyChunk is how many bytes are copied between two checks for cancellation.
	CopyChunk = 8 << 20
	// A file that fits in one block has either data or a hole.
	smallestBlock = 512
	bufferSize    = 256 << 10
	leasePause    = 20 * time.Millisecond
	// maxXattr is the kernel's limit on a value, and on the list of names.
	maxXattr = 64 << 10
	// XFS shows each ACL a second time, under a name with this prefix.
	xfsACLPrefix = "trusted.SGI_ACL_"
)

func (c *copier) copyFile(from, to Dir, name string) error {
	source, err := c.openFile(from, name)
	if err != nil {
		return classifyOpenError(from, name, from.Wrap("open", name, err))
	}
	defer func() { _ = unix.Close(source) }()
	var stat unix.Stat_t
	if err := unix.Fstat(source, &stat); err != nil {
		return from.Wrap("stat", name, err)
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return errChanged
	}
	keepAccessTime(source)
	return from.Wrap("copy", name, c.copyOnce(to, name, &stat, func() error {
		target, err := unix.Openat(to.FD, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		if err = c.copyData(source, target, &stat); err == nil {
			err = copyAttributes(source, target, to, name, &stat)
		}
		return errors.Join(err, unix.Close(target))
	}))
}

// openFile does not block on a pipe that is swapped in. It waits while a process such as Samba has a lease.
func (c *copier) openFile(from Dir, name string) (int, error) {
	for {
		fd, err := from.openEntry(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return fd, err
		}
		if err := c.ctx.Err(); err != nil {
			return -1, err
		}
		time.Sleep(leasePause)
	}
}

// copyData copies the file at the size that it had when it was opened.
func (c *copier) copyData(source, target int, stat *unix.Stat_t) error {
	if stat.Size == 0 {
		return nil
	}
	if !c.noReflink.Load() {
		err := unix.IoctlFileClone(target, source)
		if err == nil {
			c.Progress.Bytes.Add(stat.Blocks * 512)
			return nil
		}
		// Any other error may concern only this file, so reflinks are tried again for the next.
		if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EXDEV) || errors.Is(err, unix.ENOTTY) {
			c.noReflink.Store(true)
		}
	}
	if err := c.BeforeData(); err != nil {
		return err
	}
	var done, copied int64
	// Progress.Total counts allocated blocks, so the last block is counted in full.
	defer func() { c.Progress.Bytes.Add(max(0, stat.Blocks*512-copied)) }()
	for done < stat.Size {
		start, end := nextData(source, done, stat)
		if start >= end {
			return unix.Ftruncate(target, stat.Size)
		}
		for done = start; done < end; {
			n, err := c.copyRange(source, target, done, int(min(end-done, CopyChunk)))
			if err != nil || n == 0 { // with no error, the file has shrunk
				return err
			}
			done, copied = done+int64(n), copied+int64(n)
			c.Progress.Bytes.Add(int64(n))
		}
	}
	return nil
}

// nextData returns the first range at or after offset that is not a hole. If the filesystem cannot
// report holes, the whole file counts as data.
func nextData(fd int, offset int64, stat *unix.Stat_t) (start, end int64) {
	if stat.Size <= smallestBlock && stat.Blocks > 0 {
		return offset, stat.Size
	}
	start, err := unix.Seek(fd, offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return stat.Size, stat.Size
	} else if err != nil {
		return offset, stat.Size
	}
	if end, err = unix.Seek(fd, start, unix.SEEK_HOLE); err != nil || end <= start {
		return start, stat.Size
	}
	return start, min(end, stat.Size)
}

func (c *copier) copyRange(source, target int, offset int64, length int) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	if !c.noCopyRange.Load() {
		from, to := offset, offset
		n, err := unix.CopyFileRange(source, &from, target, &to, length, 0)
		if err == nil && n > 0 {
			if n == CopyChunk {
				// Start writeback while the rest is copied. The sync at the end reports any failure.
				_ = unix.SyncFileRange(target, offset, int64(n), unix.SYNC_FILE_RANGE_WRITE)
			}
			return n, nil
		}
		// copy_file_range fails across filesystems and on old kernels. A real I/O error recurs below.
		if err != nil && !errors.Is(err, unix.EINTR) {
			c.noCopyRange.Store(true)
		}
	}
	buffer := make([]byte, min(length, bufferSize))
	n, err := unix.Pread(source, buffer, offset)
	if err != nil || n == 0 {
		return 0, err
	}
	return unix.Pwrite(target, buffer[:n], offset)
}

// copyAttributes copies the owner, extended attributes, mode and times to the entry name in to.
// The descriptors source and target are -1 for a special file. The owner is set first, because
// chown clears setuid bits and capabilities.
func copyAttributes(source, target int, to Dir, name string, stat *unix.Stat_t) error {
	if err := unix.Fchownat(to.FD, name, int(stat.Uid), int(stat.Gid), unix.AT_SYMLINK_NOFOLLOW); err != nil {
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
	return unix.UtimesNanoAt(to.FD, name, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}

func copyMode(to Dir, name string, mode uint32) error {
	if err := unix.Fchmodat(to.FD, name, mode, 0); err != nil || mode&unix.S_ISGID == 0 {
		return err
	}
	var got unix.Stat_t
	if err := unix.Fstatat(to.FD, name, &got, unix.AT_SYMLINK_NOFOLLOW); err != nil || got.Mode&unix.S_ISGID != 0 {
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
		// The container runtime relabels a volume for each pod, and SELinux policy may forbid copying the label.
		if err != nil && !errors.Is(err, unix.ENODATA) && name != "security.selinux" {
			return fmt.Errorf("its attribute %q %w (%w)", name, ErrUncopyable, err)
		}
	}
	return nil
}
