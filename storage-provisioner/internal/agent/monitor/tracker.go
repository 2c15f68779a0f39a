//go:build linux

// Package monitor measures a node's volumes and disks, and turns the results into the inventory,
// warnings and metrics.
package monitor

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const (
	// A rescan looks at every entry. Pausing in proportion keeps its share of a core the same for any number of them.
	rescanPausePerEntry = 3 * time.Millisecond
	longestRescanPause  = time.Minute
)

// Tracker keeps the inventory up to date, one PV name at a time, so that a change costs the same however many entries there are.
type Tracker struct {
	*view.View
	Leftovers *trash.Catalog
	Meter     *Meter
	Alerts    *Alerts
	Inventory *Inventory
	// RootFor returns the root in which this agent is to make the volume of a waiting claim, or nil.
	RootFor func(*volume.Claim) *roots.Root

	// Changes has the PV names for which something has changed in the cluster, in a store or in the Meter.
	Changes workqueue.TypedDelayingInterface[string]

	listed atomic.Pointer[store.Store] // the last result of Roots.Elected whose entries are all in the inventory
}

// Run tracks changes until ctx ends, and then applies those that are still queued.
func (t *Tracker) Run(ctx context.Context) {
	t.checkDisks()
	names, unlisted := t.rescan(ctx)
	t.updateAll(names)
	t.Inventory.setUnlisted(unlisted)
	close(t.Inventory.Ready)

	// These only read, and may be waiting for a root that hangs, so Run does not wait for them.
	for _, root := range t.Roots.All {
		go t.Meter.Run(ctx, root, false)
		go t.Meter.Run(ctx, root, true)
		go t.Meter.WatchDirectories(ctx, root)
	}
	go wait.Until(t.checkDisks, timers.Check, ctx.Done())
	go t.rescanNowAndThen(ctx)
	context.AfterFunc(ctx, t.Changes.ShutDown)
	timers.Drain(t.Changes.Get, func(name string) {
		t.update(name)
		t.Changes.Done(name)
	})
}

func (t *Tracker) updateAll(names []string) {
	// The Meter also goes by name, so its first figures fill one shard after another, and not all shards many times.
	slices.Sort(names)
	timers.Drain(func() (name string, stopped bool) {
		if len(names) == 0 {
			return "", true
		}
		name, names = names[0], names[1:]
		return name, false
	}, t.update)
}

// rescanNowAndThen also catches the changes that no event names, such as another PV that comes to overlap an orphan.
func (t *Tracker) rescanNowAndThen(ctx context.Context) {
	for pause := timers.Check; kube.Sleep(ctx, kube.FirstRetryPause); {
		select {
		case <-ctx.Done():
			return
		case <-t.Roots.Rescans:
		case <-time.After(pause - kube.FirstRetryPause):
		}
		elected := t.Roots.Elected(ctx)
		names, unlisted := t.rescan(ctx)
		if unlisted == nil && (t.Inventory.CheckListed() != nil || elected != t.listed.Load()) {
			t.updateAll(names) // a root's entries must be in the inventory before that counts as complete
			t.listed.Store(elected)
			t.checkDisks()
		}
		t.Inventory.setUnlisted(unlisted)
		t.enqueue(names)
		pause = min(max(timers.Check, time.Duration(len(names))*rescanPausePerEntry), longestRescanPause)
	}
}

// rescan returns every name that has an entry or may need one, and the Problem of a root that hangs
// before its trash and orphans are known.
func (t *Tracker) rescan(ctx context.Context) (all []string, unlisted error) {
	names := sets.New(t.Names()...)
	for _, root := range t.Roots.All {
		if err := root.Rescan(ctx); err != nil {
			unlisted = err
		} else if opened := root.Store(); opened != nil {
			names.Insert(opened.Names()...)
		}
	}
	t.Inventory.Edit(func(ledger *protocol.Ledger) { names.Insert(ledger.Names()...) })
	return names.UnsortedList(), unlisted
}

func (t *Tracker) enqueue(names []string) {
	for _, name := range names {
		t.Changes.Add(name)
	}
}

func (t *Tracker) checkDisks() {
	disks, problem := t.Roots.Describe(t.listed.Load())
	t.Inventory.setDisks(disks, problem)
	if t.Alerts.setDisks(disks) {
		t.enqueue(t.Names())
		for _, claim := range t.WaitingClaims() {
			t.Changes.Add(claim.PVName())
		}
	}
}

func (t *Tracker) update(name string) {
	var where target
	var entries []protocol.Leftover
	for _, left := range t.Leftovers.Named(name) {
		where, entries = target{root: left.Root, item: left.Item, path: left.Path, orphan: left.Item == ""}, append(entries, t.Leftovers.Entry(left))
	}
	pv := t.PV(name)
	if pv != nil && entries == nil {
		where = t.targetOf(pv)
	}
	usage := t.Meter.track(name, where)
	warning := t.History(name).Warning
	if usage != nil && warning != "" {
		usage = new(*usage)
		usage.Warning = warning
	}
	t.Inventory.set(name, (entries == nil || warning != "") && where.root != nil, entries, usage)
	var claim *volume.Claim
	var root *roots.Root
	if entries == nil {
		claim, root = t.claimToWarn(name, pv, where.root)
	}
	if !t.Alerts.check(name, claim, root, usage) {
		t.Changes.AddAfter(name, time.Second)
	}
}

// claimToWarn returns a volume's claim and root, or two nils. pv and measuredIn may be nil.
func (t *Tracker) claimToWarn(name string, pv *volume.PV, measuredIn *roots.Root) (*volume.Claim, *roots.Root) {
	switch {
	case measuredIn != nil:
		return t.BoundClaim(pv), measuredIn
	case !t.Roots.AnyHangs():
	case pv != nil:
		// A root that hangs may never have been opened, and then nothing in it is measured.
		if t.Locate(pv) == view.Here {
			return t.BoundClaim(pv), t.Roots.Containing(pv.Dir)
		}
	default:
		// The worker that hangs on a claim's new volume cannot warn the claim itself.
		if claim := t.WaitingClaim(name); claim != nil {
			if root := t.RootFor(claim); root != nil {
				return claim, root
			}
		}
	}
	return nil, nil
}

// targetOf returns the zero target for a PV whose directory is not in one of this node's roots.
func (t *Tracker) targetOf(pv *volume.PV) target {
	location, root := t.Locate(pv), t.Roots.Containing(pv.Dir)
	if !location.Responsible() || location == view.OtherNode || root.Store() == nil {
		return target{}
	}
	return target{root: root, path: root.Relative(pv.Dir), otherRoot: location == view.OtherRoot, sized: pv.IsSized()}
}
