//go:build linux

package lifecycle

import (
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// In a burst of thousands of claims, most would get the same warning. Doctor lists them all.
const (
	overcommitBurst      = 20
	overcommitsPerSecond = 1
)

// demand keeps the sum of the directory volumes' requests in each root, and warns a claim that takes it beyond the free space.
type demand struct {
	Config
	limiter flowcontrol.RateLimiter
	byRoot  map[*roots.Root]*requests // never changed
}

// requests is the sizes that the volumes of one root ask for.
type requests struct {
	sync.Mutex
	byName map[string]int64
	total  resource.Quantity // which, unlike an int64, cannot overflow
}

func newDemand(config Config) *demand {
	d := &demand{config, flowcontrol.NewTokenBucketRateLimiter(overcommitsPerSecond, overcommitBurst), map[*roots.Root]*requests{}}
	for _, root := range config.Roots.All {
		d.byRoot[root] = &requests{byName: map[string]int64{}}
	}
	// The handlers end with their informers.
	kube.Handle(context.Background(), d.View.Volumes, d.update, func(pv *volume.PV, _ bool) { d.forget(pv.Name) })
	kube.Handle(context.Background(), d.View.Claims, func(*volume.Claim) {}, func(claim *volume.Claim, _ bool) {
		if name := volume.NameForUID(claim.UID); d.View.PV(name) == nil {
			d.forget(name)
		}
	})
	return d
}

// add counts a new volume before its PV exists, so that claims which arrive together count each other.
func (d *demand) add(root *roots.Root, claim *volume.Claim) {
	size := volume.Bytes(claim.Request)
	if before := d.byRoot[root].set(claim.PVName(), size); before == 0 {
		d.warn(root, claim.Meta, size)
	}
}

// update counts a PV, and warns its claim if it has been expanded.
func (d *demand) update(pv *volume.PV) {
	root, size := d.Roots.Containing(pv.Dir), volume.Bytes(pv.Capacity)
	if root == nil || pv.IsSized() || pv.Phase == v1.VolumeReleased || d.View.Locate(pv) != view.Here {
		d.forget(pv.Name)
	} else if before := d.byRoot[root].set(pv.Name, size); before > 0 && size > before {
		d.warn(root, pv.Claim, size)
	}
}

func (d *demand) forget(name string) {
	for _, r := range d.byRoot {
		r.set(name, 0)
	}
}

// set removes the volume if size is 0, and returns its earlier size.
func (r *requests) set(name string, size int64) (before int64) {
	r.Lock()
	defer r.Unlock()
	before = r.byName[name]
	r.total.Add(*resource.NewQuantity(size-before, resource.BinarySI))
	if r.byName[name] = size; size == 0 {
		delete(r.byName, name)
	}
	return before
}

// warn leaves a claim that exceeds the whole disk to WarnIfLarger.
func (d *demand) warn(root *roots.Root, claim volume.Meta, size int64) {
	disk := root.LastDisk()
	if size > disk.Size {
		return
	}
	r := d.byRoot[root]
	r.Lock()
	defer r.Unlock()
	if total := volume.Bytes(r.total); total > disk.Free && d.limiter.TryAccept() && d.unwrittenExceeds(r, disk.Free) {
		d.Events.Warn(claim, kube.ReasonSettingIgnored,
			volume.Problemf(volume.CodeOvercommitted, "The requests exceed the free space. With this claim, the volumes in the %s request %s in total. "+
				"The disk has %s free, which is not enough for all of them to reach their requested sizes.",
				root, text.Bytes(total), text.Bytes(disk.Free)).WithCure(volume.OvercommitCure))
	}
}

// unwrittenExceeds stops as soon as the answer is known, so it seldom looks at every volume.
func (d *demand) unwrittenExceeds(r *requests, free int64) bool {
	for name, size := range r.byName {
		if free -= max(0, size-d.written(name)); free < 0 {
			return true
		}
	}
	return false
}

func (d *demand) written(name string) (bytes int64) {
	if d.Inventory != nil {
		d.Inventory.Edit(func(ledger *protocol.Ledger) {
			if usage := ledger.Get(name).Usage; usage != nil {
				bytes = usage.Bytes
			}
		})
	}
	return bytes
}
