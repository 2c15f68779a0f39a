//go:build linux

package safefs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// This file brings the target of an earlier pass up to date.

// patchBlock is how much is written for one byte that differs.
const patchBlock = 4096

// pass is what the next pass has to know of one.
type pass struct {
	began time.Time // zero if the source's filesystem could hide a change
	// directories has the device and inode for the hash of each path, because renaming a directory leaves the ctimes
	// of its entries as they are.
	directories map[uint64][2]uint64
}

// follows reports whether the pass is known to have begun after the last change of an entry.
func (p pass) follows(e *Entry) bool { return p.began.After(time.Unix(e.Ctim.Unix())) }

// Watch begins a pass, and is otherwise Dir.Watch.
func (c *Copier) Watch(ctx context.Context) (total Usage, check func() error, err error) {
	c.passes++
	c.previous, c.this = c.this, pass{directories: map[uint64][2]uint64{}}
	if c.Live {
		found, err := c.From.survey(ctx, c.Name, time.Time{})
		return found.Usage, func() error { return nil }, err
	}
	now := time.Now()
	if c.From.ShowsEveryChange() {
		c.this.began = now
	}
	// If the clock was set back, a new change can have an old ctime. Round drops the monotonic reading.
	if now.Sub(c.previous.began)-now.Round(0).Sub(c.previous.began) > clockTick/2 {
		c.previous = pass{}
	}
	return c.From.Watch(ctx, c.Name)
}

// note remembers an open directory. It reports false if its path has been listed before in this pass.
func (c *Copier) note(dir *Entry) bool {
	c.noting.Lock()
	defer c.noting.Unlock()
	key := maphash.String(surveySeed, dir.Path)
	_, repeated := c.this.directories[key]
	if !repeated {
		c.this.directories[key] = [2]uint64{dir.Dev, dir.Ino}
	}
	return !repeated
}

// refreshDirectory patches the changed files that the copy of a directory has, and removes the entries that it cannot
// patch. It leaves subdirectories and missing files to copyEntries.
func (c *Copier) refreshDirectory(from *Entry, source, to Dir, name string) error {
	if err := to.reuse(name, from); err != nil {
		return err
	}
	isSame := c.previous.directories[maphash.String(surveySeed, from.Path)] == [2]uint64{from.Dev, from.Ino}
	return to.In(name, func(target Dir) error {
		var stale []string // a listing may skip entries while others are being removed
		err := target.eachName(func(name string) error {
			entry := from.child(source, name)
			err := cmp.Or(c.ctx.Err(), entry.lookUp())
			if err == nil && (!isSame || !c.previous.follows(entry)) {
				err = c.refreshEntry(entry, target)
			}
			if errors.Is(err, ErrChanged) {
				stale = append(stale, name)
			}
			return Ignore(err, ErrChanged)
		})
		for _, name := range stale {
			err = cmp.Or(err, target.RemoveTree(c.ctx, name, func() {}))
		}
		return err
	})
}

// refreshEntry returns ErrChanged if the entry has to be copied anew.
func (c *Copier) refreshEntry(from *Entry, to Dir) error {
	if err := to.reuse(from.Name, from); err != nil || from.IsDir() {
		return err
	}
	return from.WithFile(c.ctx, func() error {
		attributes, err := from.Attributes()
		if err != nil {
			return err
		}
		err = to.WithFile(from.Name, unix.O_RDWR, func(target *os.File) error {
			if err := target.Truncate(from.Size); err != nil || c.reflink(from, int(target.Fd())) {
				return err
			}
			return c.patch(from, target)
		})
		return from.Parent.Wrap("copy", from.Name, cmp.Or(err, to.SetAttributes(from.Name, attributes)))
	})
}

// reuse takes the mode and the extended attributes from an earlier copy, which is then like a new entry but for its
// contents. It returns ErrChanged unless the copy and its source are directories, or regular files with no other name.
func (d Dir) reuse(name string, source *Entry) error {
	old := d.top(name)
	isSoleFile := func(e *Entry) bool { return e.Kind() == unix.S_IFREG && e.Nlink == 1 }
	if err := old.lookUp(); err != nil {
		return err
	} else if fits := old.IsDir() && source.IsDir() || isSoleFile(old) && isSoleFile(source); !fits {
		return ErrChanged
	}
	err := unix.Fchmodat(d.FD, name, privateMode, 0)
	xattrs, readErr := readXattrs(d.ProcPath(name))
	for key := range xattrs {
		// NFSv4 shows an ACL on every file, and refuses to remove it.
		err = cmp.Or(err, xattrError(key, Ignore(unix.Lremovexattr(d.ProcPath(name), key), unix.EINVAL)))
	}
	return d.Wrap("change", name, cmp.Or(err, readErr))
}

// patch writes the blocks in which a target differs from a file that is no longer than it. It punches no holes.
func (c *Copier) patch(from *Entry, target *os.File) error {
	var helping sync.WaitGroup
	defer helping.Wait()
	return from.eachChunk(func(start, end int64) error {
		c.share(&helping, func() {
			if err := c.patchRange(from.FD, target, start, end); err != nil {
				c.fail(from.Parent.Wrap("copy", from.Name, err))
			}
		})
		return c.ctx.Err()
	}, from.FD, int(target.Fd()))
}

func (c *Copier) patchRange(source int, target *os.File, start, end int64) error {
	var want, have [128 << 10]byte
	for start < end {
		n, err := unix.Pread(source, want[:min(int(end-start), len(want))], start)
		if err != nil || n == 0 { // with no error, the file has shrunk
			return err
		}
		_, err = target.ReadAt(have[:n], start)
		for at := 0; err == nil && at < n; at += patchBlock {
			if block := want[at:min(at+patchBlock, n)]; !bytes.HasPrefix(have[at:], block) {
				_, err = target.WriteAt(block, start+int64(at))
			}
		}
		if start += int64(n); err != nil {
			return err
		}
	}
	return nil
}
