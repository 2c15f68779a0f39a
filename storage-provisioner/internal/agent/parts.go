//go:build linux

package agent

import (
	"context"
	"sync"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/lifecycle"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/populate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/provisioner"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/rights"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// parts is the agent's parts, connected to each other.
type parts struct {
	view       *cluster.View
	rights     rights.Rights
	mailbox    *nodeapi.Mailbox
	tracker    *monitor.Tracker
	reconciler *lifecycle.Reconciler
}

func newParts(ctx context.Context, api *kube.API, node volume.Node, addon bool, all *roots.Set,
	changes workqueue.TypedDelayingInterface[string], operations *monitor.Operations, retention time.Duration,
) (*parts, error) {
	view, err := cluster.NewView(kube.NewCaches(api), node, !addon, all)
	if err != nil {
		return nil, err
	}
	events := kube.NewEvents(kube.NewRecorder(ctx, api.Core, node.Name))
	leftovers := &trash.Catalog{ReadPV: api.ReadPV, View: view, Roots: all, Retention: retention}
	p := &parts{view: view, mailbox: nodeapi.NewMailbox(), tracker: &monitor.Tracker{
		View: view, Roots: all, Leftovers: leftovers, Meter: monitor.NewMeter(changes.Add), Alerts: monitor.NewAlerts(events),
		Inventory: monitor.NewInventory(node.Name), Changes: changes, Rescans: make(chan struct{}, 1),
	}}
	newRights := rights.NewStock
	if addon {
		newRights = rights.NewAddon
	}
	p.rights = newRights(rights.Config{
		API: api, Node: node, Roots: all, Caches: view.Caches, Events: events, Inventory: p.tracker.Inventory, Mailbox: p.mailbox,
		RequeueAll: func() { p.reconciler.EnqueueAll() }, RequeueWaiting: func() { p.reconciler.EnqueueWaiting() },
		Rescan: func() { kube.Wake(p.tracker.Rescans) },
	})
	p.reconciler = lifecycle.NewReconciler(lifecycle.Config{
		API: api, View: view, Roots: all, Rights: p.rights, Events: events, Operations: operations,
		Populator: populate.New(populate.Config{
			API: api, View: view, Roots: all, Leftovers: leftovers, Events: events, Operations: operations,
			HandBack: p.rights.HandBack, Requeue: func(name string) { p.reconciler.Enqueue(name) },
		}),
	})
	return p, nil
}

// run returns when every part has stopped. They stop in order: first the work on volumes, then the
// tracker, so that the last inventory has all of that work, and then the locks are released.
func (p *parts) run(ctx context.Context, api *kube.API) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	reconciler, tracker := p.reconciler, p.tracker
	library := provisioner.New(ctx, api.Core, p.view.Caches, reconciler)
	// No volume is reconciled before the records of all roots are known.
	for _, root := range tracker.Roots.All {
		root.Check()
	}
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
	working.Go(func() {
		answerRequests(ctx, p.mailbox, tracker.Inventory, func(name string) error { return tracker.Leftovers.Discard(ctx, name, p.rights.MayServe) })
	})
	for _, root := range tracker.Roots.All {
		sweeper := &trash.Sweeper{Catalog: tracker.Leftovers, Root: root, Events: reconciler.Events, UsageOf: tracker.Meter.TrashUsage, RootUsage: tracker.Meter.RootUsage, RoomMade: reconciler.EnqueueWaiting}
		working.Go(func() { sweeper.Run(ctx) })
		working.Go(func() {
			root.Watch(ctx, func() {
				reconciler.EnqueueAll()
				kube.Wake(tracker.Rescans)
			})
		})
	}
	workEnded := doneAfter(working.Wait)
	trackerEnded := doneAfter(func() { tracker.Run(workEnded) })
	err := p.rights.Run(trackerEnded)
	stop()
	<-trackerEnded.Done()
	return err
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
