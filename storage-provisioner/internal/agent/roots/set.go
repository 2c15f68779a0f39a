//go:build linux

// Package roots opens the directories that hold an agent's volumes, and watches their health.
package roots

import (
	"context"
	"errors"
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// Set is an agent's roots.
type Set struct {
	All []*Root // in the order of the --root flags
}

// NewSet opens no root yet. The stores call changed with the name of each volume that changes.
func NewSet(paths []string, node string, changed func(volume string)) *Set {
	set := &Set{}
	for _, path := range paths {
		set.All = append(set.All, &Root{Path: path, node: node, changed: changed, sweeps: make(chan struct{}, 1)})
	}
	return set
}

// AwaitLock waits while another agent has the first root. Any other error does not stop the agent
// from starting, because it can then report the error on the claims that it affects.
func (s *Set) AwaitLock(ctx context.Context) {
	_, _ = kube.Retry(ctx, "lock the root", kube.FirstRetryPause, func(err error) bool { return errors.Is(err, store.ErrBusy) }, s.All[0].Open)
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

// IsCloneSource reports whether a clone in any root has yet to be copied from the named PV.
func (s *Set) IsCloneSource(name string) bool {
	return slices.ContainsFunc(s.Stores(), func(opened *store.Store) bool { return opened.IsCloneSource(name) })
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

// Close releases the locks of all roots.
func (s *Set) Close() {
	for _, r := range s.All {
		r.close()
	}
}

func (s *Set) first(wanted func(*Root) bool) *Root {
	if i := slices.IndexFunc(s.All, wanted); i >= 0 {
		return s.All[i]
	}
	return nil
}
