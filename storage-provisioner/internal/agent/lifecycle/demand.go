//go:build linux

package lifecycle

import (
	"k8s.io/client-go/util/flowcontrol"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// A directory volume has no size limit and reserves no space. This file warns a claim whose request the disk cannot
// meet.

// In a burst of thousands of claims, most would get the same warning. Doctor lists them all.
const (
	overcommitBurst      = 20
	overcommitsPerSecond = 1
)

var overcommitLimiter = flowcontrol.NewTokenBucketRateLimiter(overcommitsPerSecond, overcommitBurst)

// request is the size that a directory volume asks of a root.
type request struct {
	root *roots.Root
	size int64
}

// countRequest keeps a volume's request up to date with its PV.
func (r *Reconciler) countRequest(f *facts) {
	if f.Location == view.Here && f.Phase < Released && !f.pv.IsSized() {
		r.requests.Store(f.name, request{f.root, volume.Bytes(f.pv.Capacity)})
	} else if !f.claimNeedsVolume() && !f.Record.Uncommitted() { // the cache may lack the PV of a new volume
		r.requests.Delete(f.name)
	}
}

// addRequest counts a new or a larger request before any PV shows it, so that claims which arrive together count each
// other. It warns the claim if the volumes have yet to write more than is free.
func (r *Reconciler) addRequest(f *facts) {
	added := request{f.root, volume.Bytes(f.claim.Request)}
	before, _ := r.requests.Swap(f.name, added)
	if r.warnIfLargerThanDisk(f) || before == added {
		return
	}
	// The inventory is consulted only if the requests alone exceed the free space, and only as often as a warning may
	// be sent.
	free, total := f.root.LastDisk().Free, r.sumRequests(f.root, func(string) int64 { return 0 })
	if total > free && overcommitLimiter.TryAccept() && r.sumRequests(f.root, r.Inventory.Written) > free {
		r.Events.Warn(f.claim, kube.ReasonSettingIgnored,
			volume.Problemf(volume.CodeOvercommitted,
				"The requests exceed the free space. With this claim, the volumes in the %s request %s in total. "+
					"The disk has %s free, which is not enough for all of them to reach their requested sizes.",
				f.root, text.Bytes(total), text.Bytes(free)).WithCure(volume.OvercommitCure))
	}
}

// sumRequests adds up the requests of a root's volumes, less what each has written.
func (r *Reconciler) sumRequests(root *roots.Root, written func(name string) int64) (sum int64) {
	for name, value := range r.requests.Range {
		if asked := value.(request); asked.root == root {
			sum = volume.AddBytes(sum, max(0, asked.size-written(name.(string))))
		}
	}
	return sum
}

// warnIfLargerThanDisk reports true also if the size of the disk is unknown, but does not warn then.
func (r *Reconciler) warnIfLargerThanDisk(f *facts) (isLarger bool) {
	size := f.root.Disk().Size
	if isLarger = volume.Bytes(f.claim.Request) > size; isLarger && size > 0 {
		r.Events.WarnOnce(f.claim, kube.ReasonLargerThanDisk,
			volume.Problemf(volume.CodeLargerThanDisk,
				"The claim asks for %s, but the total size of the disk of the %s is %s.",
				new(f.claim.Request), f.root, text.Bytes(size)).
				WithCure("The volume is still provisioned, because sizes are not enforced. Writes fail when the disk is full. If the data will grow that large, use a larger disk."))
	}
	return isLarger
}
