//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// libraryTimeout is how long a populated volume waits for the library's next call, or for its PV to
// show in the cache, before it is populated and queued again. The library retries more often than this.
const libraryTimeout = 15 * time.Second

// ErrNotNow means that Decide no longer chooses the step that the library was asked to take.
var ErrNotNow = errors.New("the volume or its claim has changed")

// PopulatedClaim returns the claim of a volume whose PV the library has been asked to create, or nil.
func (r *Reconciler) PopulatedClaim(name string) *volume.Claim {
	value, _ := r.populated.Get(name)
	claim, _ := value.(*volume.Claim)
	return claim
}

// NewPV returns the PV for a populated volume. Its only error is ErrNotNow.
func (r *Reconciler) NewPV(name string) (*v1.PersistentVolume, error) {
	defer r.lock(name)()
	return r.newPV(name)
}

func (r *Reconciler) newPV(name string) (*v1.PersistentVolume, error) {
	f := r.observe(&pass{name: name})
	pause := kube.FirstRetryPause
	// The class may have been made again with another provisioner since the volume was populated.
	if Decide(f.Observed).Step == CreatePV && f.order.CheckFits(f.record.Image, f.root) == nil {
		var err error
		// Existing data is kept by a rollback only if its record says that a PV may have been made for it.
		if f.record.Origin.Kind != "" {
			f.record, err = f.store.PreparePV(name)
		}
		if err == nil {
			r.populated.Set(name, f.claim, libraryTimeout)
			return describePV(f), nil
		} else if !errors.Is(err, store.ErrNoRecord) {
			r.Events.WarnOnce(f.claim.Meta, kube.ReasonProvisioningFailed, f.root.Explain(err))
			pause = timers.Recheck // each attempt to mount a damaged image writes to the kernel's log
		}
	}
	r.populated.Delete(name)
	r.queue.AddAfter(name, pause)
	return nil, ErrNotNow
}

func describePV(f *facts) *v1.PersistentVolume {
	pv := f.order.Request.PV(f.root.Path, f.store.ID(), f.record.Path)
	pv.Name = f.name // which for a Lost claim is not the name that a new PV would get
	volume.SetImage(pv, volume.Image(f.record.Image))
	switch origin := f.record.Origin; origin.Kind {
	case store.Cloned:
		pv.Annotations[volume.AnnClonedFrom] = origin.Volume
	case store.Restored:
		pv.Annotations[volume.AnnRestoredFrom] = origin.Volume
	}
	if f.record.Claim.Retain {
		pv.Spec.PersistentVolumeReclaimPolicy = v1.PersistentVolumeReclaimRetain
	}
	// Under minikube's stock rights, a finalizer could never be removed.
	if f.Role != Stock && pv.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimDelete {
		pv.Finalizers = []string{volume.Finalizer}
	}
	return pv
}

// SavePV creates a volume's PV. The library calls it until it succeeds, so it describes the PV
// afresh: the claim may be gone by now, or its class may have been corrected.
func (r *Reconciler) SavePV(ctx context.Context, name string, claim *v1.ObjectReference) error {
	defer r.lock(name)()
	pv, err := r.newPV(name)
	if err != nil {
		return err
	}
	return r.createPV(ctx, pv, claim)
}

func (r *Reconciler) createPV(ctx context.Context, pv *v1.PersistentVolume, claim *v1.ObjectReference) error {
	pv.Spec.ClaimRef = claim
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	began := time.Now()
	_, err := r.API.Core.PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		err = nil // if another agent made that PV, the volume here is rolled back
	}
	if err != nil && !kube.Unreachable(err) {
		r.Events.WarnOnce(volume.Meta{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}, kube.ReasonProvisioningFailed,
			volume.Problemf(volume.CodeRejectedByAPI, "The API server rejected the PV: %v.", err).
				WithCure("Check the cluster's admission rules and the provisioner's permissions. The provisioner keeps trying."))
	}
	return r.Operations.Count(monitor.CreatePV, began, err)
}

// CheckDelete returns nil if the library may delete a PV, as the API server has it now.
func (r *Reconciler) CheckDelete(ctx context.Context, name string) error {
	defer r.lock(name)()
	p := &pass{name: name}
	if err := r.readPV(ctx, p); err != nil {
		return err
	}
	if Decide(r.observe(p).Observed).Step != DeletePV {
		return ErrNotNow
	}
	return nil
}
