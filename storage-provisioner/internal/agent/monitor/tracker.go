//go:build linux

// Package monitor measures a node's volumes and disks, and turns the results into the inventory,
// warnings and metrics.
package monitor

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const (
	// A rescan looks at every entry. Pausing in proportion keeps its share of a core the same for any number of them.
	rescanPausePerEntry = 3 * time.Millisecond
	longestRescanPause  = time.Minute
)

// Tracker keeps the inventory up to date, one PV name at a time, so that a change costs the same however many entries there are.
type Tracker struct {
	View      *cluster.View
	Roots     *roots.Set
	Leftovers *trash.Catalog
	Meter     *Meter
	Alerts    *Alerts
	Inventory *Inventory

	// Changes has the PV names for which something has changed in the cluster, in a store or in the Meter.
	Changes workqueue.TypedDelayingInterface[string]
	// Rescans asks for a rescan now, to find what was changed on the disk by hand.
	Rescans chan struct{}
}

// Run tracks changes until ctx ends, and then applies those that are still queued.
func (t *Tracker) Run(ctx context.Context) {
	t.checkDisks()
	// The Meter also goes by name, so its first figures fill one shard after another, and not all shards many times.
	for _, name := range slices.Sorted(slices.Values(t.rescan())) {
		t.update(name)
	}
	close(t.Inventory.Ready)

	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { t.Meter.Run(ctx, false) })
	running.Go(func() { t.Meter.Run(ctx, true) })
	running.Go(func() { wait.Until(t.checkDisks, roots.CheckPeriod, ctx.Done()) })
	running.Go(func() { t.rescanNowAndThen(ctx) })
	context.AfterFunc(ctx, t.Changes.ShutDown)
	for name, stopped := t.Changes.Get(); !stopped; name, stopped = t.Changes.Get() {
		t.update(name)
		t.Changes.Done(name)
	}
}

// rescanNowAndThen also catches the changes that no event names, such as another PV that comes to overlap an orphan.
func (t *Tracker) rescanNowAndThen(ctx context.Context) {
	for pause := roots.CheckPeriod; kube.Sleep(ctx, kube.FirstRetryPause); {
		select {
		case <-ctx.Done():
			return
		case <-t.Rescans:
		case <-time.After(pause - kube.FirstRetryPause):
		}
		names := t.rescan()
		t.enqueue(names)
		pause = min(max(roots.CheckPeriod, time.Duration(len(names))*rescanPausePerEntry), longestRescanPause)
	}
}

// rescan returns every name that has an entry or may need one.
func (t *Tracker) rescan() []string {
	names := sets.New(t.View.Names()...)
	for _, opened := range t.Roots.Stores() {
		_ = opened.Rescan() // a root that cannot be read is reported by its own check
		names.Insert(opened.Names()...)
	}
	t.Inventory.Edit(func(ledger *nodeapi.Ledger) { names.Insert(ledger.Names()...) })
	return names.UnsortedList()
}

func (t *Tracker) enqueue(names []string) {
	for _, name := range names {
		t.Changes.Add(name)
	}
}

func (t *Tracker) checkDisks() {
	var disks []nodeapi.Disk
	for _, root := range t.Roots.All {
		disks = append(disks, root.Disk())
	}
	t.Inventory.setDisks(disks)
	if t.Alerts.setDisks(disks) {
		t.enqueue(t.View.Names())
	}
}

func (t *Tracker) update(name string) {
	var where target
	var entries []nodeapi.Leftover
	for _, left := range t.Leftovers.Named(name) {
		where, entries = target{root: left.Root, item: left.Item, path: left.Path}, append(entries, t.Leftovers.Entry(left))
	}
	var claim *volume.Claim
	pv := t.View.PV(name)
	if pv != nil && entries == nil {
		if where = t.targetOf(pv); where.root != nil {
			claim = t.View.BoundClaim(pv)
		}
	}
	usage := t.Meter.track(name, where)
	warning := t.View.History(name).Warning
	if usage != nil && warning != "" {
		usage = &nodeapi.Usage{Bytes: usage.Bytes, Inodes: usage.Inodes, Problem: usage.Problem, Warning: warning}
	}
	t.Inventory.set(name, (entries == nil || warning != "") && where.root != nil, entries, usage)
	if !t.Alerts.check(name, claim, where.root, usage) {
		t.Changes.AddAfter(name, time.Second)
	}
}

// targetOf returns the zero target for a PV whose directory is not in one of this node's roots.
func (t *Tracker) targetOf(pv *volume.PV) target {
	location, root := t.View.Locate(pv), t.Roots.Containing(pv.Dir)
	if !location.Responsible() || location == cluster.OtherNode || root.Store() == nil {
		return target{}
	}
	return target{root: root, path: root.Relative(pv.Dir), otherRoot: location == cluster.OtherRoot}
}
