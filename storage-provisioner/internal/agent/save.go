//go:build linux

package agent

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// cacheDelay is how long a saved PV is given to show in the cache before its claim is looked at again.
const cacheDelay = 5 * time.Second

// savePV creates a PV. The library calls it until it succeeds, by which time the lock may be lost
// or the volume undone.
func (a *agent) savePV(ctx context.Context, pv *v1.PersistentVolume) error {
	end, ok := a.begin(ctx, pv.Name, volume.Provisioner(pv))
	if !ok {
		return errStandingBy
	}
	defer end()
	disk, err := a.disks.holding(volume.Dir(pv)).open()
	if err != nil {
		return err
	}
	if disk.ID() == volume.RootID(pv) && disk.Has(pv.Name) {
		// The claim may have gone while its volume was being made, before there was anything to review.
		defer a.reviews.AddAfter(pv.Name, newVolumeDelay)
		pv := a.withLatestClass(pv.DeepCopy())
		a.role.protect(pv)
		began := time.Now()
		if err := a.operations.count(opCreatePV, began, a.createPV(ctx, pv)); err != nil {
			return err
		}
	}
	time.AfterFunc(cacheDelay, func() {
		a.submitted.Delete(pv.Name)
		for _, claim := range a.caches.waitingClaims(pv.Name) {
			a.claimChanged(claim)
		}
	})
	return nil
}

// withLatestClass lets a class that was made again cure a PV that the API server keeps rejecting.
func (a *agent) withLatestClass(pv *v1.PersistentVolume) *v1.PersistentVolume {
	for _, claim := range a.caches.waitingClaims(pv.Name) {
		class := kube.OurClass(a.caches.classes, claim)
		if class == nil {
			continue
		}
		if request, err := volume.NewRequest(claim, class, a.node); err == nil {
			request.ApplyClass(pv)
		}
	}
	return pv
}

// createPV counts a PV of that name as success. If it is a rival's, review undoes our volume.
func (a *agent) createPV(ctx context.Context, pv *v1.PersistentVolume) error {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	_, err := a.api.Core.PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{})
	if err == nil || apierrors.IsAlreadyExists(err) {
		return nil
	}
	if !kube.Unreachable(err) {
		a.events.Warn(pv.Spec.ClaimRef, pv.Spec.ClaimRef.UID, kube.ReasonProvisioningFailed,
			fmt.Sprintf("The API server did not accept the PV: %v. It will be offered again; check the cluster's admission rules and the provisioner's rights.", err))
	}
	return err
}

// fetchPV reads past the cache. It returns nil for a PV that does not exist.
func (a *agent) fetchPV(ctx context.Context, name string) (*v1.PersistentVolume, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	pv, err := a.api.Core.PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return pv, err
}
