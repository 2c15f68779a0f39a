//go:build linux

package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// restore is for a claim that names a deleted claim or its PV. It takes the newest such leftover.
func (r *Reconciler) restore(ctx context.Context, f *facts) (bool, error) {
	if f.request.Shared() {
		if _, err := r.rootOfClass(f).Open(); err != nil {
			return false, transient{err}
		}
	}
	name, unlisted := f.origin.Restore, r.Roots.CheckListed(ctx)
	left, err := r.find(f.claim.Namespace, name, f.request.Shared())
	if unlisted != nil && left.Volume != name {
		return false, unlisted // the root that hangs may have the data, or newer data
	}
	if err != nil {
		return false, err
	}
	var otherRoot error
	if left.Claim.Class != "" {
		otherRoot = r.Leftovers.Entry(left).CheckRoot(r.Roots.All[0].Path, f.class.Name, f.request.Root())
	}
	if err := cmp.Or(r.checkNamespace(ctx, f.claim, left.Leftover), f.checkFits(left.Image, left.Root),
		otherRoot); err != nil {
		return false, err
	}
	opened, former, err := left.OpenClaim()
	if err != nil {
		return false, explainRestore(left, err)
	}
	if ready, err := r.prepareClaim(ctx, f, former); !ready {
		return false, err
	}
	if err := r.Leftovers.ConfirmOrphan(ctx, left.Leftover); err != nil {
		return false, err
	}
	defer left.Root.LockOwnership()()
	began := time.Now()
	recorded := f.recordedClaim()
	recorded.Retain = recorded.Retain || former.Retain
	err = opened.Restore(f.name, recorded, r.FreePaths(opened, f.request.Paths()), left.Leftover)
	if r.Operations.Count(monitor.Restore, began, err) != nil {
		return false, explainRestore(left, err)
	}
	r.Events.Inform(f.claim, kube.ReasonRestored, "The volume has the data of "+left.Volume+".")
	return true, nil
}

func (r *Reconciler) find(namespace, name string, shared bool) (trash.Leftover, error) {
	mustWait, blocker := r.RestoreBlocker(namespace, name)
	if mustWait {
		return trash.Leftover{}, transient{blocker}
	}
	all := r.Leftovers.Matching(namespace, name)
	// Which of its own node's leftovers the manager of the shared root sees must not decide what a claim gets.
	found := placement.Filter(all, func(left trash.Leftover) bool { return left.Root.IsShared() == shared })
	if len(all) == 0 {
		return trash.Leftover{}, transient{cmp.Or[error](blocker, volume.NothingToRestore(namespace, name))}
	} else if len(found) == 0 {
		return all[0], transient{volume.CrossesSharedRoot(!shared)}
	}
	var entries []protocol.Located
	for _, left := range found {
		entries = append(entries, protocol.Located{Leftover: r.Leftovers.Entry(left)})
	}
	left := found[0]
	if left.NotRestorable != "" {
		return left, volume.Problemf(volume.CodeSourceUnusable, "Volume %s cannot be restored.", left.Volume).
			WithCure("%s", left.NotRestorable)
	}
	_, err := placement.Restore{
		Name: name, PVsOfClaim: r.PVsOfClaim, Claim: r.Claim, NodeIsChosen: true,
	}.Choose(entries)
	return left, err
}

func explainRestore(left trash.Leftover, err error) error {
	if _, lacksRoom := errors.AsType[store.NoRoomError](err); lacksRoom {
		return volume.Problemf(volume.CodeNoRoom,
			"Volume %s has to reserve its space again, and the disk of the %s does not have that much free.",
			left.Volume, left.Root).
			WithCure("%s The restore then continues automatically. `storage-provisioner export` needs no space there.",
				left.Root.FreeSpaceCure())
	}
	return left.Root.Explain(err, roots.Explains(volume.CodeSourceUnusable,
		"Volume "+left.Volume+" cannot be restored: {error}.",
		"The restore continues automatically if you fix that problem in the {root}. Run `storage-provisioner volumes` to see what can be restored.",
		store.ErrGone, store.ErrUnusable, store.ErrOverlap, store.ErrNoFreePath))
}

// A namespace that was deleted and created again may have other owners. They can annotate a claim, but only an
// administrator can send a request to an agent.

// permitTime lets a claim wait for its class. After that, or after a restart, the administrator runs restore again.
const permitTime = 24 * time.Hour

// Permit notes an administrator's request.
func (r *Reconciler) Permit(permit protocol.Permit) {
	r.permits.Set(permit, true, permitTime)
}

// checkNamespace returns a Problem if a leftover is of an earlier namespace than the claim that asks for it, and no
// administrator has permitted that. minikube's stock rights do not allow reading a namespace.
func (r *Reconciler) checkNamespace(ctx context.Context, claim *volume.Claim, left store.Leftover) error {
	_, permitted := r.permits.Get(protocol.Permit{Volume: left.Volume, Claim: claim.Name})
	if permitted || r.IsOnlyAgent || left.Claimed().IsZero() {
		return nil
	}
	switch deleted, err := r.API.NamespaceWasDeletedSince(ctx, claim.Namespace, left.Claimed()); {
	case err != nil:
		return volume.Problemf(volume.CodeRejectedByAPI, "The agent cannot read the claim's namespace: %v.", err).
			WithCure("Check the provisioner's permissions. The agent keeps trying.")
	case deleted:
		return volume.Problemf(volume.CodeSourceUnusable,
			"Volume %s belongs to an earlier namespace %s, which was deleted, so a claim cannot restore it by itself.",
			left.Volume, claim.Namespace).
			WithCure("Ask an administrator to run `storage-provisioner restore %s -n %s --name %s`.",
				left.Volume, claim.Namespace, claim.Name)
	}
	return nil
}
