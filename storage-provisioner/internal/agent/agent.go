//go:build linux

// Package agent serves the claims of one node. A claim goes from watch.go, through the
// provisioner library (library.go), to provision.go; a released PV goes the same way to reclaim.go.
package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"sync"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/keymutex"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/leader"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// volumeLockCount is large enough that two busy workers seldom share a lock.
const volumeLockCount = 512

// Config is all that an agent needs to be told.
type Config struct {
	API      *rest.Config
	Root     string // clean and absolute
	NodeName string // empty if unknown
}

type agent struct {
	root     string
	node     volume.Node
	api      api
	disk     *disk
	caches   *caches
	library  *library
	election *leader.Election
	events   *events

	reviews   *queue // of PV names, for review
	classless *queue // of claim keys, for giveDefaultClass

	working     sync.RWMutex // read-locked by all work, so that a stop can wait for it
	volumeLocks keymutex.KeyMutex
	submitted   sync.Map // names of PVs that are on their way to the API server or back

	reclaiming sync.Mutex
	reclaimed  sync.Map // UIDs of PVs that still exist but no longer hold their directory
	departed   sync.Map // name to PV, for those deleted by someone else before they were reclaimed
}

// Run serves until ctx ends. Once started, it outlasts any trouble with the API server or the disk.
func Run(ctx context.Context, config Config) error {
	api, err := newAPI(config.API)
	if err != nil {
		return err
	}
	a := &agent{root: config.Root, api: api, disk: newDisk(config.Root), volumeLocks: keymutex.NewHashed(volumeLockCount)}
	if a.election, err = leader.NewElection(api.core, identity(config), a.revisitAll); err != nil {
		return err
	}
	defer a.disk.close()
	a.disk.await(ctx)
	if a.node, err = findNode(ctx, api, config.NodeName); err != nil {
		return nil // findNode gives up only when told to stop
	}
	a.events = newEvents(api.core, a.node.Name)
	defer a.events.close()
	a.caches = newCaches(api, a.root, a.node)
	a.library = newLibrary(ctx, a)
	a.reviews, a.classless = newQueue(a.review), newQueue(a.giveDefaultClass)
	if err := a.watch(); err != nil {
		return err
	}
	a.serve(ctx)
	return nil
}

func (a *agent) serve(ctx context.Context) {
	var background sync.WaitGroup
	campaign, resign := context.WithCancel(context.WithoutCancel(ctx))
	background.Go(func() { a.election.Run(campaign) })
	if a.caches.start(ctx) {
		klog.InfoS("Watching claims", "node", cmp.Or(a.node.Name, "unknown"), "root", a.root)
		background.Go(func() { a.disk.maintain(ctx, a.revisitAll) })
		background.Go(func() { a.reviews.run(ctx) })
		background.Go(func() { a.classless.run(ctx) })
		a.library.controller.Run(ctx)
	}
	// The library does not wait for its workers, and the lock must outlast them.
	a.working.Lock()
	resign()
	a.working.Unlock()
	background.Wait()
	klog.InfoS("Stopped")
}

// begin admits one piece of work on a volume, unless the agent is stopping or lacks the lock.
// What is turned away is not lost: revisitAll brings it back.
func (a *agent) begin(ctx context.Context, name string) (end func(), ok bool) {
	a.working.RLock()
	a.volumeLocks.LockKey(name)
	end = func() {
		_ = a.volumeLocks.UnlockKey(name)
		a.working.RUnlock()
	}
	if ctx.Err() != nil || !a.election.Held() {
		end()
		return nil, false
	}
	return end, true
}

// identity stays the same across restarts. That is safe because it names a root, and the root's
// own lock admits one process.
func identity(config Config) string {
	hostname, _ := os.Hostname()
	root := sha256.Sum256([]byte(config.Root))
	return fmt.Sprintf("storage-provisioner/%s/%x", cmp.Or(config.NodeName, hostname), root[:4])
}
