//go:build linux

package lifecycle

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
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
		return patchPV(kube.Annotation(volume.AnnNode, r.Rights.Node().Name))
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
	// Before Kubernetes 1.26 this update is invalid.
	if err := r.API.UpdateClaim(ctx, claim); !apierrors.IsInvalid(err) {
		return err
	}
	return nil
}
