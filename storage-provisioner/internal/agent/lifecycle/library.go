//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// This file connects the reconciler to sig-storage-lib-external-provisioner, which creates and deletes the PVs and sends
// the usual events.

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
	defer r.locks.lock(name)()
	return r.newPV(name)
}

func (r *Reconciler) newPV(name string) (*v1.PersistentVolume, error) {
	f := r.observe(&pass{name: name})
	pause := kube.FirstRetryPause

	if Decide(f.Observed).Step == CreatePV {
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
	if f.Role != Alone && pv.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimDelete {
		pv.Finalizers = []string{volume.Finalizer}
	}
	return pv
}

// SavePV creates a volume's PV. The library calls it until it succeeds, so it describes the PV
// afresh: the claim may be gone by now, or its class may have been corrected.
func (r *Reconciler) SavePV(ctx context.Context, name string, claim *v1.ObjectReference) error {
	defer r.locks.lock(name)()
	pv, err := r.newPV(name)
	if err != nil {
		return err
	}
	return r.createPV(ctx, pv, claim)
}

func (r *Reconciler) createPV(ctx context.Context, pv *v1.PersistentVolume, claim *v1.ObjectReference) error {
	pv.Spec.ClaimRef = claim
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
	defer r.locks.lock(name)()
	p := &pass{name: name}
	if err := r.readPV(ctx, p); err != nil {
		return err
	}
	if Decide(r.observe(p).Observed).Step != DeletePV {
		return ErrNotNow
	}
	return nil
}

const libraryWorkers = 32

// Volumes is the part of Reconciler that answers the library.
type Volumes interface {
	Enqueue(name string)
	PopulatedClaim(name string) *volume.Claim
	NewPV(name string) (*v1.PersistentVolume, error)
	SavePV(ctx context.Context, name string, claim *v1.ObjectReference) error
	CheckDelete(ctx context.Context, name string) error
}

// Provisioner implements both the library's Provisioner and Library.
type Provisioner struct {
	volumes    Volumes
	rootHangs  func() bool
	caches     *kube.Caches
	controller *controller.ProvisionController
	claims     *feed
	pvs        *feed
	calls      sync.RWMutex // read-locked during each call from the library, so that Run can wait for them
}

// New returns a provisioner that saves no PV once ctx has ended. rootHangs reports whether any root does not respond.
//
// Call it before any informer starts. The library writes to client-go's global scheme, which every decoder reads without a lock.
func NewProvisioner(ctx context.Context, core corev1.CoreV1Interface, caches *kube.Caches, volumes Volumes, rootHangs func() bool) *Provisioner {
	p := &Provisioner{volumes: volumes, rootHangs: rootHangs, caches: caches}
	p.claims, p.pvs = &feed{lookup: p.claimWithUID}, &feed{lookup: p.pvNamed}
	// The library reads a claim's selected Node, which we do not use and minikube's stock rights forbid.
	nodes := &feed{lookup: func(string) any { return &v1.Node{} }}
	save := func(pv *v1.PersistentVolume) error {
		return p.call(ctx, pv.Name, func() error { return volumes.SavePV(ctx, pv.Name, pv.Spec.ClaimRef) })
	}
	p.controller = controller.NewProvisionController(klog.Background(), client{CoreV1Interface: core, save: save}, volume.MinikubeProvisioner, p,
		controller.AdditionalProvisionerNames(append([]string{volume.LocalProvisioner, volume.SizedProvisioner, volume.SharedProvisioner}, caches.Setup.AlsoServe...)),
		controller.LeaderElection(false), // the library's own election ends the process when the lock is lost
		controller.Threadiness(libraryWorkers),
		controller.RateLimiter(kube.NewBackoff[any]()),
		controller.FailedProvisionThreshold(0),
		controller.FailedDeleteThreshold(0),
		controller.CreateProvisionedPVLimiter(kube.NewBackoff[any]()), // without this, it deletes a volume whose PV it cannot save
		controller.ClaimsInformer(p.claims),
		controller.VolumesInformer(p.pvs),
		controller.ClassesInformer(caches.Classes),
		controller.NodesLister(corelisters.NewNodeLister(nodes)),
	)
	return p
}

// Run returns when ctx has ended and no call from the library is in progress. The library itself does not wait for its workers.
func (p *Provisioner) Run(ctx context.Context) {
	p.controller.Run(ctx)
	p.calls.Lock()
	defer p.calls.Unlock()
}

// QueueCreate has the library call Provision for a claim, and then save the PV.
func (p *Provisioner) QueueCreate(claim types.UID) {
	p.claims.handler.OnAdd(&metav1.ObjectMeta{UID: claim}, false)
}

// QueueDelete has the library call Delete for a PV, and then delete the PV.
func (p *Provisioner) QueueDelete(name string) {
	p.pvs.handler.OnAdd(&metav1.ObjectMeta{Name: name}, false)
}

// Provision returns the PV of a volume that the reconciler has populated.
func (p *Provisioner) Provision(ctx context.Context, options controller.ProvisionOptions) (*v1.PersistentVolume, controller.ProvisioningState, error) {
	var pv *v1.PersistentVolume
	err := p.call(ctx, options.PVName, func() (err error) {
		pv, err = p.volumes.NewPV(options.PVName)
		return err
	})
	if err != nil {
		return nil, controller.ProvisioningFinished, err // the call may still be running, so pv must not be read
	}
	return pv, controller.ProvisioningFinished, nil
}

// SupportsBlock keeps the library from refusing a raw block claim. The reconciler has checked the claim's class.
func (*Provisioner) SupportsBlock(context.Context) bool { return true }

// Delete returns nil for a PV whose data the reconciler has reclaimed.
func (p *Provisioner) Delete(ctx context.Context, pv *v1.PersistentVolume) error {
	return p.call(ctx, pv.Name, func() error { return p.volumes.CheckDelete(ctx, pv.Name) })
}

// call turns ErrNotNow into the error for which the library sends no event and does not retry.
// It does the same for a slow call while a root hangs, since the library has only so many workers for all roots.
func (p *Provisioner) call(ctx context.Context, name string, work func() error) error {
	err, finished := timers.Await(func() error {
		p.calls.RLock()
		defer p.calls.RUnlock()
		if ctx.Err() != nil {
			return ErrNotNow
		}
		return work()
	}, p.rootHangs)
	if !finished {
		p.volumes.Enqueue(name) // the reconciler waits for the call's lock on the volume, and then asks the library again
	} else if !errors.Is(err, ErrNotNow) {
		return err
	}
	return &controller.IgnoredError{Reason: "the volume has changed, or the agent is stopping"}
}

// claimWithUID returns a claim that is to get a PV, or has just got one. The library needs the
// second kind for its ProvisioningSucceeded event.
func (p *Provisioner) claimWithUID(uid string) any {
	name := volume.NameForUID(types.UID(uid))
	if claim := p.volumes.PopulatedClaim(name); claim != nil {
		return p.assumeProvisionerAnnotation(claim)
	}
	if pv := p.caches.PV(name); pv != nil {
		return &v1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: pv.Claim.Namespace, Name: pv.Claim.Name, UID: pv.Claim.UID},
			Spec:       v1.PersistentVolumeClaimSpec{VolumeName: name},
		}
	}
	return nil
}

// assumeProvisionerAnnotation keeps the library from waiting for the controller manager. The
// reconciler has checked that no existing PV fits the claim.
func (p *Provisioner) assumeProvisionerAnnotation(claim *volume.Claim) *v1.PersistentVolumeClaim {
	assumed := claim.Waiting.DeepCopy()
	if class := p.caches.OurClass(claim.Class); class != nil {
		metav1.SetMetaDataAnnotation(&assumed.ObjectMeta, volume.AnnProvisioner, class.Provisioner)
	}
	return assumed
}

// pvNamed returns the fields of a cached PV that the library reads.
func (p *Provisioner) pvNamed(name string) any {
	cached := p.caches.PV(name)
	if cached == nil {
		return nil
	}
	pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{
		Name: name, UID: cached.UID, Finalizers: slices.Clone(cached.Finalizers), Annotations: map[string]string{volume.AnnProvisionedBy: cached.Provisioner},
	}}
	if cached.Reclaimable() && !cached.Deleting {
		pv.Spec.PersistentVolumeReclaimPolicy, pv.Status.Phase = v1.PersistentVolumeReclaimDelete, v1.VolumeReleased
	}
	return pv
}
