//go:build linux

package agent

import (
	"errors"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// watch turns each change in the cluster into work on a queue.
func (a *agent) watch() error {
	return errors.Join(
		handle(a.caches.claims, a.claimChanged, a.claimDeleted),
		handle(a.caches.volumes, a.volumeChanged, a.volumeDeleted),
		// Neither the library nor Kubernetes looks at a waiting claim again when its class arrives.
		handle(a.caches.classes, func(*storagev1.StorageClass) { a.revisitClaims() }, func(*storagev1.StorageClass, bool) {}),
	)
}

// handle tells deleted whether it has the object's final state. After a gap in the watch, it has
// only the last one that was cached.
func handle[T any](informer cache.SharedIndexInformer, changed func(T), deleted func(last T, final bool)) error {
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { changed(obj.(T)) },
		UpdateFunc: func(_, obj any) { changed(obj.(T)) },
		DeleteFunc: func(obj any) {
			tombstone, missed := obj.(cache.DeletedFinalStateUnknown)
			if missed {
				obj = tombstone.Obj
			}
			if last, ok := obj.(T); ok {
				deleted(last, !missed)
			}
		},
	})
	return err
}

func (a *agent) claimChanged(claim *v1.PersistentVolumeClaim) {
	if !volume.Waiting(claim) {
		a.reviewIfPending(volume.NameFor(claim))
	} else if _, set := volume.ClassOf(claim); set {
		a.library.offerClaim(claim)
	} else {
		a.classless.add(cache.MetaObjectToName(claim).String())
	}
}

func (a *agent) claimDeleted(claim *v1.PersistentVolumeClaim, _ bool) {
	a.events.forget(claim.UID)
	a.reviewIfPending(volume.NameFor(claim))
}

func (a *agent) volumeChanged(pv *v1.PersistentVolume) {
	if volume.Reclaimable(pv) {
		a.library.offerVolume(pv)
	}
	if localRootID(pv, a.root, a.node) != "" {
		a.reviews.add(pv.Name)
	}
	a.reviewIfPending(pv.Name)
}

// volumeDeleted catches the PV that was deleted before its claim, which the library never reclaims.
func (a *agent) volumeDeleted(pv *v1.PersistentVolume, final bool) {
	a.events.forget(pv.UID)
	_, done := a.reclaimed.LoadAndDelete(pv.UID)
	// A state that is not final may hide a change to Retain.
	// While the old provisioner holds the lock, it deletes its own PVs and may use their paths again.
	if final && !done && volume.Reclaimable(pv) && (volume.RootID(pv) != "" || a.election.Held()) {
		a.departed.Store(pv.Name, pv)
		a.reviews.add(pv.Name)
	}
	a.reviewIfPending(pv.Name)
}

func (a *agent) reviewIfPending(name string) {
	if disk := a.disk.last(); disk != nil {
		if _, pending := disk.PendingPath(name); pending {
			a.reviews.add(name)
		}
	}
}

func (a *agent) revisitClaims() {
	for _, claim := range a.caches.waitingClaims(a.caches.claims.GetIndexer().ListIndexFuncValues(byWaiting)...) {
		a.claimChanged(claim)
	}
}

// revisitAll queues all outstanding work, for when the lock is gained or the root has changed.
func (a *agent) revisitAll() {
	a.revisitClaims()
	for _, pv := range all[v1.PersistentVolume](a.caches.volumes) {
		a.volumeChanged(pv)
	}
	for name := range a.departed.Range {
		a.reviews.add(name.(string))
	}
	if disk := a.disk.last(); disk != nil {
		for _, name := range disk.Pending() {
			a.reviews.add(name)
		}
	}
}
