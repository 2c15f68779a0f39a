//go:build linux

// Package monitor measures a node's volumes and disks, and turns the results into the inventory,
// warnings and metrics.
package monitor

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const (
	// A rescan looks at every entry. Pausing in proportion keeps its share of a core the same for any number of them.
	rescanPausePerEntry = 100 * time.Millisecond
	longestRescanPause  = time.Minute
)

// Common is what the Tracker shares with the parts that change volumes.
type Common struct {
	*view.View
	Leftovers  *trash.Catalog
	Inventory  *Inventory
	Operations *Operations
}

// Tracker keeps the inventory up to date, one PV name at a time, so that a change costs the same however many entries
// there are.
type Tracker struct {
	Common
	Meter *Meter
	// Pods has the running pods of this node, as kube.API.PodsWithClaims. It is nil if the agent may not list pods.
	Pods kube.Informer
	// RootFor returns the root in which this agent is to make the volume of a waiting claim, or nil.
	RootFor func(*volume.Claim) *roots.Root
	// Changes has the PV names for which something has changed in the cluster, in a store or in the Meter.
	Changes workqueue.TypedDelayingInterface[string]

	listed     atomic.Pointer[store.Store] // the last result of Roots.Elected whose entries are all in the inventory
	conditions sync.Map                    // by path, the diskCondition of each root at the last check
	warned     sync.Map                    // for each alert, the UID of the claim that has got it
}

// Run tracks changes until ctx ends, and then applies those that are still queued.
func (t *Tracker) Run(ctx context.Context) {
	t.CheckDisks()
	names, unlisted := t.rescan(ctx)
	t.updateAll(names)
	t.Inventory.setUnlisted(unlisted)
	close(t.Inventory.Ready)

	// These only read, and may be waiting for a root that hangs, so Run does not wait for them.
	for _, root := range t.Roots.All {
		go t.Meter.Run(ctx, root, false, root.Measures)
		go t.Meter.Run(ctx, root, true, nil)
		go func() {
			for looked := 0; kube.Sleep(ctx, timers.UntilCheck(time.Duration(looked)*pausePerDirectory)); {
				looked = t.Meter.checkDirectories(ctx, root)
			}
		}()
	}
	if t.Pods != nil {
		kube.Notify(ctx, t.Pods, func(pod *v1.Pod) {
			for _, key := range placement.Claims(pod) {
				if claim := t.Claim(key); claim != nil {
					t.Changes.Add(claim.PVName())
				}
			}
		})
	}
	go t.rescanNowAndThen(ctx)
	context.AfterFunc(ctx, t.Changes.ShutDown)
	timers.Drain(t.Changes.Get, func(name string) {
		t.update(name)
		t.Changes.Done(name)
	})
}

func (t *Tracker) updateAll(names []string) {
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
	for pause := time.Duration(0); kube.Sleep(ctx, kube.FirstRetryPause); {
		if t.Roots.Rescans.Wait(ctx, timers.UntilCheck(pause)); ctx.Err() != nil {
			return
		}
		elected := t.Roots.Elected(ctx)
		names, unlisted := t.rescan(ctx)
		if unlisted == nil && (t.Inventory.CheckListed() != nil || elected != t.listed.Load()) {
			t.updateAll(names) // a root's entries must be in the inventory before that counts as complete
			t.listed.Store(elected)
			t.CheckDisks()
		}
		t.Inventory.setUnlisted(unlisted)
		t.enqueue(names)
		pause = min(time.Duration(len(names))*rescanPausePerEntry, longestRescanPause)
	}
}

// rescan returns, in order, every name that has an entry or may need one, and the Problem of a root that hangs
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
	// The Meter also goes by name, so its first figures fill one shard after another, and not all shards many times.
	return sets.List(names.Insert(t.Inventory.names()...)), unlisted
}

func (t *Tracker) enqueue(names []string) {
	for _, name := range names {
		t.Changes.Add(name)
	}
}

func (t *Tracker) update(name string) {
	var where target
	var entries []protocol.Leftover
	for _, left := range t.Leftovers.Named(name) {
		where = target{root: left.Root, item: left.Item, path: left.Path, orphan: left.Item == "", idle: true}
		entries = append(entries, t.Leftovers.Entry(left))
	}
	var claim *volume.Claim // which is warned of the problems of root
	var root *roots.Root
	switch pv, waiting := t.PV(name), t.WaitingClaim(name); {
	case entries != nil:
	case pv != nil:
		location := t.Locate(pv)
		root = t.Roots.Containing(pv.Dir)
		if location.Responsible() && location != view.OtherNode && root.Store() != nil {
			where = target{
				root: root, path: root.Relative(pv.Dir), otherRoot: location == view.OtherRoot, sized: pv.IsSized(),
				idle: t.Pods != nil && !pv.Shared && !pv.IsSized() && kube.PodsNeeding(t.Pods, pv.Claim.Key()) == nil,
			}
		}
		// A root that hangs may never have been opened, and then nothing in it is measured.
		if where.root != nil || location == view.Here && t.Roots.AnyHangs() {
			claim = t.BoundClaim(pv)
		}
	case waiting != nil && t.Roots.AnyHangs():
		// The worker that hangs on a claim's new volume cannot warn the claim itself.
		claim, root = waiting, t.RootFor(waiting)
	}
	usage := t.Meter.track(name, where)
	warning := t.History(name).Warning
	if usage != nil && warning != "" {
		usage = new(*usage)
		usage.Warning = warning
	}
	t.Inventory.set(name, (entries == nil || warning != "") && where.root != nil, entries, usage)
	t.sendAlerts(name, claim, root, usage)
}
