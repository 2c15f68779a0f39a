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
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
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
	*view.View
	rights     rights
	hostname   string // the node's label at the start
	reportDue  chan struct{}
	inventory  *monitor.Inventory
	tracker    *monitor.Tracker
	reconciler *lifecycle.Reconciler
	library    *lifecycle.Provisioner
	contents   *contents.Server
	capacity   *roots.Publisher // nil if the node makes only directory volumes

}

// reportSoon is called when something in the agent's report has changed.
func (p *parts) reportSoon() { kube.Wake(p.reportDue) }

func newParts(ctx context.Context, api *kube.API, node volume.Node, addon bool, all *roots.Set,
	changes workqueue.TypedDelayingInterface[string], operations *monitor.Operations,
) (*parts, error) {
	v, err := view.New(api, kube.NewEvents(kube.NewRecorder(ctx, api.Core, node.Name)), node, !addon, all)
	if err != nil {
		return nil, err
	}
	v.HistoryChanged = changes.Add // a deleted PV's data is an orphan only once its history is forgotten
	p := &parts{View: v, hostname: node.Hostname(), reportDue: make(chan struct{}, 1), inventory: monitor.NewInventory(node.Name)}
	if id := identity(node.Name, node.Roots[0]); addon {
		p.rights = newAddon(p, id)
	} else {
		p.rights = stock{election.NewStock(api, id, p.reconcileAll, p.inventory.Bounded)}
	}
	v.MayServe = p.rights.MayServe
	if !node.DirectoriesOnly {
		p.capacity = roots.NewPublisher(roots.PublisherConfig{API: api, Caches: v.Caches, Roots: all, Events: v.Events, Node: node, Changed: p.reportSoon})
	}
	leftovers := &trash.Catalog{View: v, ReadPV: api.ReadPV}
	p.reconciler = lifecycle.NewReconciler(lifecycle.Config{
		View: v, Rights: p.rights, Leftovers: leftovers, Operations: operations, Inventory: p.inventory, Capacity: p.capacity,
	})
	p.tracker = &monitor.Tracker{
		View: v, Leftovers: leftovers, Meter: monitor.NewMeter(changes.Add), Alerts: monitor.NewAlerts(v.Events, node.Name),
		Inventory: p.inventory, Changes: changes, RootFor: p.reconciler.RootFor,
	}

	p.contents = &contents.Server{View: v, Reconciler: p.reconciler, Leftovers: leftovers, Inventory: p.inventory, Operations: operations}
	p.library = lifecycle.NewProvisioner(ctx, api.Core, v.Caches, p.reconciler, all.AnyHangs)
	return p, nil
}

// run returns when every part has stopped. They stop in order: first the work on volumes, then the
// tracker, so that the last inventory has all of that work, and then the locks are released.
// stop must end ctx, which is the context that newParts was given.
func (p *parts) run(ctx context.Context, stop func()) error {
	reconciler, tracker, library := p.reconciler, p.tracker, p.library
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
	working.Go(func() { library.Run(ctx) })
	working.Go(func() { reconciler.Run(ctx, library) })
	if p.capacity != nil {
		working.Go(func() { p.capacity.Run(ctx) })
	}
	for _, root := range p.Roots.All {
		sweeper := &trash.Sweeper{Catalog: tracker.Leftovers, Root: root, UsageOf: tracker.Meter.TrashUsage, RootUsage: tracker.Meter.RootUsage}
		working.Go(func() { sweeper.Run(ctx) })
		working.Go(func() { root.Watch(ctx, p.reconcileAll) })
	}
	for _, root := range p.Roots.OnNode() {
		working.Go(func() { reconciler.KeepMounted(ctx, root) })
		working.Go(func() { p.contents.Listen(ctx, root) })
	}
	workEnded := doneAfter(func() {
		<-ctx.Done()
		select {
		case <-doneAfter(working.Wait).Done():
		case <-time.After(stopTimeout):
			klog.InfoS("Stopping without waiting for a root that is slow or does not respond; the agent will finish the remaining work when it starts again")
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
		p.Roots.RunElection(trackerEnded, roots.ManagerConfig{Caches: p.Caches, Events: p.Events, Node: p.Self, TermChanged: p.reconcileAll})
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
	kube.Wake(p.Roots.Rescans)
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
