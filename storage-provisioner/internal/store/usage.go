//go:build linux

package store

import (
	"errors"
	"io"
	"io/fs"
	"math"

	"golang.org/x/sys/unix"
)

// These bound what a measurement holds in memory, however many files there are.
const (
	maxMeasuredDepth = 128
	maxLinkedFiles   = 4096
	measureBatch     = 128
)

// Usage is what a tree takes on its disk, as du counts it.
type Usage struct {
	Bytes, Inodes int64
	Partial       bool // some of it could not be read, or lies too deep
}

// Covers reports whether u is at least other, in bytes and in inodes.
func (u Usage) Covers(other Usage) bool { return u.Bytes >= other.Bytes && u.Inodes >= other.Inodes }

// Measure adds up the tree at a path in the root, and leaves out what is mounted inside it. It
// calls pace before each entry, and stops with pace's error. It takes no lock.
func (s *Store) Measure(path string, pace func() error) (Usage, error) {
	if !validPath(path) {
		return Usage{}, invalidPath(path)
	}
	return s.measure(path, pace)
}

// MeasureTrash is Measure for an item that Trashed has listed.
func (s *Store) MeasureTrash(item string, pace func() error) (Usage, error) {
	return s.measure(metaFolder+"/"+trashFolder+"/"+item, pace)
}

func (s *Store) measure(path string, pace func() error) (Usage, error) {
	l, err := s.enter()
	if err != nil {
		return Usage{}, err
	}
	defer l.close()
	m := measurement{pace: pace, linked: map[fileID]struct{}{}}
	err = l.root.inParent(path, func(parent dir, name string) error { return m.addDirectory(parent, name, 0) })
	return Usage{int64(math.Round(m.bytes)), int64(math.Round(m.inodes)), m.partial}, err
}

type fileID struct{ device, inode uint64 }

type measurement struct {
	pace    func() error
	stopped error

	bytes, inodes float64
	partial       bool
	linked        map[fileID]struct{} // files of several names that have been counted
	stat          unix.Stat_t
}

func (m *measurement) addDirectory(parent dir, name string, depth int) error {
	d, err := parent.open(name)
	if err != nil {
		return err
	}
	defer d.close()
	keepAccessTime(d.fd)
	if err := unix.Fstat(d.fd, &m.stat); err != nil {
		return d.wrap("stat", "", err)
	}
	m.count(1)
	for {
		names, err := d.file.Readdirnames(measureBatch)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if m.stopped = m.pace(); m.stopped == nil {
				m.add(d, name, depth+1)
			}
			if m.stopped != nil {
				return m.stopped
			}
		}
	}
}

func (m *measurement) add(parent dir, name string, depth int) {
	err := unix.Fstatat(parent.fd, name, &m.stat, unix.AT_SYMLINK_NOFOLLOW)
	switch {
	case err != nil:
	case m.stat.Mode&unix.S_IFMT != unix.S_IFDIR:
		m.count(m.share())
	case depth == maxMeasuredDepth:
		m.partial = true
	default:
		err = m.addDirectory(parent, name, depth)
	}
	// A volume in use changes under the walk.
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errNotDirectory) && !errors.Is(err, errMount) {
		m.partial = true
	}
}

// share returns how much of a file to count under this one of its names. Once there are too many
// to remember, each name gets an equal part: the same sum, if all the names are in the volume.
func (m *measurement) share() float64 {
	if m.stat.Nlink < 2 {
		return 1
	}
	id := fileID{m.stat.Dev, m.stat.Ino}
	if _, counted := m.linked[id]; counted {
		return 0
	}
	if len(m.linked) == maxLinkedFiles {
		return 1 / float64(m.stat.Nlink)
	}
	m.linked[id] = struct{}{}
	return 1
}

// count goes by blocks, so that the holes of a sparse file are left out.
func (m *measurement) count(share float64) {
	m.bytes += float64(m.stat.Blocks) * 512 * share
	m.inodes += share
}

// keepAccessTime stops our reading from making a file look used. It needs to own it, or CAP_FOWNER.
func keepAccessTime(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NOATIME) }
