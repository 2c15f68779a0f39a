//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const (
	// youngTrash is spared by a disk that is merely tight: a mistake is usually noticed within minutes.
	youngTrash       = 10 * time.Minute
	purgeRetryPeriod = time.Minute
	// Each deletion asks for a sweep. Without this rest, a large trash would be listed for every one.
	sweepRestPerItem = time.Millisecond
)

// sweeper empties one disk's trash: what has expired, and then what the disk cannot afford to keep.
type sweeper struct {
	agent *agent
	disk  *disk

	purgeDue                time.Time // zero if nothing is known to be waiting
	unremovable, unreadable faultLog
}

func (s *sweeper) run(ctx context.Context) {
	for {
		if disk := s.disk.last(); disk != nil {
			trash := s.agent.trashOn(s.disk)
			s.sweep(ctx, disk, trash)
			kube.Sleep(ctx, min(time.Duration(len(trash))*sweepRestPerItem, rootCheckPeriod))
		}
		select {
		case <-ctx.Done():
			return
		case <-s.disk.purges:
			s.purgeDue = time.Now()
		case <-time.After(rootCheckPeriod):
		}
	}
}

func (s *sweeper) sweep(ctx context.Context, disk *store.Store, trash []leftover) {
	kept := trash[:0]
	var faults []error
	for _, left := range trash {
		switch {
		case left.Err != nil:
			faults = append(faults, left.Err)
		case !left.expired():
			kept = append(kept, left)
		case s.condemn(disk, left):
			s.purgeDue = time.Now()
		}
	}
	s.unreadable.report(errors.Join(faults...), "Some of the trash is kept for good")
	if !s.purgeDue.IsZero() && !s.purgeDue.After(time.Now()) {
		s.purge(ctx, disk)
	}
	kept = s.withoutAskedFor(kept)
	need := s.disk.wanted.Swap(nil)
	for ; len(kept) > 0 && ctx.Err() == nil; kept = kept[1:] {
		why := s.whyEarly(disk, kept, need)
		if why == "" {
			break
		}
		s.purgeEarly(ctx, disk, kept[0], why)
	}
	s.disk.freeable.Store(new(s.agent.meter.sum(kept)))
	if need != nil {
		s.agent.revisitClaims()
	}
}

// withoutAskedFor spares from an early purge what a claim is waiting to restore.
func (s *sweeper) withoutAskedFor(trash []leftover) []leftover {
	if len(trash) == 0 {
		return nil
	}
	asked := map[[2]string]bool{}
	for _, claim := range s.agent.caches.allWaitingClaims() {
		asked[[2]string{claim.Namespace, volume.OriginOf(claim).Restore}] = true
	}
	return slices.DeleteFunc(trash, func(left leftover) bool {
		return asked[[2]string{left.Claim.Namespace, left.Claim.Name}] || asked[[2]string{left.Claim.Namespace, left.Volume}]
	})
}

// whyEarly returns why the first of the trash has to go now, or "". need is that of a claim that has no room, or nil.
func (s *sweeper) whyEarly(disk *store.Store, trash []leftover, need *store.Usage) string {
	if need != nil {
		if short, err := disk.Shortfall(*need); err == nil && short != (store.Usage{}) && s.agent.meter.sum(trash).Covers(short) {
			return "a new claim would not fit otherwise"
		}
	}
	if time.Since(trash[0].Deleted) >= youngTrash {
		if state := s.disk.describe(); state.LowOnSpace() {
			return "only " + state.Left()
		}
	}
	return ""
}

// purgeEarly tells the PV and not the claim, whose namespace may be gone.
func (s *sweeper) purgeEarly(ctx context.Context, disk *store.Store, left leftover, why string) {
	if !s.condemn(disk, left) {
		return
	}
	s.agent.events.WarnNow(&v1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolume", Name: left.Volume}, kube.ReasonPurgedEarly,
		fmt.Sprintf("The data of the deleted claim %s was purged from %s before its time, since %s. To keep trash for as long as it should, free some space there.",
			text.Quote(left.Claim.Namespace+"/"+left.Claim.Name), s.disk, why))
	s.purge(ctx, disk)
	_ = disk.Flush() // failing this, one item too many may go
}

func (s *sweeper) condemn(disk *store.Store, left leftover) bool {
	err := disk.Condemn(left.Item)
	if err == nil {
		s.agent.takeStockSoon()
	} else if !errors.Is(err, store.ErrGone) {
		s.unremovable.report(s.disk.explain(err), "Some of the trash cannot be removed yet")
	}
	return err == nil
}

func (s *sweeper) purge(ctx context.Context, disk *store.Store) {
	s.purgeDue = time.Time{}
	err := disk.Purge(ctx)
	if ctx.Err() == nil {
		s.unremovable.report(err, "Some of the trash cannot be removed yet")
	}
	if err != nil {
		s.purgeDue = time.Now().Add(purgeRetryPeriod)
	}
}
