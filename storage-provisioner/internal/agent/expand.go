//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// expand takes the next of two steps: the PV's capacity, then the claim's status. Each is decided
// from the objects alone, so a crash between them needs no memory. A directory has nothing to grow.
func (a *agent) expand(ctx context.Context, pv *v1.PersistentVolume) error {
	claim := kube.ClaimToExpand(a.caches.claims, pv)
	if claim == nil {
		return nil
	}
	capacity, wanted := pv.Spec.Capacity.Storage(), claim.Spec.Resources.Requests.Storage()
	if capacity.Cmp(*wanted) >= 0 {
		return kube.Patch(ctx, a.api.Core.PersistentVolumeClaims(claim.Namespace), claim, capacityPatch("status", capacity), "status")
	}
	began := time.Now()
	err := a.operations.count(opExpand, began, a.role.patch(ctx, pv, capacityPatch("spec", wanted)))
	if errors.Is(err, errStockRights) {
		a.events.Warn(claim, claim.UID, kube.ReasonResizeFailed, fmt.Sprintf("The new size cannot be recorded: %v. "+
			"Sizes are not enforced, so the volume can grow all the same. To have it recorded, install the full addon with `storage-provisioner install`.", err))
		return nil
	}
	if disk := a.disks.holding(volume.Dir(pv)).last(); err == nil && disk != nil && a.role.owns(pv) {
		a.warnIfLarger(claim, disk)
	}
	return err
}

func capacityPatch(part string, size *resource.Quantity) kube.Fields {
	return kube.Fields{part: kube.Fields{"capacity": v1.ResourceList{v1.ResourceStorage: *size}}}
}

func (a *agent) warnIfLarger(claim *v1.PersistentVolumeClaim, disk *store.Store) {
	found, _ := store.FilesystemAt(disk.Path())
	if wanted := claim.Spec.Resources.Requests.Storage(); found.Size > 0 && wanted.CmpInt64(found.Size) > 0 {
		a.events.Warn(claim, claim.UID, kube.ReasonLargerThanDisk, fmt.Sprintf("The claim asks for %s, but the whole disk of %s is %s. "+
			"It is served all the same, since sizes are not enforced; writes fail when the disk is full. If the data will grow that large, use a larger disk.",
			wanted, a.disks.at(disk.Path()), text.Bytes(found.Size)))
	}
}
