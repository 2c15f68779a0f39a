//go:build linux

package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// maxDepth bounds the directories that a purge holds open, however deep a tree is.
	maxDepth = 32
	// batchSize bounds its memory, however wide a directory is.
	batchSize = 512
)

// Condemn gives an item of the trash up to the next Purge, by removing its record. So an item with
// a record is always whole. It fails with ErrGone if a restore has got there first.
func (s *Store) Condemn(item string) error {
	_, volume, ok := parseItem(item)
	if !ok {
		return ErrGone
	}
	l, err := s.enter()
	if err != nil {
		return err
	}
	defer l.close()
	release, err := s.hold(item)
	if err != nil {
		return err
	}
	defer release()
	if _, err := readRecord(l.trash, item+recordSuffix, volume); err != nil {
		return missingIsGone(err)
	}
	s.step()
	return l.trash.unlink(item + recordSuffix)
}

// Purge removes the items of the trash that have no record, and the records that have no item. It
// can be stopped anywhere and called again. What cannot be removed does not hold up the rest.
func (s *Store) Purge(ctx context.Context) error {
	l, err := s.enter()
	if err != nil {
		return err
	}
	defer l.close()
	items, err := s.looseItems(l)
	items = slices.DeleteFunc(items, func(i item) bool { return i.data && i.record })
	if err != nil || len(items) == 0 {
		return err
	}
	// Or a loss of power could bring a record back beside half of its data.
	if err := l.trash.sync(); err != nil {
		return err
	}
	var errs []error
	for _, i := range items {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if i.data {
			errs = append(errs, s.removeItem(ctx, l, i.name))
		} else if _, err := readRecord(l.trash, i.name+recordSuffix, i.volume); err == nil {
			errs = append(errs, l.trash.unlink(i.name+recordSuffix))
		}
	}
	return errors.Join(errs...)
}

func (s *Store) removeItem(ctx context.Context, l layout, item string) error {
	return (&remover{ctx: ctx, step: s.step}).remove(l.trash, item, 0)
}

// remover deletes one untrusted tree.
type remover struct {
	ctx  context.Context
	step func()
	top  dir // the tree's own directory, to which subtrees at maxDepth are moved up
}

func (r *remover) remove(parent dir, name string, depth int) error {
	r.step()
	if err := parent.unlink(name); !errors.Is(err, unix.EISDIR) {
		return ignoreMissing(err)
	}
	// Trying rmdir before going in finds every mount point, also on kernels where open cannot.
	if err := parent.rmdir(name); errors.Is(err, unix.EBUSY) {
		return parent.wrap("remove", name, errMount)
	} else if !errors.Is(err, unix.ENOTEMPTY) {
		return ignoreMissing(err)
	}
	if depth == maxDepth {
		return parent.moveDirectory(name, r.top, rand.Text())
	}
	if err := r.empty(parent, name, depth); err != nil {
		return ignoreMissing(err)
	}
	return ignoreMissing(parent.rmdir(name))
}

// empty reads a directory again until a pass removes nothing, because a listing may skip entries
// while they are being removed, and because subtrees are moved up into the top one.
func (r *remover) empty(parent dir, name string, depth int) error {
	// Only an agent that is not root needs this; if it fails, the removal says why.
	_ = parent.chmod(name, privateMode)
	for {
		d, err := parent.open(name)
		if err != nil {
			return err
		}
		if depth == 0 {
			r.top = d
		}
		removed, err := r.pass(d, depth)
		d.close()
		if removed == 0 || r.ctx.Err() != nil {
			return cmp.Or(r.ctx.Err(), err)
		}
	}
}

// pass removes what it can of d's entries, and returns how many went and the first failure.
func (r *remover) pass(d dir, depth int) (removed int, failure error) {
	for {
		names, err := d.file.Readdirnames(batchSize)
		if errors.Is(err, io.EOF) {
			return removed, failure
		} else if err != nil {
			return 0, err
		}
		for _, name := range names {
			if err := r.ctx.Err(); err != nil {
				return 0, err
			}
			if err := r.remove(d, name, depth+1); err != nil {
				failure = cmp.Or(failure, err)
			} else {
				removed++
			}
		}
	}
}
