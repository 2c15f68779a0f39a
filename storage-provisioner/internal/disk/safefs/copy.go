//go:build linux

package safefs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// CopyBatch is how many entries a copy reads from a directory at a time.
	CopyBatch   = 128
	copyHelpers = 3
)

// Progress says how far a copy has got. It may be read while the copy runs.
type Progress struct {
	Total          atomic.Pointer[Usage] // nil until the source has been measured
	Bytes, Entries atomic.Int64
}

// Copier copies a directory or a file in passes, to a place that no other process can reach. Each pass is a call of
// Watch and then of CopyTree or CopyInto. The first pass copies everything, and each later one only what has changed.
type Copier struct {
	From       Dir
	Name       string
	Live       bool // changes are accepted, so Watch only measures
	Progress   *Progress
	Links      Dir          // an empty folder beside the target that tracks hard links, in place of a table in memory
	BeforeData func() error // called before writing the data of each file that cannot be reflinked
	Step       func()       // called for each batch of the top directory, so that tests can interfere there

	passes         int64
	this, previous pass

	ctx     context.Context
	fail    context.CancelCauseFunc
	helpers chan struct{} // limits the extra goroutines
	linking sync.Mutex    // guards the contents of Links
	noting  sync.Mutex    // guards this.directories

	isImage bool // the target must keep its own blocks, unless it is reflinked as a whole
}

// run returns the first error of any goroutine of a pass.
func (c *Copier) run(ctx context.Context, work func(top *Entry) error) error {
	c.helpers = make(chan struct{}, copyHelpers)
	c.ctx, c.fail = context.WithCancelCause(ctx)
	defer c.fail(nil)
	err := work(c.From.top(c.Name))
	return cmp.Or(context.Cause(c.ctx), err)
}

// share works in another goroutine if the limit allows, and otherwise in this one.
func (c *Copier) share(helping *sync.WaitGroup, work func()) {
	select {
	case c.helpers <- struct{}{}:
		helping.Go(func() {
			work()
			<-c.helpers
		})
	default:
		work()
	}
}

// CopyTree copies a directory with all its attributes.
func (c *Copier) CopyTree(ctx context.Context, to Dir, name string) error {
	return c.run(ctx, func(top *Entry) error { return c.copyDirectory(top, to, name) })
}

func (c *Copier) copyDirectory(from *Entry, to Dir, name string) error {
	return from.enter(func(source Dir) error {
		if !c.note(from) {
			return ErrChanged
		}
		err := to.Mkdir(name, privateMode)
		if errors.Is(err, unix.EEXIST) {
			err = c.refreshDirectory(from, source, to, name)
		}
		if err == nil {
			err = to.In(name, func(target Dir) error { return c.copyEntries(from, source, target) })
		}
		if err != nil {
			return err
		}
		// Attributes come last, so that the entries neither change the directory's times nor inherit its ACL, and so
		// that those of all the directories above are not in memory meanwhile.
		attributes, err := from.Attributes()
		if err != nil {
			return err
		}
		return source.Wrap("copy", "", to.SetAttributes(name, attributes))
	})
}

// copyEntries copies the subdirectories, and the files that the target lacks. It replaces nothing, since another
// goroutine may be about to set the mode of that name, and would follow a link.
func (c *Copier) copyEntries(parent *Entry, from, to Dir) error {
	if parent.depth == 0 {
		to.RemoveACLs()
	}
	var helping sync.WaitGroup
	defer helping.Wait()
	copyAll := func(entries ...fs.DirEntry) {
		for _, listed := range entries {
			// In a volume that is in use, an entry can disappear or be listed twice.
			err := c.copyEntry(parent.child(from, listed.Name()), listed.Type(), to)
			if Ignore(err, ErrChanged) != nil && !errors.Is(err, unix.EEXIST) {
				c.fail(err)
			}
		}
	}
	for c.ctx.Err() == nil {
		entries, err := from.File.ReadDir(CopyBatch)
		if endsListing(err) {
			return nil
		} else if err != nil {
			return err
		}
		if parent.depth == 0 {
			c.Step()
		}
		// Each subdirectory is a batch of its own, since it may hold most of the tree.
		var files []fs.DirEntry
		for _, entry := range entries {
			if entry.IsDir() {
				c.share(&helping, func() { copyAll(entry) })
			} else {
				files = append(files, entry)
			}
		}
		if len(files) == CopyBatch {
			c.share(&helping, func() { copyAll(files...) })
		} else {
			copyAll(files...)
		}
	}
	return c.ctx.Err()
}

// copyEntry takes the type that the directory's listing gave.
func (c *Copier) copyEntry(from *Entry, listed fs.FileMode, to Dir) error {
	if err := c.ctx.Err(); err != nil {
		return err
	} else if c.passes == 1 || !to.Has(from.Name) {
		c.Progress.Entries.Add(1)
	} else if !listed.IsDir() {
		return nil
	}
	if listed.IsDir() {
		return c.copyDirectory(from, to, from.Name)
	} else if !listed.IsRegular() {
		if err := from.lookUp(); err != nil || from.IsDir() {
			return cmp.Or(err, ErrChanged)
		}
	}
	return from.WithFile(c.ctx, func() error {
		attributes, err := from.Attributes()
		if err != nil {
			return err
		}
		return from.Parent.Wrap("copy", from.Name, c.copyOnce(from, to, func() error {
			return to.Create(from.Name, attributes, func(target int) error { return c.copyData(from, target) })
		}))
	})
}

// copyOnce calls create for a file's first name, and creates its other names as hard links.
func (c *Copier) copyOnce(from *Entry, to Dir, create func() error) error {
	if from.Nlink < 2 {
		return create()
	}
	// Later passes may link to this copy for as long as the ctime stays, unless the file is changing during this one.
	version := c.passes
	if c.this.follows(from) {
		version = from.Ctim.Nano()
	}
	key := fmt.Sprint(from.Identity(), "-", version)
	c.linking.Lock()
	defer c.linking.Unlock()
	if err := unix.Linkat(c.Links.FD, key, to.FD, from.Name, 0); !errors.Is(err, unix.ENOENT) {
		return err
	} else if err := create(); err != nil {
		return err
	}
	return unix.Linkat(to.FD, from.Name, c.Links.FD, key, 0)
}
