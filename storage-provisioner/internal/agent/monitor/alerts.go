//go:build linux

package monitor

import (
	"time"

	"k8s.io/client-go/util/flowcontrol"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// A claim is warned once when a problem begins, and again only after the problem has clearly ended.

// alertsPerSecond keeps a full disk with thousands of claims from flooding the API server.
const alertsPerSecond = 50

var alertLimiter = flowcontrol.NewTokenBucketRateLimiter(alertsPerSecond, alertsPerSecond)

type alert struct{ pv, reason string }

// diskCondition is what the alerts of a root's claims depend on.
type diskCondition struct {
	problem                      volume.Code
	hangs, nearlyFull, recovered bool
}

// CheckDisks has all claims checked if a disk's condition has changed. It warns the Node of a root that hangs, so that
// there is an event even if the root has no claim.
func (t *Tracker) CheckDisks() {
	disks, problem := t.Roots.Describe(t.listed.Load())
	t.Inventory.setDisks(disks, problem)
	for _, disk := range disks {
		now := diskCondition{disk.Problem.Code, disk.Hangs(), disk.NearlyFull(), disk.HasRecovered()}
		if before, _ := t.conditions.Swap(disk.Root, now); before == now {
			continue
		} else if before, _ := before.(diskCondition); now.hangs && !before.hangs && t.ThisNode.Name != "" {
			t.Events.WarnNode(t.ThisNode.Name, kube.ReasonRootUnresponsive, disk.Problem)
		}
		t.enqueue(t.Names())
		for _, claim := range t.WaitingClaims() {
			t.Changes.Add(claim.PVName())
		}
	}
}

// sendAlerts warns the claim of a volume in a root. Any of claim, root and used may be nil.
func (t *Tracker) sendAlerts(pv string, claim *volume.Claim, root *roots.Root, used *protocol.Usage) {
	if claim == nil || root == nil {
		for _, reason := range []string{
			kube.ReasonRootUnresponsive, kube.ReasonVolumeNearlyFull, kube.ReasonOverRequest, kube.ReasonDiskNearlyFull,
		} {
			t.warned.Delete(alert{pv, reason})
		}
		return
	}
	check := func(reason string, present, ended bool, problem error) {
		key := alert{pv, reason}
		if ended {
			t.warned.Delete(key)
		}
		if warned, _ := t.warned.Load(key); !present || warned == claim.UID {
			return
		} else if !alertLimiter.TryAccept() {
			t.Changes.AddAfter(pv, time.Second)
			// A rescan may be updating the same PV.
		} else if warned, _ := t.warned.Swap(key, claim.UID); warned != claim.UID {
			t.Events.Warn(claim, reason, problem)
		}
	}
	disk, request := root.LastDisk(), claim.Request
	check(kube.ReasonRootUnresponsive, disk.Hangs(), !disk.Hangs(), disk.Problem)
	switch {
	case claim.Waiting != nil:
		return
	case used == nil:
	case used.OnDisk > 0:
		inside := used.Filesystem()
		check(kube.ReasonVolumeNearlyFull, inside.NearlyFull(), inside.HasRecovered(),
			volume.Problemf(volume.CodeVolumeFull, "The volume is nearly full: %s.", inside.Left()).
				WithCure("Writes will fail when the volume is full. Delete some data, or raise the claim's request."))
		if request.CmpInt64(used.OnDisk) <= 0 {
			return // its room is reserved, so a full disk does not affect it
		}
	default:
		check(kube.ReasonOverRequest, request.CmpInt64(used.Bytes) < 0,
			used.Known() && request.CmpInt64(used.Bytes+used.Bytes/10) >= 0,
			volume.Problemf(volume.CodeOverRequest, "The volume holds %s, but the claim requests only %s.",
				text.Bytes(used.Bytes), &request).
				WithCure("A directory volume has no size limit, so it can fill the node's disk. Delete some data, or raise the claim's request."))
	}
	check(kube.ReasonDiskNearlyFull, disk.NearlyFull(), disk.HasRecovered(),
		volume.Problemf(volume.CodeRootFull, "The disk of the %s is nearly full: %s.", root, disk.Left()).
			WithCure("Writes will fail when the disk is full. Free some space on the disk. Run `storage-provisioner volumes -A` to see how much space each volume uses."))
}
