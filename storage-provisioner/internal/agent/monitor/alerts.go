//go:build linux

package monitor

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// alertsPerSecond keeps a full disk with thousands of claims from flooding the API server.
const alertsPerSecond = 50

// Alerts warns a claim once when a problem begins, and again only after the problem has clearly ended.
type Alerts struct {
	events  *kube.Events
	node    string // empty if unknown
	limiter flowcontrol.RateLimiter

	mu    sync.Mutex
	disks map[string]protocol.Disk // by root
	sent  map[alert]types.UID      // the claim that was warned
}

type alert struct{ pv, reason string }

// NewAlerts returns Alerts that have warned no claim yet.
func NewAlerts(events *kube.Events, node string) *Alerts {
	return &Alerts{
		events: events, node: node, limiter: flowcontrol.NewTokenBucketRateLimiter(alertsPerSecond, alertsPerSecond),
		disks: map[string]protocol.Disk{}, sent: map[alert]types.UID{},
	}
}

// setDisks reports whether a disk's trouble has begun or ended, so that all claims need a check. It
// warns the Node of a root that hangs, so that there is an event even if the root has no claim.
func (a *Alerts) setDisks(disks []protocol.Disk) (changed bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, disk := range disks {
		before := a.disks[disk.Root]
		changed = changed || disk.NearlyFull() != before.NearlyFull() || disk.HasRecovered() != before.HasRecovered() || disk.Hangs() != before.Hangs()
		if disk.Hangs() && !before.Hangs() && a.node != "" {
			a.events.WarnNode(a.node, kube.ReasonRootUnresponsive, disk.Problem)
		}
		a.disks[disk.Root] = disk
	}
	return changed
}

// check reports false if a warning has to wait for the rate limit. claim is nil for a volume that has none.
func (a *Alerts) check(pv string, claim *volume.Claim, root *roots.Root, used *protocol.Usage) (done bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	overRequest, diskFull, hangs := alert{pv, kube.ReasonOverRequest}, alert{pv, kube.ReasonDiskNearlyFull}, alert{pv, kube.ReasonRootUnresponsive}
	volumeFull := alert{pv, kube.ReasonVolumeNearlyFull}
	if claim == nil {
		delete(a.sent, volumeFull)
		delete(a.sent, overRequest)
		delete(a.sent, diskFull)
		delete(a.sent, hangs)
		return true
	}
	done = true
	isDue := func(key alert, present, ended bool) bool {
		if ended {
			delete(a.sent, key)
		}
		if !present || a.sent[key] == claim.UID {
			return false
		}
		if done = done && a.limiter.TryAccept(); done {
			a.sent[key] = claim.UID
		}
		return done
	}
	disk := a.disks[root.Path]
	if isDue(hangs, disk.Hangs(), !disk.Hangs()) {
		a.events.Warn(claim.Meta, kube.ReasonRootUnresponsive, disk.Problem)
	}
	if claim.Waiting != nil {
		return done
	}
	request, sized := claim.Request, used != nil && used.OnDisk > 0
	if sized && isDue(volumeFull, used.Filesystem().NearlyFull(), used.Filesystem().HasRecovered()) {
		a.events.Warn(claim.Meta, kube.ReasonVolumeNearlyFull, volume.Problemf(volume.CodeVolumeFull, "The volume is nearly full: %s.", used.Filesystem().Left()).
			WithCure("Writes will fail when the volume is full. Delete some data, or raise the claim's request."))
	}
	if sized && request.CmpInt64(used.OnDisk) <= 0 {
		return done // its room is reserved, so a full disk does not affect it
	}
	if used != nil && !sized && isDue(overRequest, request.CmpInt64(used.Bytes) < 0, used.Known() && request.CmpInt64(used.Bytes+used.Bytes/10) >= 0) {
		a.events.Warn(claim.Meta, kube.ReasonOverRequest, volume.Problemf(volume.CodeOverRequest, "The volume holds %s, but the claim requests only %s.", text.Bytes(used.Bytes), &request).
			WithCure("A directory volume has no size limit, so it can fill the node's disk. Delete some data, or raise the claim's request."))
	}
	if isDue(diskFull, disk.NearlyFull(), disk.HasRecovered()) {
		a.events.Warn(claim.Meta, kube.ReasonDiskNearlyFull, volume.Problemf(volume.CodeRootFull, "The disk of the %s is nearly full: %s.", root, disk.Left()).
			WithCure("Writes will fail when the disk is full. Free some space on the disk. Run `storage-provisioner volumes -A` to see how much space each volume uses."))
	}
	return done
}
