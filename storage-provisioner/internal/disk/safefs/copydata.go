//go:build linux

package safefs

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// CopyChunk is how many bytes are copied between two checks for cancellation.
	CopyChunk = 8 << 20
	// maxExtents limits the memory for one file.
	maxExtents = 64 << 10
)

// CopyInto writes the data of a file over the start of an existing file that at first holds only zeros.
// Without mayShare it shares no blocks, so both files keep the space that is reserved for them.
func (c *Copier) CopyInto(ctx context.Context, to Dir, name string, mayShare bool) error {
	c.isImage = true
	return c.run(ctx, func(from *Entry) error {
		return from.WithFile(ctx, func() error {
			return to.WithFile(name, unix.O_RDWR, func(target *os.File) error {
				if c.previous.follows(from) || mayShare && c.reflink(from, int(target.Fd())) {
					return nil
				} else if c.passes > 1 {
					return c.patch(from, target)
				}
				_ = unix.Fadvise(from.FD, 0, 0, unix.FADV_DONTNEED) // see eachChunk
				_, err := c.copyExtents(from, int(target.Fd()))
				return c.From.Wrap("copy", c.Name, err)
			})
		})
	})
}

// copyData copies the file at the size that it had when it was opened.
func (c *Copier) copyData(from *Entry, target int) error {
	if from.Size == 0 || c.reflink(from, target) {
		return nil
	} else if err := c.BeforeData(); err != nil {
		return err
	} else if last, err := c.copyExtents(from, target); err != nil || last == from.Size {
		return err
	}
	return unix.Ftruncate(target, from.Size)
}

// reflink reports whether the target now shares all blocks of the file.
func (c *Copier) reflink(from *Entry, target int) bool {
	err := unix.IoctlFileClone(target, from.FD)
	if err == nil && c.passes == 1 {
		c.Progress.Bytes.Add(from.Blocks * 512)
	}
	return err == nil
}

// copyExtents returns where the file's last data ends.
func (c *Copier) copyExtents(from *Entry, target int) (last int64, err error) {
	// Progress.Total counts allocated blocks, so the last block is counted in full.
	uncounted := from.Blocks * 512
	err = from.eachChunk(func(start, end int64) error {
		for last = end; start < end; {
			n, err := c.copyRange(from.FD, target, start, int(end-start))
			if err != nil || n == 0 { // with no error, the file has shrunk
				return err
			}
			start, uncounted = start+int64(n), uncounted-int64(n)
			c.Progress.Bytes.Add(int64(n))
		}
		return nil
	}, from.FD)
	c.Progress.Bytes.Add(max(0, uncounted))
	return last, err
}

// eachChunk calls act for the ranges of the entry in which any of the files has data. It finds the data before any is
// read. Space that is reserved and unwritten is a hole only until it is in the cache, where reading ahead would put one
// part after another.
func (e *Entry) eachChunk(act func(start, end int64) error, files ...int) (err error) {
	for offset := int64(0); err == nil && offset < e.Size; {
		var extents [][2]int64
		for offset < e.Size && len(extents) < maxExtents {
			first := [2]int64{e.Size, e.Size}
			for _, fd := range files {
				if start, end := NextData(fd, offset, e.Size); start < first[0] {
					first = [2]int64{start, end}
				}
			}
			extents, offset = append(extents, first), first[1]
		}
		for _, extent := range extents {
			for start, end := extent[0], extent[1]; err == nil && start < end; start += CopyChunk {
				err = act(start, min(start+CopyChunk, end))
			}
		}
	}
	return err
}

// NextData returns the first range at or after offset that is not a hole, in a file of that size. If the filesystem
// cannot report holes, the whole file counts as data.
func NextData(fd int, offset, size int64) (start, end int64) {
	start, err := unix.Seek(fd, offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size, size
	} else if err != nil {
		return offset, size
	}
	if end, err = unix.Seek(fd, start, unix.SEEK_HOLE); err != nil || end <= start {
		return start, size
	}
	return start, min(end, size)
}

func (c *Copier) copyRange(source, target int, offset int64, length int) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	// copy_file_range shares blocks where it can. It fails across filesystems and on old kernels, and a real I/O error
	// recurs below.
	if !c.isImage {
		if n, _ := unix.CopyFileRange(source, new(offset), target, new(offset), length, 0); n > 0 {
			if n == CopyChunk {
				// Start writeback while the rest is copied. The sync at the end reports any failure.
				_ = unix.SyncFileRange(target, offset, CopyChunk, unix.SYNC_FILE_RANGE_WRITE)
			}
			return n, nil
		}
	}
	var buffer [128 << 10]byte // the largest that stays on the stack, so that a long copy leaves no garbage
	n, err := unix.Pread(source, buffer[:min(length, len(buffer))], offset)
	if err != nil || n == 0 {
		return 0, err
	}
	return unix.Pwrite(target, buffer[:n], offset)
}
