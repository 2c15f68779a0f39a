//go:build linux

package store

import (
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
	// maxCopyDepth bounds the directories that a copy holds open.
	maxCopyDepth = 1000
	copyBatch    = 128
	copyHelpers  = 3
)

// ErrUncopyable marks something in a volume that a copy could not have in full.
var ErrUncopyable = errors.New("cannot be copied")

// errChanged means that an entry went, or became something else, under the walk.
var errChanged = errors.New("was removed or replaced")

// copier copies one untrusted tree to a place that nobody else can reach.
type copier struct {
	ctx        context.Context
	fail       context.CancelCauseFunc
	progress   *Progress
	step       func()
	beforeData func() error // called before any block is written
	helpers    chan struct{}

	noReflink, noCopyRange atomic.Bool

	// links has a name for each file of several names that has been copied, so that no table is needed.
	links   dir
	linking sync.Mutex
}

func newCopier(ctx context.Context, progress *Progress, step func(), beforeData func() error) *copier {
	c := &copier{progress: progress, step: step, beforeData: beforeData, helpers: make(chan struct{}, copyHelpers)}
	c.ctx, c.fail = context.WithCancelCause(ctx)
	return c
}

func (c *copier) copyTree(from dir, name string, to dir, newName string) error {
	if err := c.copyDirectory(from, name, to, newName, 0); err != nil {
		c.fail(err)
	}
	return context.Cause(c.ctx)
}

func (c *copier) copyDirectory(from dir, name string, to dir, newName string, depth int) error {
	if depth > maxCopyDepth {
		return fmt.Errorf("%.200q %w: it has folders more than %d deep", from.path(name), ErrUncopyable, maxCopyDepth)
	}
	source, err := from.open(name)
	if err != nil {
		return whyNotOpened(from, name, err)
	}
	defer source.close()
	keepAccessTime(source.fd)
	var stat unix.Stat_t
	if err := unix.Fstat(source.fd, &stat); err != nil {
		return source.wrap("stat", "", err)
	}
	if err := to.mkdir(newName, privateMode); err != nil {
		return err
	}
	target, err := to.open(newName)
	if err != nil {
		return err
	}
	defer target.close()
	if depth == 0 {
		dropInheritedACLs(target.fd)
	}
	if err := c.copyEntries(source, target, depth+1); err != nil {
		return err
	}
	// Last, so that the entries neither change its times nor inherit its group and ACL.
	return from.wrap("copy", name, copyAttributes(source.fd, target.fd, to, newName, &stat))
}

// copyEntries hands each batch to a helper if one is free, and otherwise copies it itself.
func (c *copier) copyEntries(from, to dir, depth int) error {
	var helping sync.WaitGroup
	defer helping.Wait()
	copyAll := func(entries []fs.DirEntry) {
		for _, entry := range entries {
			if err := c.copyEntry(from, to, entry, depth); err != nil {
				c.fail(err)
				return
			}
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
		entries, err := from.file.ReadDir(copyBatch)
		if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		if depth == 1 {
			c.step()
		}
		// Each directory is shared out by itself, since it may hold the bulk of the tree.
		var files []fs.DirEntry
		for i, entry := range entries {
			if entry.IsDir() {
				share(entries[i : i+1])
			} else {
				files = append(files, entry)
			}
		}
		if len(files) == copyBatch {
			share(files)
		} else {
			copyAll(files)
		}
	}
	return c.ctx.Err()
}

func (c *copier) copyEntry(from, to dir, entry fs.DirEntry, depth int) error {
	if err := c.ctx.Err(); err != nil {
		return err
	}
	c.progress.Entries.Add(1)
	var err error
	switch name := entry.Name(); {
	case entry.IsDir():
		err = c.copyDirectory(from, name, to, name, depth)
	case entry.Type().IsRegular():
		err = c.copyFile(from, to, name)
	default:
		err = c.copySpecial(from, to, name)
	}
	// In a volume that is in use, a name can go, or be listed twice.
	if errors.Is(err, errChanged) || errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

func whyNotOpened(from dir, name string, err error) error {
	switch {
	case errors.Is(err, errMount):
		return fmt.Errorf("%.200q %w: it %w", from.path(name), ErrUncopyable, errMount)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, errNotDirectory), errors.Is(err, unix.ELOOP), errors.Is(err, unix.ENXIO):
		return from.wrap("copy", name, errChanged)
	}
	return err
}

// copySpecial copies a symbolic link, a pipe, a socket or a device, and opens none of them.
func (c *copier) copySpecial(from, to dir, name string) error {
	var stat unix.Stat_t
	if err := unix.Fstatat(from.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return whyNotOpened(from, name, from.wrap("stat", name, err))
	}
	return from.wrap("copy", name, c.copyOnce(to, name, &stat, func() (err error) {
		switch kind := stat.Mode & unix.S_IFMT; kind {
		case unix.S_IFREG, unix.S_IFDIR:
			return errChanged
		case unix.S_IFLNK:
			err = copyLink(from, to, name)
		default:
			if err = unix.Mknodat(to.fd, name, kind, int(stat.Rdev)); errors.Is(err, unix.EPERM) {
				err = fmt.Errorf("it %w: it is a device, which takes CAP_MKNOD", ErrUncopyable)
			}
		}
		if err != nil {
			return err
		}
		return copyAttributes(-1, -1, to, name, &stat)
	}))
}

func copyLink(from, to dir, name string) error {
	var target [unix.PathMax]byte
	n, err := unix.Readlinkat(from.fd, name, target[:])
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINVAL) {
		return errChanged
	} else if err != nil {
		return err
	}
	return unix.Symlinkat(string(target[:n]), to.fd, name)
}

// copyOnce calls create for the first name of a file, and makes hard links of the others.
func (c *copier) copyOnce(to dir, name string, stat *unix.Stat_t, create func() error) error {
	if stat.Nlink < 2 {
		return create()
	}
	// The time tells a file from a later one that was given its inode.
	key := fmt.Sprint(stat.Dev, "-", stat.Ino, "-", stat.Mtim.Nano())
	c.linking.Lock()
	defer c.linking.Unlock()
	if err := unix.Linkat(c.links.fd, key, to.fd, name, 0); !errors.Is(err, unix.ENOENT) {
		return err
	}
	if err := create(); err != nil {
		return err
	}
	return unix.Linkat(to.fd, name, c.links.fd, key, 0)
}
