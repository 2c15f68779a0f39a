//go:build linux

package lifecycle

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// This file is for volumes that the cluster refers to again: a PV that is back while its data is in
// the trash, and a Lost claim that asks for its PV.

// observeLostClaim finds out whether this agent is to create the PV of a Lost claim again.
func (r *Reconciler) observeLostClaim(f *facts) {
	for _, left := range r.Leftovers.Named(f.name) {
		claim := r.LostClaim(left.Leftover)
		if claim == nil || claim.WantsPV == nil || left.Err != nil || left.Unrecorded {
			continue
		}
		// Another node may have a copy of the root, and so of this record.
		node, class := r.Self(), r.OurClass(claim.Class)
		if chosen := cmp.Or(claim.WantsPV.Annotations[volume.AnnRestoreNode], left.Claim.Node, node.Name); class == nil || chosen != node.Name && !r.IsOnlyAgent() && !left.Root.IsShared() {
			continue
		}
		f.claim, f.Claim, f.left, f.root = claim, ClaimWantsPV, left.Leftover, left.Root
		if f.order, f.refusal = newOrder(claim, class, node); f.refusal == nil {
			f.refusal = f.order.checkFits(left.Image, left.Root)
		}
		if f.refusal != nil {
			f.Claim = ClaimInvalid
		}
	}
}

// mayRestoreLostClaim warns a claim that names the PV of an earlier namespace.
func (r *Reconciler) mayRestoreLostClaim(ctx context.Context, f *facts) bool {
	err := r.populator.checkNamespace(ctx, f.claim, f.left)
	if err != nil {
		r.Events.WarnOnce(f.claim.Meta, kube.ReasonProvisioningFailed, err)
		r.queue.AddAfter(f.name, timers.Recheck)
	}
	return err == nil
}

// dir returns where the data of a PV that exists, or that a Lost claim asks for, belongs.
func (f *facts) dir() string {
	if f.pv == nil {
		return f.root.Path + "/" + f.left.Path
	}
	return f.pv.Dir
}

// observeDirectory looks at dir, and in the trash if the volume has no record.
func (f *facts) observeDirectory() {
	dir := f.dir()
	if f.pv != nil && f.Record == store.NoRecord && !f.Reclaimed {
		f.left, _ = f.store.TrashOf(f.name, f.root.Relative(dir))
	}
	switch trashed, missing := f.left.Item != "" && f.left.Err == nil, f.root.IsMissing(dir); {
	case trashed && missing:
		f.Disk = InTrash
	case trashed:
		f.Disk = InTrashPathTaken
	case missing:
		f.Disk = DirectoryMissing
	}
}

// untrash must be called under the lock on ownership. Only a volume that has no PV may get another path.
func (r *Reconciler) untrash(f *facts) error {
	paths := []string{f.left.Path}
	if f.pv == nil {
		paths = slices.DeleteFunc(append(paths, f.order.Request.Paths()...), func(relative string) bool { return r.PVUsing(f.root.Path+"/"+relative) != nil })
	}
	if f.rootErr = r.Operations.Count(monitor.Restore, time.Now(), f.store.Untrash(f.left, paths)); f.rootErr != nil {
		return r.report(f, Action{Retry, CannotUntrash})
	}
	klog.InfoS("Moved a volume back from the trash, because the cluster refers to the volume again", "pv", f.name)
	if f.claim != nil {
		r.Events.Inform(f.claim.Meta, kube.ReasonRestored, "The volume's data has been moved back from the trash.")
	}
	return nil
}

// recordLostClaim must be called under the lock on ownership. Nothing else can take the data afterwards, because a
// Lost claim names its PV.
func (r *Reconciler) recordLostClaim(f *facts) error {
	recorded := f.order.recordedClaim()
	recorded.Unbound, recorded.Retain = true, f.record.Claim.Retain
	if f.rootErr = f.store.UpdateClaim(f.name, recorded); f.rootErr != nil {
		return r.report(f, Action{Retry, RootUnusable})
	}
	return nil
}

// recreatePV makes Kubernetes bind the Lost claim to its PV again.
func (r *Reconciler) recreatePV(ctx context.Context, f *facts) error {
	pv := describePV(f)
	pv.Annotations[volume.AnnRestoredFrom] = f.name
	return r.createPV(ctx, pv, f.claim.Ref())
}
