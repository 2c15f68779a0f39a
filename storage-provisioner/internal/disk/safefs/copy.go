//go:build linux

package safefs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// MaxCopyDepth limits the directories that a copy holds open.
	MaxCopyDepth = 1000
	// CopyBatch is how many entries a copy reads from a directory at a time.
	CopyBatch   = 128
	copyHelpers = 3
)

// ErrUncopyable marks a file that cannot be copied with all its contents and attributes.
var ErrUncopyable = errors.New("cannot be copied")

// ErrChanged means that an entry was removed, or changed its type, during the copy.
var ErrChanged = errors.New("was removed or replaced")

// Progress says how far a copy has got. It may be read while the copy runs.
type Progress struct {
	Total          atomic.Pointer[Usage] // nil until the source has been measured
	Bytes, Entries atomic.Int64
}

// CopyOptions configures CopyTree. All fields are required.
type CopyOptions struct {
	Progress   *Progress
	Links      Dir          // an empty folder beside the target that tracks hard links, in place of a table in memory
	BeforeData func() error // called before writing the data of each file that cannot be reflinked
	Step       func()       // called for each batch of the top directory, so that tests can interfere there
}

type copier struct {
	CopyOptions
	ctx     context.Context
	fail    context.CancelCauseFunc
	helpers chan struct{} // limits the extra goroutines
	linking sync.Mutex    // guards the contents of Links

	noReflink, noCopyRange atomic.Bool
}

// CopyTree copies a subdirectory with all its attributes, to a place that no other process can reach.
func (d Dir) CopyTree(ctx context.Context, name string, to Dir, newName string, options CopyOptions) error {
	c := &copier{CopyOptions: options, helpers: make(chan struct{}, copyHelpers)}
	c.ctx, c.fail = context.WithCancelCause(ctx)
	defer c.fail(nil)
	err := c.copyDirectory(d, name, to, newName, 0)
	return cmp.Or(context.Cause(c.ctx), err)
}

func (c *copier) copyDirectory(from Dir, name string, to Dir, newName string, depth int) error {
	if depth > MaxCopyDepth {
		return tooDeep(from, name)
	}
	source, err := from.Open(name)
	if err != nil {
		return classifyOpenError(from, name, err)
	}
	defer source.Close()
	keepAccessTime(source.FD)
	var stat unix.Stat_t
	if err := unix.Fstat(source.FD, &stat); err != nil {
		return source.Wrap("stat", "", err)
	}
	attributes, err := from.SourceAttributes(name, source.FD, &stat)
	if err != nil {
		return from.Wrap("copy", name, err)
	}
	if err := to.Mkdir(newName, privateMode); err != nil {
		return err
	}
	target, err := to.Open(newName)
	if err != nil {
		return err
	}
	defer target.Close()
	if depth == 0 {
		target.RemoveACLs()
	}
	if err := c.copyEntries(source, target, depth+1); err != nil {
		return err
	}
	// Attributes come last, so that the entries neither change the directory's times nor inherit its ACL.
	return from.Wrap("copy", name, to.SetAttributes(newName, target.FD, attributes))
}

// copyEntries copies each batch in another goroutine if the limit allows, and otherwise in this one.
func (c *copier) copyEntries(from, to Dir, depth int) error {
	var helping sync.WaitGroup
	defer helping.Wait()
	copyAll := func(entries []fs.DirEntry) {
		for i := 0; i < len(entries) && c.ctx.Err() == nil; i++ {
			c.copyEntry(from, to, entries[i], depth)
		}
	}
	share := func(entries []fs.DirEntry) {
		select {
		case c.helpers <- struct{}{}:
			helping.Go(func() {
				copyAll(entries)
				<-c.helpers
			})
		default:
			copyAll(entries)
		}
	}
	for c.ctx.Err() == nil {
		entries, err := from.File.ReadDir(CopyBatch)
		if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		if depth == 1 {
			c.Step()
		}
		// Each subdirectory is a batch of its own, since it may hold most of the tree.
		var files []fs.DirEntry
		for i, entry := range entries {
			if entry.IsDir() {
				share(entries[i : i+1])
			} else {
				files = append(files, entry)
			}
		}
		if len(files) == CopyBatch {
			share(files)
		} else {
			copyAll(files)
		}
	}
	return c.ctx.Err()
}

// copyEntry cancels the whole copy if the entry cannot be copied.
func (c *copier) copyEntry(from, to Dir, entry fs.DirEntry, depth int) {
	c.Progress.Entries.Add(1)
	var err error
	switch name := entry.Name(); {
	case entry.IsDir():
		err = c.copyDirectory(from, name, to, name, depth)
	case entry.Type().IsRegular():
		err = c.copyFile(from, to, name)
	default:
		err = c.copySpecial(from, to, name)
	}
	// In a volume that is in use, an entry can disappear or be listed twice.
	if err != nil && !errors.Is(err, ErrChanged) && !errors.Is(err, unix.EEXIST) {
		c.fail(err)
	}
}

func tooDeep(from Dir, name string) error {
	return fmt.Errorf("%.200q %w: its directories are nested more than %d deep", from.Path(name), ErrUncopyable, MaxCopyDepth)
}

func classifyOpenError(from Dir, name string, err error) error {
	switch {
	case errors.Is(err, ErrMount):
		return fmt.Errorf("%.200q %w: it %w", from.Path(name), ErrUncopyable, ErrMount)
	case IsNoDirectory(err), errors.Is(err, unix.ELOOP), errors.Is(err, unix.ENXIO):
		return from.Wrap("copy", name, ErrChanged)
	}
	return err
}

// copySpecial copies a symbolic link, a pipe, a socket or a device, and opens none of them.
func (c *copier) copySpecial(from, to Dir, name string) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(from.FD, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return classifyOpenError(from, name, from.Wrap("stat", name, err))
	}
	return from.Wrap("copy", name, c.copyOnce(to, name, &stat, func() (err error) {
		switch stat.Mode & unix.S_IFMT {
		case unix.S_IFREG, unix.S_IFDIR:
			return ErrChanged
		case unix.S_IFLNK:
			err = copyLink(from, to, name)
		default:
			err = to.Mknod(name, stat.Mode&unix.S_IFMT, stat.Rdev)
		}
		if err != nil {
			return err
		}
		return copyAttributes(-1, -1, from, to, name, &stat)
	}))
}

func copyLink(from, to Dir, name string) error {
	target, err := from.Readlink(name)
	if err != nil {
		return err
	}
	return unix.Symlinkat(target, to.FD, name)
}

// Readlink returns the target of a symbolic link, or ErrChanged if the entry is no link by now.
func (d Dir) Readlink(name string) (string, error) {
	var target [unix.PathMax]byte
	n, err := unix.Readlinkat(d.FD, name, target[:])
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINVAL) {
		return "", ErrChanged
	} else if err != nil {
		return "", err
	}
	return string(target[:n]), nil
}

// Mknod creates a pipe, a socket or a device. kind is the type's bits of a mode.
func (d Dir) Mknod(name string, kind uint32, device uint64) error {
	err := unix.Mknodat(d.FD, name, kind, int(device))
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("the file %w: it is a device, and creating a device requires CAP_MKNOD", ErrUncopyable)
	}
	return err
}

// copyOnce calls create for a file's first name, and creates its other names as hard links.
func (c *copier) copyOnce(to Dir, name string, stat *unix.Stat_t, create func() error) error {
	if stat.Nlink < 2 {
		return create()
	}
	// The modification time distinguishes the file from a later file that reuses its inode number.
	key := fmt.Sprint(stat.Dev, "-", stat.Ino, "-", stat.Mtim.Nano())
	c.linking.Lock()
	defer c.linking.Unlock()
	if err := unix.Linkat(c.Links.FD, key, to.FD, name, 0); !errors.Is(err, unix.ENOENT) {
		return err
	}
	if err := create(); err != nil {
		return err
	}
	return unix.Linkat(to.FD, name, c.Links.FD, key, 0)
}
