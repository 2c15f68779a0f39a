//go:build linux

package agent

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const (
	// stocktakePause bounds the writes while many claims are deleted. It is well within nodeapi.InventoryLag.
	stocktakePause = 500 * time.Millisecond
	// A routine stocktake goes over every volume, so with thousands it comes less often.
	stocktakeRestPerVolume = 3 * time.Millisecond
	slowestStocktake       = 15 * time.Second
)

// takeStockSoon is for a change to the leftovers, which somebody may be about to restore.
func (a *agent) takeStockSoon() { kube.Wake(a.stocktakes) }

func (a *agent) awaitStocktake(ctx context.Context, volumes int) bool {
	period := min(max(rootCheckPeriod, time.Duration(volumes)*stocktakeRestPerVolume), slowestStocktake)
	kube.Sleep(ctx, stocktakePause)
	select {
	case <-ctx.Done():
	case <-a.stocktakes:
	case <-time.After(period - stocktakePause):
	}
	return ctx.Err() == nil
}

// takeStock turns what the meter finds into an inventory and into warnings, until ctx ends.
func (a *agent) takeStock(ctx context.Context) {
	var measuring sync.WaitGroup
	defer measuring.Wait()
	a.meter.follow(a.volumesHere(), a.leftovers())
	measuring.Go(func() { a.meter.run(ctx, false) })
	measuring.Go(func() { a.meter.run(ctx, true) })

	var published nodeapi.Inventory
	var raised alerts
	for a.awaitStocktake(ctx, len(published.Volumes)+len(published.Leftovers)) {
		current := a.inventory()
		if !current.Like(published) {
			a.role.publish(current)
			published = current
		}
		raised = a.alert(raised, current)
	}
}

func (a *agent) inventory() nodeapi.Inventory {
	pvs, leftovers := a.volumesHere(), a.leftovers()
	a.meter.follow(pvs, leftovers)
	current := nodeapi.Inventory{
		Node: a.node.Name, Time: time.Now().UTC().Truncate(time.Second),
		Volumes: make(map[string]nodeapi.Usage, len(pvs)), Leftovers: make([]nodeapi.Leftover, 0, len(leftovers)),
	}
	for _, d := range a.disks {
		current.Disks = append(current.Disks, d.describe())
	}
	for name, g := range a.meter.all {
		if g.pv != nil && g.usage != nil {
			current.Volumes[name] = *g.usage
		}
	}
	for _, left := range leftovers {
		listed := left.listing()
		measured, _ := a.meter.gauge(left.Volume)
		listed.Usage, listed.NotDiscardable = measured.usage, a.whyKept(left)
		current.Leftovers = append(current.Leftovers, listed)
	}
	return current
}

// volumesHere includes the old provisioner's, if their directories are on this node.
func (a *agent) volumesHere() []*v1.PersistentVolume {
	return slices.DeleteFunc(kube.All[v1.PersistentVolume](a.caches.volumes), func(pv *v1.PersistentVolume) bool {
		if !volume.Serves(volume.Provisioner(pv)) || a.node.Excluded(pv) {
			return true
		}
		disk := a.disks.holding(volume.Dir(pv)).last()
		return disk == nil || !a.mayReclaim(pv)
	})
}

func (d *disk) describe() nodeapi.Disk {
	found, err := store.FilesystemAt(d.root)
	described := nodeapi.Disk{
		Root: d.root, Fault: d.lastFault(),
		Size: found.Size, Used: found.Used, Free: found.Free, Inodes: found.Inodes, FreeInodes: found.FreeInodes,
	}
	// Not every container runtime uses overlayfs, but each pod has this variable.
	contained := found.Overlay || os.Getenv("KUBERNETES_SERVICE_HOST") != ""
	if err == nil && contained && store.OnTopMount(d.root) {
		described.Volatile = nodeapi.InContainer
	} else if found.InMemory {
		described.Volatile = nodeapi.InMemory
	}
	return described
}
