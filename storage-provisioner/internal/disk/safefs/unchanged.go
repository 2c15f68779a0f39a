//go:build linux

package safefs

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// clockTick is twice the longest step of the clock that gives files their times.
	clockTick = 20 * time.Millisecond
	// maxChangedPaths is how many paths a ChangedError names.
	maxChangedPaths = 20
)

// ChangedError says that a tree changed while it was being read.
type ChangedError struct {
	Paths []string // some of the entries that changed; it is empty if they changed just before the reading began
}

func (e ChangedError) Error() string {
	names := strings.Trim(fmt.Sprintf("%.200q", e.Paths), "[]")
	return cmp.Or(names, "some files") + " changed while the volume was being read"
}

// survey is the state of a tree, in a fixed amount of memory.
type survey struct {
	Usage
	digest      uint64 // of every entry's inode and ctime, in any order
	nanoseconds bool   // the filesystem keeps fractions of a second
	changed     ChangedError
}

var surveySeed = maphash.MakeSeed()

// Watch returns the size of a directory or a file, and a check that returns a ChangedError if any entry has changed
// since. That relies on ctime, which no program can set. Waiting for the clock makes a later change give another
// ctime. The sync makes the next write to a mapped page set the ctime as well.
func (d Dir) Watch(ctx context.Context, name string) (total Usage, check func() error, err error) {
	before, err := d.survey(ctx, name, time.Time{})
	if err != nil {
		return total, nil, err
	}
	since := time.Now().Add(clockTick / 2)
	if !before.nanoseconds {
		since = since.Truncate(time.Second).Add(time.Second)
	}
	time.Sleep(time.Until(since) + clockTick/2)
	return before.Usage, func() error {
		after, err := d.survey(ctx, name, since)
		if err == nil && after.digest != before.digest {
			return after.changed
		}
		return err
	}, d.SyncFilesystem()
}

// survey also lists some of the entries that have changed since a time.
func (d Dir) survey(ctx context.Context, name string, since time.Time) (s survey, err error) {
	err = d.Walk(name, func(e *Entry) error {
		links := int64(1)
		if !e.IsDir() {
			links = max(1, int64(e.Nlink))
		}
		s.Bytes, s.Inodes = s.Bytes+e.Blocks*512/links, s.Inodes+1
		s.digest += maphash.Comparable(surveySeed, [2]int64{int64(e.Ino), e.Ctim.Nano()})
		s.nanoseconds = s.nanoseconds || e.Ctim.Nsec != 0
		if len(s.changed.Paths) < maxChangedPaths && !time.Unix(e.Ctim.Unix()).Before(since) {
			s.changed.Paths = append(s.changed.Paths, strings.TrimPrefix(e.Path, "./"))
		}
		return ctx.Err()
	})
	return s, err
}

// ShowsEveryChange reports whether Watch is sound on the directory's filesystem. On tmpfs a write
// to a mapped page sets no ctime, and on a network filesystem the times are cached.
func (d Dir) ShowsEveryChange() bool {
	var stat unix.Statfs_t
	_ = unix.Fstatfs(d.FD, &stat) // a failure leaves a type that is not listed
	switch uint32(stat.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.OVERLAYFS_SUPER_MAGIC:
		return true
	}
	return false
}
