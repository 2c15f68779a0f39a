//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// write carries out a step that changes a PV or a claim. Each write names the resource version that
// Decide saw, and its watch event requeues the volume.
func (r *Reconciler) write(ctx context.Context, f *facts, step Step) error {
	var change kube.Fields
	switch step {
	case UpdateClaimStatus:
		return kube.Patch(ctx, r.API.Core.PersistentVolumeClaims(f.claim.Namespace), f.claim,
			capacityPatch("status", f.pv.Capacity), "status")
	case ExpandPV:
		return r.expand(ctx, f)
	case AnnotateNode:
		change = kube.Annotation(volume.AnnNode, r.ThisNode.Name)
	case AddFinalizer:
		change = kube.Finalizers(append(f.pv.OtherFinalizers(), volume.Finalizer))
	case RemoveFinalizer:
		change = kube.Finalizers(f.pv.OtherFinalizers())
	case Adopt:
		place, value := volume.AnnNode, r.ThisNode.Name
		if f.pv.Shared {
			place, value = volume.AnnShared, "true"
		}
		change = kube.Annotations(
			kube.Fields{volume.AnnRootID: f.store.ID, volume.AnnRoot: f.root.Path, place: value})
	}
	return r.PatchPV(ctx, f.pv, change)
}

func capacityPatch(part string, size resource.Quantity) kube.Fields {
	return kube.Fields{part: kube.Fields{"capacity": v1.ResourceList{v1.ResourceStorage: size}}}
}

// expand changes only the PV of a directory volume, because a directory has no size.
func (r *Reconciler) expand(ctx context.Context, f *facts) (err error) {
	began, size := time.Now(), f.claim.Request
	if f.pv.IsSized() {
		if size, err = r.grow(f); err != nil {
			if r.Events.WarnOnce(f.claim, kube.ReasonResizeFailed, err) {
				r.Operations.CountRefusal(monitor.Expand)
			}
			r.queue.AddAfter(f.name, timers.Recheck)
			return nil
		}
	}
	if err = r.PatchPV(ctx, f.pv, capacityPatch("spec", size)); err == nil && f.Location == view.Here &&
		!f.pv.IsSized() {
		r.addRequest(f)
	}
	return r.Operations.Count(monitor.Expand, began, err)
}

// grow makes a sized volume as large as its claim asks, and returns the capacity for its PV. Its error is a Problem.
func (r *Reconciler) grow(f *facts) (capacity resource.Quantity, problem error) {
	refuse := func(cause string) volume.Problem {
		return volume.Problemf(volume.CodeCannotGrow,
			"The volume cannot grow to %s: %s. The volume keeps its current size and its data.",
			new(f.claim.Request), cause)
	}
	switch {
	case r.ThisNode.DirectoriesOnly:
		return capacity, refuse("its agent runs without --sized-volumes").
			WithCure("Run `storage-provisioner install --sized-volumes`.")
	case f.err != nil:
		return capacity, f.root.Explain(f.err)
	case f.Location != view.Here, f.Record != store.Committed, f.RecordState == RecordOtherPath:
		return capacity, refuse("its data was not found on its node").
			WithCure("Run `storage-provisioner doctor` to find out why.")
	}
	grown, err := f.store.Grow(f.name, volume.Image(f.record.Image).Resized(f.claim.Request).Size)
	if errors.Is(err, image.ErrGrowthRefused) {
		return capacity, refuse(err.Error()).
			WithCure("Stop the claim's pods, and clone the claim. To do so, create a larger claim with dataSource {kind: PersistentVolumeClaim, name: %s}.",
				f.claim.Name)
	}
	return volume.Image(grown).Capacity(), f.root.Explain(err, roots.Explains(volume.CodeCannotGrow,
		"The volume cannot grow, because the disk of the {root} does not have enough free space.",
		"{free} The volume then grows automatically.", unix.ENOSPC))
}
