//go:build linux

// Package agent serves the claims of one node. A claim goes from watch.go, through the
// provisioner library (library.go), to provision.go and save.go; a released PV goes the same way to reclaim.go.
// A clone or a restore first gets its data, in arrivals.go.
package agent

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/keymutex"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// volumeLockCount is large enough that two busy workers seldom share a lock.
const volumeLockCount = 512

// Config is all that an agent needs to be told.
type Config struct {
	API      *rest.Config
	Roots    []string // from volume.CleanRoots
	NodeName string   // empty if unknown
	Listen   string   // the address for health and metrics, or empty

	TrashRetention time.Duration // for a volume whose class does not say
}

type agent struct {
	node    volume.Node // as it was at the start
	role    role
	api     *kube.API
	disks   disks
	caches  *caches
	library *library
	events  *kube.Events
	synced  atomic.Bool // all of the above are set, and the caches are full

	retention  time.Duration
	meter      meter
	stocktakes chan struct{}
	operations operations

	reviews   *kube.Queue[string] // of PV names, for review
	classless *kube.Queue[string] // of claim keys, for giveDefaultClass
	discards  *kube.Queue[string] // of PV names, for discard
	arrivals  *arrivals
	copies    *copies

	working     sync.RWMutex // read-locked by all work, so that a stop can wait for it
	volumeLocks keymutex.KeyMutex
	submitted   sync.Map // names of PVs that are on their way to the API server or back

	reclaiming sync.Mutex
	reclaimed  sync.Map // UIDs of PVs that still exist but no longer hold their directory
	departed   sync.Map // name to PV, for those deleted by someone else before they were reclaimed
	lastClaims sync.Map // PV name to its deleted claim, for as long as the PV exists
}

// Run serves until ctx ends. Once started, it outlasts any trouble with the API server or a disk.
func Run(ctx context.Context, config Config) error {
	api, err := kube.NewAPI(config.API)
	if err != nil {
		return err
	}
	a := &agent{
		api: api, disks: newDisks(config), retention: config.TrashRetention, operations: newOperations(),
		stocktakes: make(chan struct{}, 1), copies: newCopies(), volumeLocks: keymutex.NewHashed(volumeLockCount),
	}
	a.meter.agent = a
	defer a.disks.close()
	if config.Listen != "" {
		server, err := a.listen(config.Listen)
		if err != nil {
			return err
		}
		defer func() { _ = server.Close() }()
	}
	a.disks[0].await(ctx)
	ctx, quit := context.WithCancelCause(ctx)
	defer quit(nil)
	if a.node, a.role = a.findRole(ctx, config, quit); a.role == nil {
		return nil // it gives up only when told to stop
	}
	a.events = kube.NewEvents(api.Core, a.node.Name)
	defer a.events.Close()
	a.caches = newCaches(api, a.node)
	a.library = newLibrary(ctx, a)
	a.reviews, a.classless = kube.NewQueue(a.review), kube.NewQueue(a.giveDefaultClass)
	a.discards, a.arrivals = kube.NewQueue(a.discard), newArrivals(a)
	a.serve(ctx)
	if cause := context.Cause(ctx); errors.Is(cause, errRenamed) {
		return cause
	}
	return nil
}

func (a *agent) serve(ctx context.Context) {
	informers := append(a.role.informers(), a.caches.claims, a.caches.volumes, a.caches.classes)
	kube.Start(ctx, informers...)
	if !kube.Synced(ctx, informers...) {
		return
	}
	klog.InfoS("Watching claims", "node", cmp.Or(a.node.Name, "unknown"), "roots", a.node.Roots)
	a.synced.Store(true)
	a.watch(ctx)
	go saveMemory(ctx) // not sooner, or filling the caches would take many collections
	var background sync.WaitGroup
	campaign, resign := context.WithCancel(context.WithoutCancel(ctx))
	background.Go(func() { a.role.Run(campaign) })
	for _, d := range a.disks {
		background.Go(func() { d.maintain(ctx, a.revisitAll) })
		background.Go(func() { (&sweeper{agent: a, disk: d}).run(ctx) })
	}
	for _, queue := range []*kube.Queue[string]{a.reviews, a.classless, a.discards, a.arrivals.queue} {
		background.Go(func() { queue.Run(ctx) })
	}
	background.Go(func() { a.takeStock(ctx) })
	a.library.controller.Run(ctx)
	// The library does not wait for its workers, and the lock must outlast them.
	a.working.Lock()
	resign()
	a.working.Unlock()
	background.Wait()
	a.copies.all.Wait()
	klog.InfoS("Stopped")
}

// begin admits one piece of work on a volume, unless the agent is stopping or may not serve that
// provisioner name now. What is turned away is not lost: revisitAll brings it back.
func (a *agent) begin(ctx context.Context, name, provisioner string) (end func(), ok bool) {
	a.working.RLock()
	a.volumeLocks.LockKey(name)
	end = func() {
		_ = a.volumeLocks.UnlockKey(name)
		a.working.RUnlock()
	}
	if ctx.Err() != nil || !a.role.MayServe(provisioner) {
		end()
		return nil, false
	}
	return end, true
}
