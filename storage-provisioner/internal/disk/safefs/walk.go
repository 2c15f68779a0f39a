//go:build linux

package safefs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

const leasePause = 20 * time.Millisecond

var (
	// ErrUncopyable marks a file that cannot be copied with all its contents and attributes.
	ErrUncopyable = errors.New("cannot be copied")
	// ErrChanged means that an entry was removed, or changed its type, while its tree was being read.
	ErrChanged = errors.New("was removed or replaced")
)

// Entry is a file of any type in a tree that is being read. It is valid only during the call that is given it.
type Entry struct {
	Parent Dir
	Name   string
	Path   string // "." for the top, and "./a/b" below it
	FD     int    // valid only while the entry is open
	unix.Stat_t
	depth int
}

func (d Dir) top(name string) *Entry { return &Entry{Parent: d, Name: name, Path: "."} }

func (e *Entry) child(dir Dir, name string) *Entry {
	return &Entry{Parent: dir, Name: name, Path: e.Path + "/" + name, depth: e.depth + 1}
}

// Kind returns the bits of the mode that give the entry's type.
func (e *Entry) Kind() uint32 { return e.Mode & unix.S_IFMT }

// IsDir reports whether the entry is a directory.
func (e *Entry) IsDir() bool { return e.Kind() == unix.S_IFDIR }

// Identity is the same for all hard links of a file. It has the device, because each subvolume of btrfs has its own
// inode numbers, and the modification time, because a later file may reuse the number.
func (e *Entry) Identity() string { return fmt.Sprint(e.Dev, "-", e.Ino, "-", e.Mtim.Nano()) }

// Walk calls visit for an entry and everything below it, and for each directory before its entries. It
// skips an entry below the top that vanishes, or for which visit returns ErrChanged. It fails at a mount point.
func (d Dir) Walk(name string, visit func(*Entry) error) error {
	return d.top(name).walk(visit, func(err error) error { return Ignore(err, ErrChanged) })
}

// walk passes the result of each entry below e through filter, and stops if an error remains.
func (e *Entry) walk(visit func(*Entry) error, filter func(error) error) error {
	if err := e.lookUp(); err != nil {
		return err
	} else if !e.IsDir() {
		return visit(e)
	}
	return e.enter(func(dir Dir) error {
		if err := visit(e); err != nil {
			return err
		}
		return dir.eachName(func(name string) error { return filter(e.child(dir, name).walk(visit, filter)) })
	})
}

func (e *Entry) lookUp() error {
	return e.explain(e.Parent.Wrap(
		"stat", e.Name, unix.Fstatat(e.Parent.FD, e.Name, &e.Stat_t, unix.AT_SYMLINK_NOFOLLOW)))
}

// enter calls act while the entry is open as a directory.
func (e *Entry) enter(act func(Dir) error) error {
	if e.depth > MaxCopyDepth {
		return fmt.Errorf("%.200q %w: its directories are nested more than %d deep",
			e.Parent.Path(e.Name), ErrUncopyable, MaxCopyDepth)
	}
	dir, err := e.Parent.Open(e.Name)
	if err != nil {
		return e.explain(err)
	}
	defer dir.Close()
	if err := e.setOpen(dir.FD, unix.S_IFDIR); err != nil {
		return err
	}
	return act(dir)
}

// WithFile calls act while an entry that is no directory is open. An entry that has not been looked up is expected to
// be a regular file. It returns ErrChanged if the entry has another type by now. It does not block on a pipe that is
// swapped in, and it waits while a process such as Samba has a lease.
func (e *Entry) WithFile(ctx context.Context, act func() error) error {
	// O_PATH neither follows a link nor has any effect on a device.
	kind, flags := cmp.Or(e.Kind(), unix.S_IFREG), unix.O_PATH
	if kind == unix.S_IFREG {
		flags = unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY
	}
	for ; ctx.Err() == nil; time.Sleep(leasePause) {
		fd, err := e.Parent.openEntry(e.Name, flags)
		if errors.Is(err, unix.EWOULDBLOCK) {
			continue
		} else if err != nil {
			return e.explain(e.Parent.Wrap("open", e.Name, err))
		}
		if err = e.setOpen(fd, kind); err == nil {
			err = act()
		}
		_ = unix.Close(fd)
		return err
	}
	return ctx.Err()
}

// setOpen describes the file that was really opened, which may not be the one that was listed.
func (e *Entry) setOpen(fd int, kind uint32) error {
	if err := unix.Fstat(fd, &e.Stat_t); err != nil || e.Kind() != kind {
		return e.Parent.Wrap("stat", e.Name, cmp.Or(err, ErrChanged))
	}
	e.FD = fd
	// Reads are to leave the file's atime as it is. That works for the owner, or with CAP_FOWNER.
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NOATIME)
	return nil
}

// explain says what a failure to reach the entry means for a copy.
func (e *Entry) explain(err error) error {
	switch {
	case errors.Is(err, ErrMount):
		return fmt.Errorf("%.200q %w: it %w", e.Parent.Path(e.Name), ErrUncopyable, ErrMount)
	case IsNoDirectory(err), errors.Is(err, unix.ELOOP), errors.Is(err, unix.ENXIO):
		return e.Parent.Wrap("copy", e.Name, ErrChanged)
	}
	return err
}
