//go:build linux

package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// restore is for a claim that names a deleted claim or its PV. It takes the newest such leftover.
func (p *populator) restore(ctx context.Context, o Order) (bool, error) {
	if o.Request.Shared() {
		root := p.Roots.At(o.Request.Root())
		if _, err := root.Open(); err != nil {
			return false, transient{root.Explain(err)}
		}
	}
	name, unlisted := volume.OriginOf(o.Claim.Waiting).Restore, p.Roots.CheckListed(ctx)
	left, err := p.find(o.Claim.Namespace, name, o.Request.Shared())
	if unlisted != nil && left.Volume != name {
		return false, unlisted // the root that hangs may have the data, or newer data
	}
	if err != nil {
		return false, err
	}
	var otherRoot error
	if left.Claim.Class != "" {
		otherRoot = p.Leftovers.Entry(left).CheckRoot(p.Roots.All[0].Path, o.Class.Name, o.Request.Root())
	}
	if err := cmp.Or(p.checkNamespace(ctx, o.Claim, left.Leftover), o.checkFits(left.Image, left.Root), otherRoot); err != nil {
		return false, err
	}
	opened, err := left.Root.Open()
	if err != nil {
		return false, left.Root.Explain(err)
	}
	former, err := opened.ClaimOf(left.Leftover)
	if err != nil {
		return false, explainRestore(left, err)
	}
	former.Name = cmp.Or(former.Name, left.Superseded.Claim)
	if ready, err := p.prepareClaim(ctx, o, former); !ready {
		return false, err
	}
	if err := p.Leftovers.ConfirmOrphan(ctx, left.Leftover); err != nil {
		return false, err
	}
	left.Root.Ownership.Lock()
	defer left.Root.Ownership.Unlock()
	began := time.Now()
	paths, _ := p.FreePaths(opened, o.Request.Paths())
	recorded := o.recordedClaim()
	recorded.Retain = recorded.Retain || former.Retain
	err = opened.Restore(o.name(), recorded, paths, left.Leftover)
	if p.Operations.Count(monitor.Restore, began, err) != nil {
		return false, explainRestore(left, err)
	}
	source := "an archive"
	if former.Name != "" {
		source = "claim " + text.Quote(former.Name)
	}
	p.Events.Inform(o.Claim.Meta, kube.ReasonRestored, fmt.Sprintf("The volume has the data of %s, from %s.", source, left.Volume))
	return true, nil
}

func (p *populator) find(namespace, name string, shared bool) (trash.Leftover, error) {
	mustWait, blocker := p.RestoreBlocker(namespace, name)
	if mustWait {
		return trash.Leftover{}, transient{blocker}
	}
	all := p.Leftovers.Matching(namespace, name)
	// Which of its own node's leftovers the manager of the shared root sees must not decide what a claim gets.
	found := slices.DeleteFunc(slices.Clone(all), func(left trash.Leftover) bool { return left.Root.IsShared() != shared })
	if len(all) == 0 {
		return trash.Leftover{}, transient{cmp.Or[error](blocker, volume.NothingToRestore(namespace, name))}
	} else if len(found) == 0 {
		return all[0], transient{volume.CrossesSharedRoot(!shared)}
	}
	var entries []protocol.Located
	for _, left := range found {
		entries = append(entries, protocol.Located{Leftover: p.Leftovers.Entry(left)})
	}
	left := found[0]
	if left.NotRestorable != "" {
		return left, volume.Problemf(volume.CodeSourceUnusable, "Volume %s cannot be restored.", left.Volume).WithCure("%s", left.NotRestorable)
	}
	_, err := placement.Restore{Name: name, PVsOfClaim: p.PVsOfClaim, Claim: p.Claim, NodeIsChosen: true}.Choose(entries)
	return left, err
}

func explainRestore(left trash.Leftover, err error) error {
	problem := volume.Problemf(volume.CodeSourceUnusable, "Volume %s cannot be restored: %v.", left.Volume, err)
	switch noRoom, lacksRoom := errors.AsType[store.NoRoomError](err); {
	case lacksRoom:
		return volume.Problemf(volume.CodeNoRoom, "Volume %s has to reserve %s again, and the disk of the %s does not have that much free space.",
			left.Volume, text.Bytes(noRoom.Need.Bytes), left.Root).
			WithCure("Free some space on that disk, and the restore continues automatically. `storage-provisioner export %s` needs no space there.", left.Volume)
	case errors.Is(err, store.ErrGone):
		return problem.WithCure("Run `storage-provisioner volumes -n %s` to see what can be restored.", left.Claim.Namespace)
	case errors.Is(err, store.ErrUnusable), errors.Is(err, store.ErrOverlap), errors.Is(err, store.ErrNoFreePath):
		return problem.WithCure("Fix that problem in the %s. The restore then continues automatically.", left.Root)
	}
	return left.Root.Explain(err)
}

// A namespace that was deleted and created again may have other owners. They can annotate a claim, but only an
// administrator can send a request to an agent.

// permitTime lets a claim wait for its class. After that, or after a restart, the administrator runs restore again.
const permitTime = 24 * time.Hour

// Permit notes an administrator's request.
func (r *Reconciler) Permit(permit protocol.Permit) {
	r.populator.permits.Set(permit, true, permitTime)
}

// checkNamespace returns a Problem if a leftover is of an earlier namespace than the claim that asks for it, and no
// administrator has permitted that. minikube's stock rights do not allow reading a namespace.
func (p *populator) checkNamespace(ctx context.Context, claim *volume.Claim, left store.Leftover) error {
	_, permitted := p.permits.Get(protocol.Permit{Volume: left.Volume, Claim: claim.Name})
	if permitted || p.IsOnlyAgent() || left.Claimed().IsZero() {
		return nil
	}
	switch deleted, err := p.API.NamespaceWasDeletedSince(ctx, claim.Namespace, left.Claimed()); {
	case err != nil:
		return volume.Problemf(volume.CodeRejectedByAPI, "The agent cannot read the claim's namespace: %v.", err).
			WithCure("Check the provisioner's permissions. The agent keeps trying.")
	case deleted:
		return volume.Problemf(volume.CodeSourceUnusable,
			"Volume %s belongs to an earlier namespace %s, which was deleted, so a claim cannot restore it by itself.", left.Volume, claim.Namespace).
			WithCure("Ask an administrator to run `storage-provisioner restore %s -n %s --name %s`.", left.Volume, claim.Namespace, claim.Name)
	}
	return nil
}
