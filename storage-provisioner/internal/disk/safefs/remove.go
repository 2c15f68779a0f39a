//go:build linux

package safefs

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"

	"golang.org/x/sys/unix"
)

// maxRemoveDepth limits the directories that a removal has open, however deep a tree is.
const maxRemoveDepth = 32

// RemoveTree removes an entry and everything below it. It can be interrupted and called again.
// It calls step before each entry, so that tests can interfere there.
func (d Dir) RemoveTree(ctx context.Context, name string, step func()) error {
	return (&remover{ctx: ctx, step: step}).remove(d, name, 0)
}

type remover struct {
	ctx  context.Context
	step func()
	top  Dir // the top of the tree; subtrees at maxRemoveDepth are moved up into it
}

func (r *remover) remove(parent Dir, name string, depth int) error {
	if r.step(); r.ctx.Err() != nil {
		return r.ctx.Err()
	}
	if err := parent.Unlink(name); !errors.Is(err, unix.EISDIR) {
		return IgnoreMissing(err)
	}
	// Trying rmdir before opening the directory finds every mount point, also on kernels where open cannot.
	if err := parent.Rmdir(name); errors.Is(err, unix.EBUSY) {
		return parent.Wrap("remove", name, ErrMount)
	} else if !errors.Is(err, unix.ENOTEMPTY) {
		return IgnoreMissing(err)
	}
	if depth == maxRemoveDepth {
		return parent.MoveDirectory(name, r.top, rand.Text())
	}
	if err := r.empty(parent, name, depth); err != nil {
		return IgnoreMissing(err)
	}
	return IgnoreMissing(parent.Rmdir(name))
}

// empty reads a directory again until a pass removes nothing, because a listing may skip entries
// while they are being removed, and because subtrees are moved up into the top directory.
func (r *remover) empty(parent Dir, name string, depth int) error {
	// Only a process that is not root needs the chmod. If it fails, the removal reports the cause.
	_ = parent.makeWritable(name)
	for {
		d, err := parent.Open(name)
		if err != nil {
			return err
		}
		if depth == 0 {
			r.top = d
		}
		var removed int
		var failure error
		err = d.eachName(func(name string) error {
			if err := r.remove(d, name, depth+1); err != nil {
				failure = cmp.Or(failure, err)
			} else {
				removed++
			}
			return r.ctx.Err()
		})
		if d.Close(); err != nil || removed == 0 {
			return cmp.Or(err, failure)
		}
	}
}
