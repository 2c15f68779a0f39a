//go:build linux

package agent

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// watch turns each change in the cluster into work on a queue.
func (a *agent) watch(ctx context.Context) {
	kube.Handle(ctx, a.caches.claims, a.claimChanged, a.claimDeleted)
	kube.Handle(ctx, a.caches.volumes, a.volumeChanged, a.volumeDeleted)
	// Neither the library nor Kubernetes looks at a waiting claim again when its class arrives.
	// Records take their trashRetention from it too.
	kube.Notify(ctx, a.caches.classes, func(*storagev1.StorageClass) { a.revisitAll() })
}

func (a *agent) claimChanged(claim *v1.PersistentVolumeClaim) {
	switch _, hasClass := volume.ClassOf(claim); {
	case !volume.Waiting(claim):
		a.reviewIfPending(volume.NameFor(claim))
		if claim.Status.Phase == v1.ClaimBound {
			a.reviews.Add(claim.Spec.VolumeName)
		}
	case hasClass && volume.HasOrigin(claim):
		a.arrivals.queue.Add(cache.MetaObjectToName(claim).String())
	case hasClass:
		a.library.offerClaim(claim)
	default:
		a.classless.Add(cache.MetaObjectToName(claim).String())
	}
}

func (a *agent) claimDeleted(claim *v1.PersistentVolumeClaim, _ bool) {
	a.events.Forget(claim.UID)
	if claim.Status.Phase == v1.ClaimLost {
		a.takeStockSoon() // its data can now be restored
	}
	if name := claim.Spec.VolumeName; name != "" {
		// In this order, so that one of this and volumeDeleted lets it go.
		a.lastClaims.Store(name, claim)
		if pv := kube.Get[v1.PersistentVolume](a.caches.volumes, name); pv == nil || !volume.Serves(volume.Provisioner(pv)) {
			a.lastClaims.Delete(name)
		}
	}
	a.reviewIfPending(volume.NameFor(claim))
}

// newVolumeDelay lets a burst of claims get their PVs before the records are committed.
const newVolumeDelay = time.Second

func (a *agent) volumeChanged(pv *v1.PersistentVolume) {
	// No pod can use it yet, and Kubernetes changes its phase as soon as it gets to it.
	if pv.Status.Phase == v1.VolumePending && pv.DeletionTimestamp == nil {
		a.reviews.AddAfter(pv.Name, newVolumeDelay)
		return
	}
	if volume.Reclaimable(pv) {
		a.library.offerVolume(pv)
	}
	if a.tends(pv) {
		a.reviews.Add(pv.Name)
	}
	a.reviewIfPending(pv.Name)
}

// volumeDeleted catches the PV that was deleted before its claim and had no finalizer to hold it.
func (a *agent) volumeDeleted(pv *v1.PersistentVolume, final bool) {
	a.events.Forget(pv.UID)
	_, done := a.reclaimed.LoadAndDelete(pv.UID)
	// A state that is not final may hide a change to Retain.
	// While the old provisioner holds the lock, it deletes its own PVs and may use their paths again.
	if final && !done && volume.Reclaimable(pv) && (volume.RootID(pv) != "" || a.role.MayServe(volume.Provisioner(pv))) && a.mayReclaim(pv) {
		a.departed.Store(pv.Name, pv)
		a.reviews.Add(pv.Name)
	}
	a.lastClaims.Delete(pv.Name)
	a.submitted.Delete(pv.Name)
	a.takeStockSoon()
	a.reviewIfPending(pv.Name)
}

func (a *agent) reviewIfPending(name string) {
	if len(a.disks.withPending(name)) > 0 {
		a.reviews.Add(name)
	}
}

func (a *agent) revisitClaims() {
	for _, claim := range a.caches.allWaitingClaims() {
		a.claimChanged(claim)
	}
}

// revisitAll queues all outstanding work, for when a lock is gained or a root has changed.
func (a *agent) revisitAll() {
	a.revisitClaims()
	for _, pv := range kube.All[v1.PersistentVolume](a.caches.volumes) {
		a.volumeChanged(pv)
	}
	for name := range a.departed.Range {
		a.reviews.Add(name.(string))
	}
	for _, d := range a.disks {
		if disk := d.last(); disk != nil {
			for _, name := range disk.Pending() {
				a.reviews.Add(name)
			}
		}
	}
}
