//go:build linux

package safefs

import (
	"context"
	"errors"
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
)

func (c *copier) copyFile(from, to Dir, name string) error {
	return from.WithSource(c.ctx, name, func(source int, stat *unix.Stat_t) error {
		return from.Wrap("copy", name, c.copyOnce(to, name, stat, func() error {
			target, err := unix.Openat(to.FD, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
			if err != nil {
				return err
			}
			if err = c.copyData(source, target, stat); err == nil {
				err = copyAttributes(source, target, from, to, name, stat)
			}
			return errors.Join(err, unix.Close(target))
		}))
	})
}

// WithSource opens a regular file of a volume for reading, and calls read with its descriptor. It
// returns ErrChanged if the entry is gone, or is of another type by now.
func (d Dir) WithSource(ctx context.Context, name string, read func(fd int, stat *unix.Stat_t) error) error {
	source, err := d.openSource(ctx, name)
	if err != nil {
		return classifyOpenError(d, name, d.Wrap("open", name, err))
	}
	defer func() { _ = unix.Close(source) }()
	var stat unix.Stat_t
	if err := unix.Fstat(source, &stat); err != nil {
		return d.Wrap("stat", name, err)
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return ErrChanged
	}
	keepAccessTime(source)
	return read(source, &stat)
}

// openSource does not block on a pipe that is swapped in. It waits while a process such as Samba has a lease.
func (d Dir) openSource(ctx context.Context, name string) (int, error) {
	for {
		fd, err := d.openEntry(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return fd, err
		}
		if err := ctx.Err(); err != nil {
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
		start, end := NextData(source, done, stat)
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

// NextData returns the first range at or after offset that is not a hole. If the filesystem cannot
// report holes, the whole file counts as data.
func NextData(fd int, offset int64, stat *unix.Stat_t) (start, end int64) {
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
