//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

var (
	errStandingBy = &controller.IgnoredError{Reason: "this agent is stopping, or another provisioner holds the lock"}
	errHasPV      = &controller.IgnoredError{Reason: "the PV exists"}
)

// handOver marks a claim as ours without waiting for the controller manager, whose writes are
// rate-limited. Its mark also says that no existing PV fits, so where one might, we do wait.
func (a *agent) handOver(claim *v1.PersistentVolumeClaim) *v1.PersistentVolumeClaim {
	class := kube.OurClass(a.caches.classes, claim)
	if class == nil || volume.Serves(claim.Annotations[volume.AnnProvisioner]) || a.caches.existingMayFit(claim) {
		return claim
	}
	claim = claim.DeepCopy()
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volume.AnnProvisioner, class.Provisioner)
	return claim
}

// ShouldProvision refuses here, and not in Provision, what trying again cannot cure. That way the
// claim gets one event and no retries; a change to it or to a class brings it back.
func (a *agent) ShouldProvision(_ context.Context, claim *v1.PersistentVolumeClaim) bool {
	class := kube.OurClass(a.caches.classes, claim)
	if class == nil || !volume.Waiting(claim) || !volume.Serves(claim.Annotations[volume.AnnProvisioner]) || !a.role.MayServe(class.Provisioner) {
		return false
	}
	if !a.role.takes(claim, class) {
		return false
	}
	if _, err := volume.NewRequest(claim, class, a.role.currentNode()); err != nil {
		if a.events.Warn(claim, claim.UID, kube.ReasonProvisioningFailed, err.Error()) {
			a.operations.refuse(opProvision)
		}
		return false
	}
	_, submitted := a.submitted.Load(volume.NameFor(claim))
	return !submitted
}

// Provision makes the directory and describes its PV, which the library then passes to savePV.
func (a *agent) Provision(ctx context.Context, options controller.ProvisionOptions) (*v1.PersistentVolume, controller.ProvisioningState, error) {
	end, ok := a.begin(ctx, options.PVName, options.StorageClass.Provisioner)
	if !ok {
		return nil, controller.ProvisioningFinished, errStandingBy
	}
	defer end()
	request, err := volume.NewRequest(options.PVC, options.StorageClass, a.role.currentNode())
	if err != nil {
		return nil, controller.ProvisioningFinished, err
	}
	d := a.disks.at(request.Root())
	began := time.Now()
	var pv *v1.PersistentVolume
	if volume.HasOrigin(options.PVC) {
		pv, err = a.describeArrival(ctx, request, options.PVName)
	} else {
		pv, err = a.makeVolume(ctx, d, request, options)
	}
	if a.operations.count(opProvision, began, err) == nil {
		a.submitted.Store(pv.Name, true)
	} else if _, ignored := errors.AsType[*controller.IgnoredError](err); !ignored && d.check() != "" && a.role.handBack(ctx, options.PVC) {
		err = fmt.Errorf("%w. Meanwhile the claim is handed back, so that another node can take it; if the scheduler keeps choosing this one, cordon it", err)
	}
	return pv, controller.ProvisioningFinished, err
}

func (a *agent) makeVolume(ctx context.Context, d *disk, request volume.Request, options controller.ProvisionOptions) (*v1.PersistentVolume, error) {
	disk, err := d.open()
	if err != nil {
		return nil, d.explain(err)
	}
	name, claim := options.PVName, describe(options.PVC, volume.RetentionOf(options.StorageClass))
	var dir string
	if disk.Has(name) {
		err = a.checkNoPV(ctx, name)
	} else if request.Reuses() {
		dir, err = a.reuse(ctx, d, disk, request, name, claim)
	}
	if err != nil {
		return nil, err
	}
	if dir == "" {
		var access store.Access
		access.Mode, access.UID, access.GID = request.Access()
		free, obstacle := a.freePaths(disk, request)
		if dir, err = disk.Create(name, claim, free, access); d.trashWouldDo(err) != nil {
			a.findRoom(ctx, d, options.PVC, err)
			return nil, &controller.IgnoredError{Reason: "it waits for room"}
		} else if err != nil {
			return nil, d.explainCreate(err, claim.Namespace, obstacle)
		}
	}
	a.warnIfLarger(options.PVC, disk)
	return request.PV(path.Join(d.root, dir), disk.ID()), nil
}

// checkNoPV is for a volume that has a record: an earlier attempt may have got further than the cache shows.
func (a *agent) checkNoPV(ctx context.Context, name string) error {
	pv, err := a.fetchPV(ctx, name)
	if pv != nil {
		return errHasPV
	}
	return err
}
