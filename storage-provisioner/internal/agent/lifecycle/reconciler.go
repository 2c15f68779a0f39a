//go:build linux

package lifecycle

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
)

const (
	workers = 32
	// maxSteps is more than any volume needs in one pass. It turns a mistake in Decide into an error.
	maxSteps = 20
)

// Rights is what the reconciler has to know about the agent's place among the agents.
type Rights interface {
	Leads() bool
	// IsHome reports whether the agent serves the claims that select no node.
	IsHome() bool
	// HandBack gives up a claim that a root cannot take, and reports whether another node may get it.
	HandBack(ctx context.Context, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) bool
}

// Reconciler carries out Decide's steps, for one volume at a time. Its queue and its maps go by PV name.
type Reconciler struct {
	monitor.Common
	Rights   Rights
	Capacity *roots.Publisher // nil if the node makes only directory volumes

	queue        *kube.Queue[string]
	library      library
	copies       copies
	locks        sync.Map            // for each volume that is locked, a channel that is closed when it is unlocked
	reserved     sync.Map            // the sides that Reserve has given out
	requests     sync.Map            // the request of each directory volume
	populated    *utilcache.Expiring // the claims that the library has been asked to create a PV for
	failedCopies *utilcache.Expiring // the error of each copy for which it is too soon to try again
	permits      *utilcache.Expiring // its keys are protocol.Permit
}

// NewReconciler returns a reconciler that queues volumes at once, and works on them in Run.
func NewReconciler(common monitor.Common, rights Rights, capacity *roots.Publisher) *Reconciler {
	r := &Reconciler{
		Common: common, Rights: rights, Capacity: capacity, copies: copies{slots: make(chan struct{}, copiesAtOnce)},
		populated: utilcache.NewExpiring(), failedCopies: utilcache.NewExpiring(), permits: utilcache.NewExpiring(),
	}
	r.queue, r.library.Reconciler = kube.NewQueue(r.reconcile), r
	return r
}

// Run needs ConnectLibrary first. It returns when ctx has ended and all steps in progress are done.
func (r *Reconciler) Run(ctx context.Context) {
	// A move ends when its node is deleted, and another node may then have the PVs that were made on that node.
	kube.Handle(ctx, r.Nodes, func(*v1.Node) {}, func(*v1.Node, bool) { r.EnqueueAll() })
	var running sync.WaitGroup
	for range workers {
		running.Go(func() { r.queue.RunPastSlowKeys(ctx) })
	}
	running.Go(func() { r.TidyRestoredClaims(ctx, r.API, r.Self()) })
	running.Go(func() { r.library.run(ctx) })
	running.Wait()
	r.copies.running.Wait()
}

// Enqueue has a volume reconciled.
func (r *Reconciler) Enqueue(name string) { r.queue.Add(name) }

// EnqueueWaiting enqueues the volume of every claim that needs one.
func (r *Reconciler) EnqueueWaiting() {
	for _, claim := range append(r.WaitingClaims(), r.ClaimsWantingPV()...) {
		r.Enqueue(claim.PVName())
	}
}

// EnqueueAll enqueues every volume that the cluster or a root knows of, except trash and orphans.
func (r *Reconciler) EnqueueAll() {
	r.EnqueueWaiting()
	names := r.Names()
	for _, s := range r.Roots.Stores() {
		names = slices.Concat(names, s.Uncommitted(), s.InTransfer())
	}
	for _, name := range names {
		r.Enqueue(name)
	}
}

// reconcile takes steps until one has to wait for something, such as the watch event of its own write.
func (r *Reconciler) reconcile(ctx context.Context, name string) error {
	defer r.lock(name)()
	p := &pass{name: name}
	for range maxSteps {
		if again, err := r.step(ctx, p); err != nil || !again || ctx.Err() != nil {
			return cmp.Or(err, p.updateErr)
		}
	}
	return fmt.Errorf("volume %s is still not reconciled after %d steps", name, maxSteps)
}

// step observes a volume, decides and acts. It reports whether another step can follow at once.
func (r *Reconciler) step(ctx context.Context, p *pass) (again bool, err error) {
	f := r.observe(p)
	r.countRequest(f)
	switch step, why := Decide(f.Observed); step {
	case Nothing:
		r.SetWarning(f.name, "")
		err = r.withdrawUnusedMove(ctx, f.pv)
	case ContinueTransfer:
		p.confirmed = false
		return r.continueTransfer(ctx, f.name, false)
	case ReadPV:
		return true, r.readPV(ctx, p)
	case ForgetPV:
		r.Forget(f.pv)
		r.populated.Delete(f.name)
		for _, other := range r.Overlapping(f.pv.Dir) {
			r.Enqueue(other.Name) // it may have been waiting for the directory
		}
		return true, nil
	case Populate:
		err = r.populate(ctx, f)
	case StopCopy:
		r.copies.stop(f.name)
	case Commit, RollBack, DropRecord:
		r.populated.Delete(f.name)
		return true, f.root.Explain(r.changeRoot(f, step))
	case UpdateRecord:
		// The pass goes on after a failure, unless the record names the wrong namespace.
		f.err = r.changeRoot(f, UpdateRecord)
		if p.triedUpdate, p.updateErr = true, f.root.Explain(f.err); f.err == nil ||
			f.RecordState != RecordOtherNamespace {
			return true, nil
		}
		err = r.report(f, Retry, RootUnusable)
	case Trash, TrashUnrecorded, MakeOrphan, KeepData, Untrash, RecreatePV, Adopt:
		if f.Claim != ClaimWantsPV || r.mayRestoreLostClaim(ctx, f) {
			return step != RecreatePV, r.changeOwnership(ctx, f, step, why)
		}
	case CreatePV:
		r.queue.AddAfter(f.name, libraryTimeout) // populate has queued the claim in the library
	case DeletePV:
		r.library.pvs.enqueue(metav1.ObjectMeta{Name: f.name})
	case Refuse:
		r.refuse(f, f.refusal)
	case Warn, Retry:
		err = r.report(f, step, why)
	case AnnotateNode, AddFinalizer, RemoveFinalizer, ExpandPV, UpdateClaimStatus:
		err = r.write(ctx, f, step)
	}
	return false, err
}

// lock locks one volume. No two volumes share a lock, as they would with hashed keys, because a volume on a root that
// hangs keeps its lock for any length of time.
func (r *Reconciler) lock(name string) (unlock func()) {
	unlocked := make(chan struct{})
	for {
		holder, taken := r.locks.LoadOrStore(name, unlocked)
		if !taken {
			return func() {
				r.locks.Delete(name)
				close(unlocked)
			}
		}
		<-holder.(chan struct{})
	}
}

func (r *Reconciler) readPV(ctx context.Context, p *pass) (err error) {
	p.wasNamed = len(r.ClaimsNaming(p.name)) > 0
	p.livePV, err = r.API.ReadPV(ctx, p.name)
	// The record may have been updated from an older state of the PV, and must not reach the trash with that.
	p.confirmed, p.triedUpdate = err == nil, false
	return err
}
