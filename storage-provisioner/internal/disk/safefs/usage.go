//go:build linux

package safefs

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"strings"

	"golang.org/x/sys/unix"
)

// These limit the memory of a measurement, however many files there are.
const (
	maxMeasuredDepth = 128
	maxLinkedFiles   = 4096
)

// Usage is the disk space of a tree, as du counts it.
type Usage struct {
	Bytes, Inodes int64
	Partial       bool // part of the tree could not be read, or is nested too deeply
}

// Measure adds up the tree of the directory at path, without whatever is mounted inside it. It calls pace
// before each entry, and stops if pace returns an error.
func (d Dir) Measure(path string, pace func() error) (usage Usage, err error) {
	var bytes, inodes float64
	var stopped error
	linked := countedLinks{}
	count := func(e *Entry) error {
		if stopped = pace(); stopped != nil || e.IsDir() && e.depth == maxMeasuredDepth {
			return cmp.Or(stopped, fs.SkipDir)
		}
		// Allocated blocks are counted, so that the holes of a sparse file are left out.
		share := linked.share(e)
		bytes, inodes = bytes+float64(e.Blocks)*512*share, inodes+share
		return nil
	}
	skip := func(err error) error {
		if Ignore(err, ErrChanged) != nil && !errors.Is(err, ErrMount) {
			usage.Partial = true
		}
		return stopped
	}
	err = d.In(path, func(dir Dir) error { return dir.top(".").walk(count, skip) })
	usage.Bytes, usage.Inodes = int64(math.Round(bytes)), int64(math.Round(inodes))
	return usage, err
}

// countedLinks has the device and inode of the hard-linked files that have been counted.
type countedLinks map[[2]uint64]bool

// share returns the fraction of a file to count for this hard link. Beyond maxLinkedFiles, each link
// counts for an equal part, which gives the same sum if all links are inside the tree.
func (counted countedLinks) share(e *Entry) float64 {
	switch id := [2]uint64{e.Dev, e.Ino}; {
	case e.Nlink < 2, e.IsDir():
	case counted[id]:
		return 0
	case len(counted) == maxLinkedFiles:
		return 1 / float64(e.Nlink)
	default:
		counted[id] = true
	}
	return 1
}

// Filesystem is the result of statfs. Free excludes the blocks that are reserved for the root user.
type Filesystem struct {
	Size, Used, Free   int64
	Inodes, FreeInodes int64

	InMemory, Overlay, Ext4 bool
	SharesBlocks            bool // a copy of a file may take no space of its own
}

// FilesystemAt describes the filesystem that holds path.
func FilesystemAt(path string) (Filesystem, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(path, &stat)
	bytes := func(blocks uint64) int64 { return int64(blocks * uint64(stat.Frsize)) }
	kind := uint32(stat.Type)
	return Filesystem{
		Size: bytes(stat.Blocks), Used: bytes(stat.Blocks - stat.Bfree), Free: bytes(stat.Bavail),
		Inodes: int64(stat.Files), FreeInodes: int64(min(stat.Ffree, math.MaxInt64/2)),
		Ext4:     kind == unix.EXT4_SUPER_MAGIC,
		InMemory: kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC, Overlay: kind == unix.OVERLAYFS_SUPER_MAGIC,
		SharesBlocks: kind == unix.XFS_SUPER_MAGIC || kind == unix.BTRFS_SUPER_MAGIC,
	}, err
}

// OnTopMount reports whether path is certain to be on the same mount as "/".
func OnTopMount(path string) bool {
	return InRoot("/", func(top Dir) error {
		_, err := top.Stat(strings.TrimPrefix(path, "/") + "/.")
		return err
	}) == nil
}
