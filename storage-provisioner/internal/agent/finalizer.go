//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// keepFinalizer holds a PV of this node for as long as there is data to reclaim with it, and no longer.
func (a *agent) keepFinalizer(ctx context.Context, pv *v1.PersistentVolume) error {
	deleting, bound := pv.DeletionTimestamp != nil, pv.Status.Phase == v1.VolumeBound
	switch {
	case bound && volume.LocationOf(pv).Unknown():
		// It was made where the node's name could not be learnt. Named, it is looked after like any other.
		if err := a.role.patch(ctx, pv, kube.Annotation(volume.AnnNode, a.node.Name)); !errors.Is(err, errStockRights) {
			return err
		}
		return nil
	case !volume.HasFinalizer(pv):
		if deleting || !bound {
			return nil
		}
		// It was made under minikube's rights or with Retain, or the addon was uninstalled for a time.
		protected := pv.DeepCopy()
		if a.role.protect(protected); !volume.HasFinalizer(protected) {
			return nil
		}
		return a.role.patch(ctx, pv, kube.Finalizers(protected.Finalizers))
	case deleting && volume.Reclaimable(pv):
		// The library passes over a PV that is being deleted. The cache may hide a change to Retain.
		latest, err := a.fetchPV(ctx, pv.Name)
		if err != nil || latest == nil || latest.ResourceVersion != pv.ResourceVersion {
			return err
		}
		if err := a.reclaimOrOrphan(pv); err != nil {
			return err
		}
	case pv.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimDelete && (bound || !deleting):
		return nil
	}
	return a.dropFinalizer(ctx, pv)
}

func (a *agent) dropFinalizer(ctx context.Context, pv *v1.PersistentVolume) error {
	if !volume.HasFinalizer(pv) {
		return nil
	}
	err := a.role.patch(ctx, pv, kube.Finalizers(volume.OtherFinalizers(pv)))
	if !errors.Is(err, errStockRights) {
		return err
	}
	if pv.DeletionTimestamp != nil {
		a.events.Warn(pv, pv.UID, kube.ReasonFailedDelete, fmt.Sprintf("The PV is held only by a finalizer that the full addon put there, and %v. Free it with: %s",
			err, volume.RemoveFinalizerCommand(pv.Name)))
	}
	return nil
}
