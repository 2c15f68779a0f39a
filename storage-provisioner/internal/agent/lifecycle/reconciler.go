//go:build linux

package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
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

// Library is the provisioner library's controller. It answers with calls of NewPV, SavePV and CheckDelete.
type Library interface {
	QueueCreate(claim types.UID)
	QueueDelete(pvName string)
}

// Config is what a Reconciler uses.
type Config struct {
	*view.View
	Rights     Rights
	Leftovers  *trash.Catalog
	Operations *monitor.Operations
	Inventory  *monitor.Inventory // without it, no volume counts as having written anything
	Capacity   *roots.Publisher   // nil if the node makes only directory volumes
}

// Reconciler carries out Decide's actions, for one volume at a time. Its keys are PV names.
type Reconciler struct {
	Config
	populator *populator
	library   Library
	queue     *kube.Queue[string]
	locks     volumeLocks
	reserved  sync.Map            // the PV names that Reserve has given out
	populated *utilcache.Expiring // the claims that the library has been asked to create a PV for, by PV name
}

// NewReconciler returns a reconciler that queues volumes at once, and works on them in Run.
func NewReconciler(config Config) *Reconciler {
	r := &Reconciler{Config: config, populated: utilcache.NewExpiring()}
	r.queue, r.populator = kube.NewQueue(r.reconcile), newPopulator(config, r.Enqueue)
	return r
}

// Run returns when ctx has ended and all steps in progress are done.
func (r *Reconciler) Run(ctx context.Context, library Library) {
	r.library = library
	// A move ends when its node is deleted, and another node may then have the PVs that were made on that node.
	kube.Handle(ctx, r.Nodes, func(*v1.Node) {}, func(*v1.Node, bool) { r.EnqueueAll() })
	var running sync.WaitGroup
	for range workers {
		running.Go(func() { r.queue.RunPastSlowKeys(ctx) })
	}
	running.Go(func() { r.TidyRestoredClaims(ctx, r.API, r.Self()) })
	running.Wait()
	r.populator.copies.running.Wait()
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
	defer r.locks.lock(name)()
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
	action := Decide(f.Observed)
	switch action.Step {
	case Nothing:
		r.SetWarning(f.name, "")
		return false, r.withdrawUnusedMove(ctx, f.pv)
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
		return false, r.populate(ctx, f)
	case StopCopy:
		r.populator.copies.stop(f.name)
	case Commit, RollBack, DropRecord:
		return true, r.endUncommitted(f, action.Step)
	case UpdateRecord:
		return r.updateRecord(p, f)
	case Trash, TrashUnrecorded, MakeOrphan, KeepData, Untrash, RecreatePV, Adopt:
		if f.Claim == ClaimWantsPV && !r.mayRestoreLostClaim(ctx, f) {
			return false, nil
		}
		return action.Step != RecreatePV, r.changeOwnership(ctx, p, f.root, action)
	case CreatePV:
		r.queue.AddAfter(f.name, libraryTimeout) // populate has queued the claim in the library
	case DeletePV:
		r.library.QueueDelete(f.name)
	case Refuse:
		if r.Events.WarnOnce(f.claim.Meta, kube.ReasonProvisioningFailed, f.refusal) {
			r.Operations.CountRefusal(monitor.Provision)
		}
	case Warn, Retry:
		return false, r.report(f, action)
	case AnnotateNode, AddFinalizer, RemoveFinalizer, ExpandPV, UpdateClaimStatus, SetDefaultClass:
		return false, r.write(ctx, f, action.Step)
	}
	return false, nil
}

func (r *Reconciler) populate(ctx context.Context, f *facts) error {
	r.populated.Delete(f.name)
	f.order.Root, f.order.Phase, f.order.Record, f.order.Err = f.root, f.Record, f.record, cmp.Or(f.rootErr, f.recordErr)
	done, retryAfter, err := r.populator.Populate(ctx, f.order)
	if done {
		r.populated.Set(f.name, f.claim, libraryTimeout)
		r.library.QueueCreate(f.claim.UID)
		retryAfter = libraryTimeout
	}
	if retryAfter > 0 {
		r.queue.AddAfter(f.name, retryAfter)
	}
	return err
}

func (r *Reconciler) endUncommitted(f *facts, step Step) error {
	r.populated.Delete(f.name)
	switch step {
	case Commit:
		return f.root.Explain(f.store.Commit(f.name))
	case DropRecord:
		return f.root.Explain(f.store.DropRecord(f.name))
	}
	defer f.root.ScheduleSweep()
	return f.root.Explain(f.store.RollBack(f.name))
}

// updateRecord lets the pass go on after a failure, unless the record names the wrong namespace.
func (r *Reconciler) updateRecord(p *pass, f *facts) (again bool, err error) {
	f.rootErr = f.store.UpdateClaim(f.name, r.CurrentClaim(f.pv, f.record.Claim))
	if p.triedUpdate, p.updateErr = true, f.root.Explain(f.rootErr); f.rootErr != nil && f.RecordState == RecordOtherNamespace {
		return false, r.report(f, Action{Retry, RootUnusable})
	}
	return true, nil
}

// changeOwnership decides again under the lock that orders all changes of ownership. Otherwise two PVs on
// one path could each leave the directory to the other, or a clone could begin from data that is being trashed.
// It writes to the API server only afterwards, so that a stalled call does not hold up the root's other volumes.
func (r *Reconciler) changeOwnership(ctx context.Context, p *pass, root *roots.Root, action Action) (err error) {
	unlock := func() {}
	if root != nil {
		root.Ownership.Lock()
		unlock = sync.OnceFunc(root.Ownership.Unlock)
	}
	defer unlock()
	switch f := r.observe(p); {
	case Decide(f.Observed) != action:
	case action.Step == Untrash:
		err = r.untrash(f)
	case action.Step == Adopt:
		if r.adopt(p, f) {
			unlock()
			err = r.annotateAdopted(ctx, f)
		}
	case action.Step == RecreatePV:
		if err = r.recordLostClaim(f); err == nil {
			unlock()
			err = r.recreatePV(ctx, f)
		}
	default:
		err = r.reclaim(f, action)
	}
	return err
}

func (r *Reconciler) reclaim(f *facts, action Action) (err error) {
	began := time.Now()
	switch action.Step {
	case KeepData:
		klog.InfoS("Allowing a PV to be deleted without deleting any data", "pv", f.name, "path", f.pv.Dir, "reason", action.Why)
	case MakeOrphan:
		klog.InfoS("Allowing a PV to be deleted without deleting any data", "pv", f.name, "path", f.pv.Dir, "reason", LeftByOther)
		if err = f.store.Adopt(r.Adoption(f.pv, f.root.Relative(f.pv.Dir))); errors.Is(err, store.ErrUnusable) {
			err = nil // a link or a file is no volume
		}
	case Trash:
		err = f.store.Trash(f.name, f.root.Relative(f.pv.Dir))
	case TrashUnrecorded:
		err = f.store.TrashUnrecorded(f.root.Relative(f.pv.Dir), f.name, f.pv.Created, r.CurrentClaim(f.pv, store.Claim{}))
	}
	if f.rootErr = err; err != nil {
		return r.report(f, Action{Retry, RootUnusable})
	}
	r.MarkReclaimed(f.pv)
	if action.Step != KeepData {
		f.root.ScheduleSweep()
	}
	return r.Operations.Count(monitor.Reclaim, began, nil)
}

func (r *Reconciler) readPV(ctx context.Context, p *pass) (err error) {
	p.wasNamed = len(r.ClaimsNaming(p.name)) > 0
	p.livePV, err = r.API.ReadPV(ctx, p.name)
	p.confirmed = err == nil
	return err
}
