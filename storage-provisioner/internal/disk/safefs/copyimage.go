//go:build linux

package safefs

import (
	"context"
	"io"

	"golang.org/x/sys/unix"
)

// CopyInto writes the data of a file over the start of an existing file that holds only zeros.
// Unlike CopyTree it shares no blocks, so the target keeps the space that is reserved for it.
func (d Dir) CopyInto(ctx context.Context, name string, to Dir, targetName string, progress *Progress) error {
	source, err := d.OpenFile(name, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := to.OpenFile(targetName, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer func() { _ = target.Close() }()
	var stat unix.Stat_t
	if err := unix.Fstat(int(source.Fd()), &stat); err != nil {
		return d.Wrap("stat", name, err)
	}
	buffer := make([]byte, bufferSize)
	for done := int64(0); done < stat.Size; progress.Bytes.Store(done) {
		start, end := NextData(int(source.Fd()), done, &stat)
		done = min(end, start+CopyChunk)
		if _, err := io.CopyBuffer(io.NewOffsetWriter(target, start), io.NewSectionReader(source, start, done-start), buffer); err != nil {
			return err
		} else if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return target.Sync()
}

// FileSize returns the length of a file, and what it takes of the disk.
func (d Dir) FileSize(name string) (length, onDisk int64, err error) {
	var stat unix.Stat_t
	err = unix.Fstatat(d.FD, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return stat.Size, stat.Blocks * 512, d.Wrap("stat", name, err)
}
