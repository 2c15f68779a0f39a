//go:build linux

// Package roots opens the directories that hold an agent's volumes, and watches their health.
package roots

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// Set is an agent's roots.
type Set struct {
	All     []*Root  // in the order of the --root flags, and then the shared root
	shared  *Root    // nil without --shared-root
	manager *manager // of that root
	// Rescans asks for a search of the roots now, to find what was changed on the disk by hand.
	Rescans timers.Signal

	pins sync.Map // a PV name for each call of PinSource that is in force
}

// NewSet opens no root yet. retention is that of --trash-retention, or "". The stores call changed with the name of
// each volume that changes.
func NewSet(paths []string, node string, host image.Host, retention string, changed func(volume string)) *Set {
	set := &Set{Rescans: timers.NewSignal()}
	for _, path := range paths {
		set.add(&Root{
			Path: path, Retention: cmp.Or(retention, volume.DefaultRetention), node: node, host: host, changed: changed,
		})
	}
	return set
}

func (s *Set) add(r *Root) *Root {
	r.Sweeps, r.Checks, r.Measures = timers.NewSignal(), timers.NewSignal(), timers.NewSignal()
	s.All = append(s.All, r)
	return r
}

// AwaitLock waits while another agent has the first root. Any other error does not stop the agent
// from starting, nor does a root that hangs, because the agent can then report that on the claims that it affects.
func (s *Set) AwaitLock(ctx context.Context) {
	first := s.All[0]
	_ = first.Await(ctx, func() error {
		_, err := kube.Retry(ctx, "lock the root", kube.FirstRetryPause, func(err error) bool {
			return errors.Is(err, store.ErrBusy)
		}, first.open)
		return err
	})
}

// CheckAll opens and checks all roots at once, and returns when each has a result or hangs.
func (s *Set) CheckAll(ctx context.Context) {
	var checking sync.WaitGroup
	for _, r := range s.All {
		checking.Go(func() { r.checkAndRead(ctx) })
	}
	checking.Wait()
}

// At returns the root with that path, or nil.
func (s *Set) At(path string) *Root { return s.first(func(r *Root) bool { return r.Path == path }) }

// Containing returns the root in which a volume could be at dir, or nil.
func (s *Set) Containing(dir string) *Root {
	return s.first(func(r *Root) bool {
		_, within := volume.Within(r.Path, dir)
		return within
	})
}

// WithRecord returns the first root whose record of a volume is in one of the phases, or nil.
func (s *Set) WithRecord(name string, phases ...store.Phase) *Root {
	return s.first(func(r *Root) bool {
		opened := r.Store()
		return opened != nil && slices.Contains(phases, opened.Phase(name))
	})
}

// InTransfer returns the roots in which a volume is fenced or arriving, or nil.
func (s *Set) InTransfer(name string) []*Root {
	return placement.Filter(s.All, func(r *Root) bool {
		opened := r.Store()
		return opened != nil && opened.IsInTransfer(name)
	})
}

// IsArriving reports whether a volume is being moved to one of the roots.
func (s *Set) IsArriving(name string) bool {
	return slices.ContainsFunc(s.Stores(), func(opened *store.Store) bool { return opened.IsArriving(name) })
}

// IsCloneSource reports whether a clone in any root, or an export, has yet to be copied from the named PV.
func (s *Set) IsCloneSource(name string) bool {
	// The order matters: a pin is removed only after the clone's record is in a store.
	for _, pinned := range s.pins.Range {
		if pinned == name {
			return true
		}
	}
	return slices.ContainsFunc(s.Stores(), func(opened *store.Store) bool { return opened.IsCloneSource(name) })
}

// PinSource makes IsCloneSource true of a volume in a root until release is called. When it returns, the volume has
// either been reclaimed or fenced already, or stays. So the root's ownership need not be locked while the data is read,
// or while a clone's record is written to another root, which may hang.
func (s *Set) PinSource(root *Root, name string) (release func()) {
	defer root.LockOwnership()()
	s.pins.Store(&name, name) // the address is unique to this call
	return func() { s.pins.Delete(&name) }
}

// Stores returns the stores that are open.
func (s *Set) Stores() (stores []*store.Store) {
	for _, r := range s.All {
		if opened := r.Store(); opened != nil {
			stores = append(stores, opened)
		}
	}
	return stores
}

func (s *Set) first(wanted func(*Root) bool) *Root {
	if i := slices.IndexFunc(s.All, wanted); i >= 0 {
		return s.All[i]
	}
	return nil
}
