//go:build linux

package trash

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const (
	// minimumAge protects new trash on a disk that is only low on space. A mistake is usually noticed within minutes.
	minimumAge       = 10 * time.Minute
	purgeRetryPeriod = time.Minute
	// A sweep looks at every item. Pausing in proportion keeps its share of a core the same for any size of trash.
	pausePerItem = 500 * time.Microsecond
	// Each deletion asks for a sweep, and this lets a series of deletions share one.
	shortestPause = 500 * time.Millisecond
)

// Sweeper purges one root's trash: first what has expired, and then what the disk has no room for.
type Sweeper struct {
	Catalog *Catalog
	Root    *roots.Root
	Events  *kube.Events
	// UsageOf returns the size of an item of the trash, or zero if it has not been measured.
	UsageOf func(store.Leftover) safefs.Usage
	// RoomMade is called after a sweep that a waiting claim asked for.
	RoomMade func()

	purgeDue                time.Time // zero if nothing is known to need purging
	unremovable, unreadable kube.ErrorLog
}

// Run sweeps until ctx ends.
func (s *Sweeper) Run(ctx context.Context) {
	for {
		kube.Sleep(ctx, max(shortestPause, time.Duration(s.sweep(ctx))*pausePerItem))
		select {
		case <-ctx.Done():
			return
		case <-s.Root.SweepScheduled():
			s.purgeDue = time.Now()
		case <-time.After(roots.CheckPeriod):
		}
	}
}

// sweep returns how many items it looked at.
func (s *Sweeper) sweep(ctx context.Context) int {
	opened := s.Root.Store()
	if opened == nil {
		return 0
	}
	all := opened.Trashed()
	var unreadable []error
	kept := all[:0]
	for _, item := range all {
		switch {
		case item.Err != nil:
			unreadable = append(unreadable, item.Err)
		case s.Catalog.describe(s.Root, item).expired():
			s.discard(opened, item)
		default:
			kept = append(kept, item)
		}
	}
	s.unreadable.Report(errors.Join(unreadable...), "Some of the trash is kept for good")
	if !s.purgeDue.IsZero() && !s.purgeDue.After(time.Now()) {
		s.purge(ctx, opened)
	}
	need := s.Root.TakeRoomRequest()
	// A purge can take minutes, so the waiting claims are looked up again after each one.
	for kept = s.notWanted(kept); len(kept) > 0 && ctx.Err() == nil; kept = s.notWanted(kept[1:]) {
		why := s.whyEarly(opened, kept, need)
		if why == "" {
			break
		}
		s.purgeEarly(ctx, opened, kept[0], why)
	}
	s.Root.SetPurgeable(s.sum(kept))
	if need != nil {
		s.RoomMade()
	}
	return len(all)
}

// notWanted returns the items that no claim is waiting to restore. Only those may be purged early.
func (s *Sweeper) notWanted(items []store.Leftover) []store.Leftover {
	wanted := map[[2]string]bool{}
	for _, claim := range s.Catalog.View.WaitingClaims() {
		wanted[[2]string{claim.Namespace, volume.OriginOf(claim.Waiting).Restore}] = true
	}
	return slices.DeleteFunc(items, func(item store.Leftover) bool {
		return wanted[[2]string{item.Claim.Namespace, item.Claim.Name}] || wanted[[2]string{item.Claim.Namespace, item.Volume}]
	})
}

func (s *Sweeper) sum(items []store.Leftover) (total safefs.Usage) {
	for _, item := range items {
		usage := s.UsageOf(item)
		total.Bytes, total.Inodes = total.Bytes+usage.Bytes, total.Inodes+usage.Inodes
	}
	return total
}

// whyEarly returns why the first item has to be purged now, or "". need is what a waiting claim has to write, or nil.
func (s *Sweeper) whyEarly(opened *store.Store, items []store.Leftover, need *safefs.Usage) string {
	if need != nil {
		if short, err := opened.Shortfall(*need); err == nil && short != (safefs.Usage{}) && s.sum(items).Covers(short) {
			return "a new claim would not fit otherwise"
		}
	}
	if time.Since(items[0].Deleted) >= minimumAge {
		if disk := s.Root.Disk(); disk.LowOnSpace() {
			return "only " + disk.Left()
		}
	}
	return ""
}

// purgeEarly sends its event to the PV and not to the claim, whose namespace may be gone.
func (s *Sweeper) purgeEarly(ctx context.Context, opened *store.Store, item store.Leftover, why string) {
	if !s.discard(opened, item) {
		return
	}
	s.Events.Warn(volume.Meta{Name: item.Volume}, kube.ReasonPurgedEarly,
		volume.Problemf(volume.CodeRootFull, "The data of the deleted claim %s was purged from the %s before its time, since %s.", text.Quote(item.Claim.Namespace+"/"+item.Claim.Name), s.Root, why).
			WithCure("To keep trash for as long as it should, free some space there."))
	s.purge(ctx, opened)
	_ = opened.Flush() // if this fails, one item too many may be purged
}

func (s *Sweeper) discard(opened *store.Store, item store.Leftover) bool {
	err := opened.Discard(item)
	if err == nil {
		s.purgeDue = time.Now()
	} else if !errors.Is(err, store.ErrGone) {
		s.unremovable.Report(s.Root.Explain(err), "Some of the trash cannot be removed yet")
	}
	return err == nil
}

func (s *Sweeper) purge(ctx context.Context, opened *store.Store) {
	s.purgeDue = time.Time{}
	err := opened.Purge(ctx)
	if ctx.Err() == nil {
		s.unremovable.Report(err, "Some of the trash cannot be removed yet")
	}
	if err != nil {
		s.purgeDue = time.Now().Add(purgeRetryPeriod)
	}
}
