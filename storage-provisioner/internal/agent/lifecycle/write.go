//go:build linux

package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// write carries out a step that changes a PV or a claim. Each write names the resource version that
// Decide saw, and its watch event requeues the volume.
func (r *Reconciler) write(ctx context.Context, f *facts, step Step) error {
	patchPV := func(change kube.Fields) error { return kube.Patch(ctx, r.API.Core.PersistentVolumes(), f.pv, change) }
	capacity := func(part string, size resource.Quantity) kube.Fields {
		return kube.Fields{part: kube.Fields{"capacity": v1.ResourceList{v1.ResourceStorage: size}}}
	}
	switch step {
	case AnnotateNode:
		return patchPV(kube.Annotation(volume.AnnNode, r.Self().Name))
	case AddFinalizer:
		return patchPV(kube.Finalizers(append(f.pv.OtherFinalizers(), volume.Finalizer)))
	case RemoveFinalizer:
		return patchPV(kube.Finalizers(f.pv.OtherFinalizers()))
	case ExpandPV:
		began := time.Now()
		if f.pv.IsSized() {
			size, problem := r.grow(f)
			if problem == nil {
				return r.Operations.Count(monitor.Expand, began, patchPV(capacity("spec", size)))
			} else if r.Events.WarnOnce(f.claim.Meta, kube.ReasonResizeFailed, problem) {
				r.Operations.CountRefusal(monitor.Expand)
			}
			r.queue.AddAfter(f.name, timers.Recheck)
			return nil
		}
		// A directory has no size, so only the objects change.
		err := r.Operations.Count(monitor.Expand, began, patchPV(capacity("spec", f.claim.Request)))
		if err == nil && f.Location == view.Here {
			f.root.WarnIfLarger(r.Events, f.claim)
		}
		return err
	case UpdateClaimStatus:
		return kube.Patch(ctx, r.API.Core.PersistentVolumeClaims(f.claim.Namespace), f.claim, capacity("status", f.pv.Capacity), "status")
	}
	// Kubernetes also sets the default class, but only at its next resync, up to 15 seconds later.
	claim := f.claim.Waiting.DeepCopy()
	claim.Spec.StorageClassName = &f.order.Class.Name
	return r.API.UpdateClaim(ctx, claim)
}

// grow makes a sized volume as large as its claim asks, and returns the capacity for its PV. Its error is a Problem.
func (r *Reconciler) grow(f *facts) (capacity resource.Quantity, problem error) {
	refuse := func(cause string, args ...any) volume.Problem {
		return volume.Problemf(volume.CodeCannotGrow, "The volume cannot grow to %s: "+cause+". The volume keeps its current size and its data.", append([]any{new(f.claim.Request)}, args...)...)
	}
	switch err := cmp.Or(f.rootErr, f.recordErr); {
	case r.Self().DirectoriesOnly:
		return capacity, refuse("its agent runs without --sized-volumes").WithCure("Run `storage-provisioner install --sized-volumes`.")
	case err != nil:
		return capacity, f.root.Explain(err)
	case f.Location != view.Here, f.Record != store.Committed, f.RecordState == RecordOtherPath:
		return capacity, refuse("its data was not found on its node").WithCure("Run `storage-provisioner doctor` to find out why.")
	}
	wanted := volume.Image(f.record.Image).Resized(f.claim.Request)
	grown, err := f.store.Grow(f.name, wanted.Size)
	switch _, noRoom := errors.AsType[store.NoRoomError](err); {
	case errors.Is(err, image.ErrGrowthRefused):
		return capacity, refuse("%v", err).
			WithCure("Stop the claim's pods, and clone the claim. To do so, create a larger claim with dataSource {kind: PersistentVolumeClaim, name: %s}.", f.claim.Name)
	case noRoom:
		return capacity, refuse("the disk of the %s does not have enough free space for another %s", f.root, text.Bytes(wanted.Size-f.record.Image.Size)).
			WithCure("%s The volume then grows automatically.", f.root.FreeSpaceCure())
	}
	return volume.Image(grown).Capacity(), f.root.Explain(err)
}
