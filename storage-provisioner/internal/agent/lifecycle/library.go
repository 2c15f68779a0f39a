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
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// This file connects the reconciler to sig-storage-lib-external-provisioner, which creates and deletes the PVs and
// sends the usual events.

const (
	libraryWorkers = 32
	// libraryTimeout is how long a populated volume waits for the library's next call, or for its PV to
	// show in the cache, before it is populated and queued again. The library retries more often than this.
	libraryTimeout = 15 * time.Second
)

// errNotNow means that Decide no longer chooses the step that the library was asked to take. For an error of this type,
// the library sends no event and does not retry.
var errNotNow = &controller.IgnoredError{Reason: "the volume has changed, or the agent is stopping"}

// library is the library's controller, and answers its calls.
type library struct {
	*Reconciler
	controller *controller.ProvisionController
	claims     feed // a claim in its queue leads to Provision, and then to savePV
	pvs        feed // a PV in its queue leads to Delete, and then to the deletion of the PV
	rootHangs  func() bool
	calls      sync.RWMutex // read-locked during each call from the library, so that run can wait for them
}

// ConnectLibrary makes the library's controller, which saves no PV once ctx has ended.
//
// Call it before any informer starts. The library writes to client-go's global scheme, which every decoder reads
// without a lock.
func (r *Reconciler) ConnectLibrary(ctx context.Context) {
	l := &r.library
	l.claims.lookup, l.pvs.lookup, l.rootHangs = l.claimWithUID, l.pvNamed, r.Roots.AnyHangs
	// The library reads a claim's selected Node, which we do not use and minikube's stock rights forbid.
	nodes := &feed{lookup: func(string) any { return &v1.Node{} }}
	volumes := volumeClient{r.API.Core.PersistentVolumes(), func(pv *v1.PersistentVolume) error {
		return l.savePV(ctx, pv)
	}}
	l.controller = controller.NewProvisionController(klog.Background(),
		client{CoreV1Interface: r.API.Core, volumes: volumes}, volume.MinikubeProvisioner, l,
		controller.AdditionalProvisionerNames(
			append([]string{volume.LocalProvisioner, volume.SizedProvisioner, volume.SharedProvisioner},
				r.Setup.AlsoServe...)),
		controller.LeaderElection(false), // the library's own election ends the process when the lock is lost
		controller.Threadiness(libraryWorkers),
		controller.RateLimiter(kube.NewBackoff[any]()),
		controller.FailedProvisionThreshold(0),
		controller.FailedDeleteThreshold(0),
		// Without this, it deletes a volume whose PV it cannot save.
		controller.CreateProvisionedPVLimiter(kube.NewBackoff[any]()),
		controller.ClaimsInformer(&l.claims),
		controller.VolumesInformer(&l.pvs),
		controller.ClassesInformer(r.Classes),
		controller.NodesLister(corelisters.NewNodeLister(nodes)),
	)
}

// run returns when ctx has ended and no call from the library is in progress. The library itself does not wait for its
// workers.
func (l *library) run(ctx context.Context) {
	l.controller.Run(ctx)
	l.calls.Lock()
	defer l.calls.Unlock()
}

// call answers the library under a volume's lock. It gives up on a slow call while a root hangs, since the library has
// only so many workers for all roots.
func (l *library) call(ctx context.Context, name string, work func() error) error {
	err, finished := timers.Await(func() error {
		l.calls.RLock()
		defer l.calls.RUnlock()
		if ctx.Err() != nil {
			return errNotNow
		}
		defer l.lock(name)()
		return work()
	}, l.rootHangs)
	if !finished {
		l.Enqueue(name) // the reconciler waits for the call's lock on the volume, and then asks the library again
		return errNotNow
	}
	return err
}

// Provision returns the PV of a volume that the reconciler has populated.
func (l *library) Provision(
	ctx context.Context, options controller.ProvisionOptions,
) (*v1.PersistentVolume, controller.ProvisioningState, error) {
	var pv *v1.PersistentVolume
	err := l.call(ctx, options.PVName, func() (err error) {
		pv, err = l.newPV(options.PVName)
		return err
	})
	if err != nil {
		return nil, controller.ProvisioningFinished, err // the call may still be running, so pv must not be read
	}
	return pv, controller.ProvisioningFinished, nil
}

// savePV creates a volume's PV. The library calls it until it succeeds, so it describes the PV
// afresh: the claim may be gone by now, or its class may have been corrected.
func (l *library) savePV(ctx context.Context, earlier *v1.PersistentVolume) error {
	return l.call(ctx, earlier.Name, func() error {
		pv, err := l.newPV(earlier.Name)
		if err != nil {
			return err
		}
		return l.createPV(ctx, pv, earlier.Spec.ClaimRef)
	})
}

// SupportsBlock keeps the library from refusing a raw block claim. The reconciler has checked the claim's class.
func (*library) SupportsBlock(context.Context) bool { return true }

// Delete returns nil if the library may delete a PV, as the API server has it now.
func (l *library) Delete(ctx context.Context, pv *v1.PersistentVolume) error {
	return l.call(ctx, pv.Name, func() error {
		p := &pass{name: pv.Name}
		err := l.readPV(ctx, p)
		if step, _ := Decide(l.observe(p).Observed); err == nil && step != DeletePV {
			return errNotNow
		}
		return err
	})
}

// populatedClaim returns the claim of a volume whose PV the library has been asked to create, or nil.
func (r *Reconciler) populatedClaim(name string) *volume.Claim {
	value, _ := r.populated.Get(name)
	claim, _ := value.(*volume.Claim)
	return claim
}

// newPV returns the PV for a populated volume. Its only error is errNotNow.
func (r *Reconciler) newPV(name string) (*v1.PersistentVolume, error) {
	f := r.observe(&pass{name: name})
	pause := kube.FirstRetryPause

	if step, _ := Decide(f.Observed); step == CreatePV {
		var err error
		// Existing data is kept by a rollback only if its record says that a PV may have been made for it.
		if f.record.Origin.Kind != "" {
			f.record, err = f.store.PreparePV(name)
		}
		if err == nil {
			r.populated.Set(name, f.claim, libraryTimeout)
			return describePV(f), nil
		} else if !errors.Is(err, store.ErrNoRecord) {
			r.refuse(f, f.root.Explain(err))
			pause = timers.Recheck // each attempt to mount a damaged image writes to the kernel's log
		}
	}
	r.populated.Delete(name)
	r.queue.AddAfter(name, pause)
	return nil, errNotNow
}

func describePV(f *facts) *v1.PersistentVolume {
	pv := f.request.PV(f.root.Path, f.store.ID, f.record.Path)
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

func (r *Reconciler) createPV(ctx context.Context, pv *v1.PersistentVolume, claim *v1.ObjectReference) error {
	pv.Spec.ClaimRef = claim
	began := time.Now()
	_, err := r.API.Core.PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		err = nil // if another agent made that PV, the volume here is rolled back
	}
	if err != nil && !kube.Unreachable(err) {
		r.Events.WarnOnce(volume.SummarizePV(pv).Claim, kube.ReasonProvisioningFailed,
			volume.Problemf(volume.CodeRejectedByAPI, "The API server rejected the PV: %v.", err).
				WithCure("Check the cluster's admission rules and the provisioner's permissions. The provisioner keeps trying."))
	}
	return r.Operations.Count(monitor.CreatePV, began, err)
}

// claimWithUID returns a claim that is to get a PV, or has just got one. The library needs the
// second kind for its ProvisioningSucceeded event.
func (l *library) claimWithUID(uid string) any {
	name := volume.NameForUID(types.UID(uid))
	if claim := l.populatedClaim(name); claim != nil {
		// The annotation keeps the library from waiting for the controller manager. The reconciler has checked that no
		// existing PV fits the claim.
		assumed := claim.Waiting.DeepCopy()
		if class := l.OurClass(claim.Class); class != nil {
			metav1.SetMetaDataAnnotation(&assumed.ObjectMeta, volume.AnnProvisioner, class.Provisioner)
		}
		return assumed
	}
	if pv := l.PV(name); pv != nil {
		return &v1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: pv.Claim.Namespace, Name: pv.Claim.Name, UID: pv.Claim.UID},
			Spec:       v1.PersistentVolumeClaimSpec{VolumeName: name},
		}
	}
	return nil
}

// pvNamed returns the fields of a cached PV that the library reads.
func (l *library) pvNamed(name string) any {
	cached := l.PV(name)
	if cached == nil {
		return nil
	}
	pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{
		Name: name, UID: cached.UID, Finalizers: slices.Clone(cached.Finalizers),
		Annotations: map[string]string{volume.AnnProvisionedBy: cached.Provisioner},
	}}
	if cached.Reclaimable() && !cached.Deleting {
		pv.Spec.PersistentVolumeReclaimPolicy, pv.Status.Phase = v1.PersistentVolumeReclaimDelete, v1.VolumeReleased
	}
	return pv
}
