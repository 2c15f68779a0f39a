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
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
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
	view       *view.View
	rights     Rights
	mailbox    *protocol.Mailbox
	operations *monitor.Operations
	tracker    *monitor.Tracker
	reconciler *lifecycle.Reconciler
	library    *lifecycle.Provisioner
	capacity   *roots.Publisher // nil if the node makes only directory volumes
	mounts     *lifecycle.Keeper
	contents   *contents.Server
	shared     *roots.Manager // nil without a shared root
}

func newParts(ctx context.Context, api *kube.API, node volume.Node, addon bool, all *roots.Set, manager *roots.Manager,
	changes workqueue.TypedDelayingInterface[string], operations *monitor.Operations,
) (*parts, error) {
	seen, err := view.NewView(kube.NewCaches(api), node, !addon, all)
	if err != nil {
		return nil, err
	}
	seen.HistoryChanged = changes.Add // a deleted PV's data is an orphan only once its history is forgotten
	events := kube.NewEvents(kube.NewRecorder(ctx, api.Core, node.Name))
	leftovers := &trash.Catalog{ReadPV: api.ReadPV, View: seen, Roots: all}
	p := &parts{view: seen, shared: manager, mailbox: protocol.NewMailbox(), operations: operations, tracker: &monitor.Tracker{
		View: seen, Roots: all, Leftovers: leftovers, Meter: monitor.NewMeter(changes.Add), Alerts: monitor.NewAlerts(events, node.Name),
		Inventory: monitor.NewInventory(node.Name), Changes: changes, Rescans: make(chan struct{}, 1),
	}}
	p.mounts = &lifecycle.Keeper{View: seen, Leftovers: leftovers, Events: events, Operations: operations, Disabled: node.DirectoriesOnly}
	if err := p.mounts.AddIndex(all); err != nil {
		return nil, err
	}
	p.tracker.RootFor = p.rootFor
	var sharedHolder func() (node, renewal string)
	if manager != nil {
		p.tracker.SharedProblem, sharedHolder = manager.Problem, manager.Holder
	}
	newRights := NewStock
	if addon {
		newRights = NewAddon
	}
	p.rights = newRights(rightsConfig{
		API: api, Node: node, Roots: all, Caches: seen.Caches, Events: events, Inventory: p.tracker.Inventory, Mailbox: p.mailbox, SharedHolder: sharedHolder,
		RequeueAll: func() { p.reconciler.EnqueueAll() }, RequeueWaiting: func() { p.reconciler.EnqueueWaiting() },
		Rescan: func() { kube.Wake(p.tracker.Rescans) }, Offers: func() map[string]protocol.Offer { return p.capacity.Offers() },
	})
	if !node.DirectoriesOnly {
		p.capacity = roots.NewPublisher(roots.PublisherConfig{API: api, Caches: seen.Caches, Roots: all, Events: events, Node: node, NodeObject: p.rights.NodeObject, Changed: p.rights.ReportSoon})
	}
	p.reconciler = lifecycle.NewReconciler(lifecycle.Config{
		API: api, View: seen, Roots: all, Rights: p.rights, Events: events, Operations: operations,
		Populator: lifecycle.NewPopulator(lifecycle.PopulatorConfig{
			API: api, View: seen, Roots: all, Leftovers: leftovers, Inventory: p.tracker.Inventory, Events: events, Operations: operations,
			Capacity: p.capacity, HandBack: p.rights.HandBack, Requeue: func(name string) { p.reconciler.Enqueue(name) },
		}),
	})
	p.contents = &contents.Server{API: api, View: seen, Roots: all, Leftovers: leftovers, Events: events, Operations: operations, Node: p.rights.Node, Reserve: p.reconciler.Reserve}
	p.library = lifecycle.NewProvisioner(ctx, api.Core, seen.Caches, p.reconciler, all.AnyHangs)
	return p, nil
}

// rootFor returns the root in which this agent is to make a waiting claim's volume, or nil. The root
// of a restore is the one that has the data, which only the populator knows.
func (p *parts) rootFor(claim *volume.Claim) *roots.Root {
	class := p.view.OurClass(claim.Class)
	if class == nil || volume.OriginOf(claim.Waiting).Restore != "" || !p.rights.MayServe(class.Provisioner) || !p.rights.Takes(claim.Waiting, class) {
		return nil
	}
	request, err := volume.NewRequest(claim.Waiting, class, p.rights.Node())
	if err != nil {
		return nil
	}
	return p.tracker.Roots.At(request.Root())
}

// run returns when every part has stopped. They stop in order: first the work on volumes, then the
// tracker, so that the last inventory has all of that work, and then the locks are released.
// stop must end ctx, which is the context that newParts was given.
func (p *parts) run(ctx context.Context, stop func()) error {
	reconciler, tracker, library := p.reconciler, p.tracker, p.library
	tracker.Roots.CheckAll(ctx) // the wait for the API server may have been long
	p.rights.LoadInventory()
	p.view.Watch(ctx, p.rights.MayServe, func(name string) {
		reconciler.Enqueue(name)
		tracker.Changes.Add(name)
	})
	// A class can complete a waiting claim, and records take their trashRetention from it.
	kube.Notify(ctx, p.view.Classes, func(*storagev1.StorageClass) { reconciler.EnqueueAll() })
	reconciler.EnqueueAll()

	var working sync.WaitGroup
	working.Go(func() { library.Run(ctx) })
	working.Go(func() {
		reconciler.Run(ctx, library)
		reconciler.Populator.Wait()
	})
	working.Go(func() { p.answerRequests(ctx) })
	if p.capacity != nil {
		working.Go(func() { p.capacity.Run(ctx) })
	}
	for _, root := range tracker.Roots.All {
		sweeper := &trash.Sweeper{Catalog: tracker.Leftovers, Root: root, Events: reconciler.Events, UsageOf: tracker.Meter.TrashUsage, RootUsage: tracker.Meter.RootUsage}
		working.Go(func() { sweeper.Run(ctx) })
		working.Go(func() { root.Watch(ctx, p.reconcileAll) })
		// The shared root has no sized volume, and a socket in it would be of use on only one node.
		if !root.IsShared() {
			working.Go(func() { p.mounts.Run(ctx, root) })
			working.Go(func() { p.contents.Listen(ctx, root) })
		}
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
	sharedEnded := doneAfter(func() {
		if p.shared != nil {
			p.shared.Run(trackerEnded, roots.ManagerConfig{Caches: p.view.Caches, Root: tracker.Roots.Shared, Events: reconciler.Events, Node: p.rights.Node, TermChanged: p.reconcileAll})
		}
	})
	err := p.rights.Run(trackerEnded)
	stop()
	<-trackerEnded.Done()
	<-sharedEnded.Done()
	return err
}

// reconcileAll is for when a root has become usable, or has ceased to be this agent's.
func (p *parts) reconcileAll() {
	p.reconciler.EnqueueAll()
	kube.Wake(p.tracker.Rescans)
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
