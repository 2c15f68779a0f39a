//go:build linux

package trash

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const (
	purgeRetryPeriod = time.Minute
	// A sweep looks at every item. Pausing in proportion keeps its share of a core the same for any size of trash.
	pausePerItem = 500 * time.Microsecond
	// Each deletion asks for a sweep, and this lets a series of deletions share one.
	shortestPause = 500 * time.Millisecond
)

// Sweeper purges one root's trash: first what has expired, and then what the disk has no room for.
type Sweeper struct {
	*Catalog
	Root *roots.Root

	// UsageOf returns the size of an item of the trash, or zero if it has not been measured.
	UsageOf   func(store.Leftover) safefs.Usage
	RootUsage func(*roots.Root) RootUsage

	store                   *store.Store // of the sweep in progress
	purgeDue                time.Time    // zero if nothing is known to need purging
	unremovable, unreadable kube.ErrorLog
}

// Run sweeps until ctx ends.
func (s *Sweeper) Run(ctx context.Context) {
	for ctx.Err() == nil {
		items := s.sweep(ctx)
		kube.Sleep(ctx, max(shortestPause, time.Duration(items)*pausePerItem))
		// The trash may have to go before the disk is full.
		if s.Root.Sweeps.Wait(ctx, timers.NextCheck(items > 0 && !s.Root.LastDisk().HasRecovered())) {
			s.purgeDue = time.Now()
		}
	}
}

// sweep returns how many items it looked at.
func (s *Sweeper) sweep(ctx context.Context) int {
	if s.store = s.Root.Store(); s.store == nil {
		return 0
	}
	all := s.store.Trashed()
	kept := s.discardExpired(ctx, all)
	if !s.purgeDue.IsZero() && !s.purgeDue.After(time.Now()) {
		s.purge(ctx)
	}
	for ctx.Err() == nil {
		chosen := s.dueEarly(ctx, kept)
		if chosen == nil {
			break
		}
		item := chosen[0]
		// A purge can take minutes, so the cluster may refer to more of the trash by now.
		if Decide(s.observeItem(s.describe(s.Root, item.Leftover), OnFullDisk, s.pendingRestores())) == Purge {
			s.purgeEarly(ctx, item)
		}
		kept = slices.DeleteFunc(kept, func(other measured) bool { return other.Item == item.Item })
	}
	var trashed int64
	for _, item := range kept {
		trashed += item.Bytes
	}
	s.Root.Trashed.Store(trashed)
	return len(all)
}

// discardExpired also notes in the records which items are held, and starts the retention of those that have
// none. It returns the items that nothing refers to.
func (s *Sweeper) discardExpired(ctx context.Context, all []store.Leftover) (kept []measured) {
	var unreadable []error
	var apiErr error
	wanted := s.pendingRestores()
	for _, item := range all {
		left := s.describe(s.Root, item)
		facts := s.observeItem(left, OnSweep, wanted)
		if Decide(facts) == ReadPV && apiErr == nil {
			var pv *volume.PV
			if pv, apiErr = s.ReadPV(ctx, item.Volume); apiErr == nil {
				facts.confirm(left, pv)
			}
		}
		switch Decide(facts) {
		case KeepUnrestorable:
			unreadable = append(unreadable, item.Err)
		case UpdateRecord:
			if err := s.store.SetReferenced(item, facts.Referenced); err != nil && !errors.Is(err, store.ErrGone) {
				s.unremovable.Report(s.Root.Explain(err), "Cannot update the metadata file of a volume in the trash")
			}
		case Purge:
			s.discard(item)
		case KeepUntilExpiry, ReadPV:
			kept = append(kept, measured{item, s.UsageOf(item)})
		}
	}
	s.unreadable.Report(errors.Join(unreadable...),
		"Some volumes in the trash cannot be read, so they are never deleted")
	return kept
}

func (s *Sweeper) observeItem(left Leftover, occasion Occasion, wanted pendingRestores) Facts {
	facts := s.observe(left, occasion)
	facts.Wanted = wanted.include(left) || s.store.IsBeingRead(left.Item)
	return facts
}

func (s *Sweeper) discard(item store.Leftover) bool {
	err := s.store.Discard(item)
	if err == nil {
		s.purgeDue = time.Now()
	} else if !errors.Is(err, store.ErrGone) && !errors.Is(err, store.ErrBeingRead) {
		s.unremovable.Report(s.Root.Explain(err), "Some volumes in the trash cannot be deleted yet")
	}
	return err == nil
}

func (s *Sweeper) purge(ctx context.Context) {
	s.purgeDue = time.Time{}
	err := s.store.Purge(ctx)
	s.Root.Checks.Wake()
	if ctx.Err() == nil {
		s.unremovable.Report(err, "Some volumes in the trash cannot be deleted yet")
	}
	if err != nil {
		s.purgeDue = time.Now().Add(purgeRetryPeriod)
	}
}
