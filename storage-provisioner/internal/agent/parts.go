//go:build linux

package agent

import (
	"context"
	"sync"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/contents"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/lifecycle"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/election"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const (
	// stopTimeout is how long the steps in progress may take after SIGTERM.
	// A step that is cut short is as safe as a crash.
	stopTimeout = 5 * time.Second
	// cancelTimeout is how long the agent may then take to cancel its moves.
	cancelTimeout = 2 * time.Second
)

// parts is the agent's parts, connected to each other.
type parts struct {
	monitor.Common
	rights     rights
	informers  []kube.Informer // those of the rights, which must be in sync before the rights are used
	reportDue  timers.Signal   // something in the agent's report has changed
	tracker    *monitor.Tracker
	reconciler *lifecycle.Reconciler
	capacity   *roots.Publisher // nil if the node makes only directory volumes
}

func newParts(v *view.View, changes workqueue.TypedDelayingInterface[string], operations *monitor.Operations) *parts {
	node := v.ThisNode
	p := &parts{reportDue: timers.NewSignal(), Common: monitor.Common{
		View: v, Leftovers: &trash.Catalog{View: v, ReadPV: v.API.ReadPV}, Inventory: monitor.NewInventory(node.Name),
		Operations: operations,
	}}
	p.tracker = &monitor.Tracker{Common: p.Common, Meter: &monitor.Meter{Changed: changes.Add}, Changes: changes}
	if !node.DirectoriesOnly {
		p.capacity = roots.NewPublisher(v.Env, p.reportDue.Wake)
	}
	if id := identity(node.Name, node.Roots[0]); v.IsOnlyAgent {
		p.rights = stock{election.NewStock(v.API, id, p.reconcileAll, p.Inventory.Bounded, p.Inventory.Changed)}
	} else {
		p.rights = newAddon(p, id)
	}
	v.MayServe = p.rights.MayServe
	v.HistoryChanged = changes.Add // a deleted PV's data is an orphan only once its history is forgotten

	p.reconciler = lifecycle.NewReconciler(p.Common, p.rights, p.capacity)
	p.tracker.RootFor = p.reconciler.RootFor
	return p
}

// run returns when every part has stopped. They stop in order: first the work on volumes, then the
// tracker, so that the last inventory has all of that work, and then the locks are released.
// stop must end ctx, which is the context that ConnectLibrary was given.
func (p *parts) run(ctx context.Context, stop func()) error {
	reconciler, tracker := p.reconciler, p.tracker
	server := &contents.Server{Common: p.Common, Reconciler: reconciler}
	p.Roots.CheckAll(ctx) // the wait for the API server may have been long
	p.rights.LoadInventory()
	p.Watch(ctx, func(name string) {
		reconciler.Enqueue(name)
		tracker.Changes.Add(name)
	})
	// A class can complete a waiting claim, and records take their trashRetention from it.
	kube.Notify(ctx, p.Classes, func(*storagev1.StorageClass) { reconciler.EnqueueAll() })
	reconciler.EnqueueAll()

	var working sync.WaitGroup
	working.Go(func() { reconciler.Run(ctx) })
	go releaseMemoryAtRest(ctx)
	if p.capacity != nil {
		working.Go(func() { p.capacity.Run(ctx) })
	}
	for _, root := range p.Roots.All {
		sweeper := &trash.Sweeper{
			Catalog: p.Leftovers, Root: root, UsageOf: tracker.Meter.TrashUsage, RootUsage: tracker.Meter.RootUsage,
		}
		working.Go(func() { sweeper.Run(ctx) })
		working.Go(func() { root.Watch(ctx, tracker.CheckDisks, p.reconcileAll) })
	}
	for _, root := range p.Roots.OnNode() {
		working.Go(func() { reconciler.KeepMounted(ctx, root) })
		working.Go(func() { server.Listen(ctx, root) })
	}
	workEnded := doneAfter(func() {
		<-ctx.Done()
		if kube.Sleep(doneAfter(working.Wait), stopTimeout) {
			klog.InfoS(
				"Stopping without waiting for a root that is slow or does not respond; the agent will finish the remaining work when it starts again")
		}
		limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelTimeout)
		defer cancel()
		go func() {
			reconciler.CancelTransfers(limited)
			cancel()
		}()
		<-limited.Done()
	})
	trackerEnded := doneAfter(func() { tracker.Run(workEnded) })
	electionEnded := doneAfter(func() {
		p.Roots.RunElection(trackerEnded, p.Env, p.reconcileAll)
	})
	err := p.rights.Run(trackerEnded)
	stop()
	<-trackerEnded.Done()
	<-electionEnded.Done()
	return err
}

// reconcileAll is for when the agent may serve more than before, or a root has ceased to be this agent's.
func (p *parts) reconcileAll() {
	p.reconciler.EnqueueAll()
	p.Roots.Rescans.Wake()
}

// doneAfter runs work in the background, and returns a context that ends when work returns.
func doneAfter(work func()) context.Context {
	ctx, done := context.WithCancel(context.Background())
	go func() {
		defer done()
		work()
	}()
	return ctx
}
