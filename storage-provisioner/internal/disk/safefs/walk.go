//go:build linux

package safefs

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sys/unix"
)

// Entry is what Walk has found. It is valid only during the call that is given it.
type Entry struct {
	Parent Dir
	Name   string
	Path   string // "." for the top, and "./a/b" below it
	Stat   unix.Stat_t
	FD     int // of a directory, and otherwise -1
}

// Walk calls visit for an entry and everything below it, and for each directory before its entries. It
// skips an entry below the top that vanishes, or for which visit returns ErrChanged. It fails at a mount point.
func (d Dir) Walk(ctx context.Context, name string, visit func(*Entry) error) error {
	return d.walk(ctx, name, ".", 0, visit)
}

func (d Dir) walk(ctx context.Context, name, path string, depth int, visit func(*Entry) error) error {
	entry := Entry{Parent: d, Name: name, Path: path, FD: -1}
	switch err := unix.Fstatat(d.FD, name, &entry.Stat, unix.AT_SYMLINK_NOFOLLOW); {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return classifyOpenError(d, name, d.Wrap("stat", name, err))
	case entry.Stat.Mode&unix.S_IFMT != unix.S_IFDIR:
		return visit(&entry)
	case depth > MaxCopyDepth:
		return tooDeep(d, name)
	}
	sub, err := d.Open(name)
	if err != nil {
		return classifyOpenError(d, name, err)
	}
	defer sub.Close()
	keepAccessTime(sub.FD)
	entry.FD = sub.FD
	if err := visit(&entry); err != nil {
		return err
	}
	var failure error
	err = sub.eachName(func(name string) error {
		if err := sub.walk(ctx, name, path+"/"+name, depth+1, visit); !errors.Is(err, ErrChanged) {
			failure = err
		}
		return failure
	})
	return cmp.Or(failure, IgnoreMissing(err)) // listing a directory that has just been removed fails with ENOENT
}
