//go:build linux

package safefs

import (
	"errors"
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

// Measure adds up the tree of a subdirectory, without whatever is mounted inside it. It calls pace
// before each entry, and stops if pace returns an error.
func (d Dir) Measure(name string, pace func() error) (Usage, error) {
	m := measurement{pace: pace, linked: map[[2]uint64]bool{}}
	err := m.addDirectory(d, name, 0)
	return Usage{int64(math.Round(m.bytes)), int64(math.Round(m.inodes)), m.partial}, err
}

type measurement struct {
	pace    func() error
	stopped error

	bytes, inodes float64
	partial       bool
	linked        map[[2]uint64]bool // the device and inode of the hard-linked files that have been counted
	stat          unix.Stat_t
}

func (m *measurement) addDirectory(parent Dir, name string, depth int) error {
	d, err := parent.Open(name)
	if err != nil {
		return err
	}
	defer d.Close()
	keepAccessTime(d.FD)
	if err := unix.Fstat(d.FD, &m.stat); err != nil {
		return d.Wrap("stat", "", err)
	}
	m.count(1)
	return d.eachName(func(name string) error {
		if m.stopped = m.pace(); m.stopped == nil {
			m.add(d, name, depth+1)
		}
		return m.stopped
	})
}

func (m *measurement) add(parent Dir, name string, depth int) {
	err := unix.Fstatat(parent.FD, name, &m.stat, unix.AT_SYMLINK_NOFOLLOW)
	switch {
	case err != nil:
	case m.stat.Mode&unix.S_IFMT != unix.S_IFDIR:
		m.count(m.share())
	case depth == maxMeasuredDepth:
		m.partial = true
	default:
		err = m.addDirectory(parent, name, depth)
	}
	// Entries of a volume that is in use can disappear or be replaced during the walk.
	if err != nil && !IsNoDirectory(err) && !errors.Is(err, ErrMount) {
		m.partial = true
	}
}

// share returns the fraction of the current file to count for this hard link. Beyond maxLinkedFiles,
// each link counts for an equal part, which gives the same sum if all links are inside the tree.
func (m *measurement) share() float64 {
	if m.stat.Nlink < 2 {
		return 1
	}
	id := [2]uint64{m.stat.Dev, m.stat.Ino}
	if m.linked[id] {
		return 0
	}
	if len(m.linked) == maxLinkedFiles {
		return 1 / float64(m.stat.Nlink)
	}
	m.linked[id] = true
	return 1
}

// count adds allocated blocks, so that the holes of a sparse file are left out.
func (m *measurement) count(share float64) {
	m.bytes += float64(m.stat.Blocks) * 512 * share
	m.inodes += share
}

// keepAccessTime stops reads from updating a file's atime. It works for the owner, or with CAP_FOWNER.
func keepAccessTime(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NOATIME) }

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
	return describeFilesystem(&stat), err
}

// Filesystem describes the filesystem that holds the directory.
func (d Dir) Filesystem() (Filesystem, error) {
	var stat unix.Statfs_t
	err := unix.Fstatfs(d.FD, &stat)
	return describeFilesystem(&stat), d.Wrap("statfs", "", err)
}

func describeFilesystem(stat *unix.Statfs_t) Filesystem {
	bytes := func(blocks uint64) int64 { return int64(blocks * uint64(stat.Frsize)) }
	kind := uint32(stat.Type)
	return Filesystem{
		Size: bytes(stat.Blocks), Used: bytes(stat.Blocks - stat.Bfree), Free: bytes(stat.Bavail),
		Inodes: int64(stat.Files), FreeInodes: int64(min(stat.Ffree, math.MaxInt64/2)), Ext4: kind == unix.EXT4_SUPER_MAGIC,
		InMemory: kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC, Overlay: kind == unix.OVERLAYFS_SUPER_MAGIC,
		SharesBlocks: kind == unix.XFS_SUPER_MAGIC || kind == unix.BTRFS_SUPER_MAGIC,
	}
}

// OnTopMount reports whether path is certain to be on the same mount as "/".
func OnTopMount(path string) bool {
	top, err := OpenRoot("/")
	if err != nil {
		return false
	}
	defer top.Close()
	return top.InParent(strings.TrimPrefix(path, "/")+"/.", func(Dir, string) error { return nil }) == nil
}
