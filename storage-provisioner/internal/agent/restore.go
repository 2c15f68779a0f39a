//go:build linux

package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// restore makes the newest leftover that a claim names into its volume.
func (a *agent) restore(ctx context.Context, o order) error {
	left, err := a.findLeftover(o.claim.Namespace, volume.OriginOf(o.claim).Restore)
	if err != nil {
		return err
	}
	disk, err := left.disk.open()
	if err != nil {
		return left.disk.explain(err)
	}
	former, err := disk.ClaimOf(left.Leftover)
	if err != nil {
		return explainRestore(left, err)
	}
	if ready, err := a.prepare(ctx, o, former); !ready {
		return err
	}
	if err := a.confirmOrphan(ctx, left.Leftover); err != nil {
		return err
	}
	began := time.Now()
	free, _ := a.freePaths(disk, o.request)
	err = disk.Restore(volume.NameFor(o.claim), o.describe(), free, left.Leftover)
	if errors.Is(err, unix.ENOSPC) && left.disk.makeRoom(disk.CheckRoom()) {
		return errMakingRoom // for its record
	} else if a.operations.count(opRestore, began, err) != nil {
		return explainRestore(left, err)
	}
	a.events.Tell(o.claim, kube.ReasonRestored, fmt.Sprintf("The volume has the data of claim %s, from %s.", text.Quote(left.Claim.Name), left.Volume))
	a.takeStockSoon()
	a.reviewIfPending(volume.NameFor(o.claim)) // the claim may have gone meanwhile
	a.library.offerClaim(o.claim)
	return nil
}

func (a *agent) findLeftover(namespace, name string) (leftover, error) {
	pressing, held := kube.RestoreBlocker(a.caches.claims, a.caches.volumes, namespace, name)
	if pressing {
		return leftover{}, notYet{held}
	}
	found := slices.DeleteFunc(a.leftovers(), func(left leftover) bool { return !left.listing().Matches(namespace, name) })
	if len(found) == 0 {
		return leftover{}, notYet{cmp.Or(held, volume.NothingToRestore(namespace, name))}
	}
	newest := slices.MinFunc(found, func(x, y leftover) int { return nodeapi.NewestFirst(x.listing(), y.listing()) })
	if newest.obstacle != "" {
		return leftover{}, volume.Refusef("Volume %s cannot be restored. %s", newest.Volume, newest.obstacle)
	}
	return newest, nil
}

func explainRestore(left leftover, err error) error {
	switch {
	case errors.Is(err, store.ErrGone):
		return volume.Refusef("Volume %s cannot be restored: %v. `storage-provisioner volumes -n %s` lists what there is.", left.Volume, err, left.Claim.Namespace)
	case errors.Is(err, store.ErrUnusable), errors.Is(err, store.ErrShared), errors.Is(err, store.ErrNoFreePath):
		return volume.Refusef("Volume %s cannot be restored: %v. Put that right in %s, and the restore goes on by itself.", left.Volume, err, left.disk)
	}
	return left.disk.explain(err)
}
