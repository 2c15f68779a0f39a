//go:build linux

package agent

import (
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// alertsAtOnce keeps a disk with thousands of claims from flooding the API server.
const alertsAtOnce = 50

type alert struct {
	claim  types.UID
	reason string
}

// alerts are the warnings that have been sent and whose cause has not yet gone.
type alerts map[alert]bool

// alert warns a claim once when a trouble begins, and again only after it has clearly been over.
func (a *agent) alert(earlier alerts, current nodeapi.Inventory) alerts {
	standing, sent := alerts{}, 0
	for _, g := range a.meter.all {
		claim := g.claim(a.caches)
		if claim == nil {
			continue
		}
		begins := func(reason string, troubled, over bool) bool {
			key := alert{claim.UID, reason}
			first := troubled && !earlier[key] && sent < alertsAtOnce
			if first {
				sent++
			}
			if first || earlier[key] && !over {
				standing[key] = true
			}
			return first
		}
		request := claim.Spec.Resources.Requests.Storage()
		if used := g.usage; used != nil && begins(kube.ReasonOverRequest, request.CmpInt64(used.Bytes) < 0, used.Known() && request.CmpInt64(used.Bytes+used.Bytes/10) >= 0) {
			a.events.WarnNow(claim, kube.ReasonOverRequest, fmt.Sprintf("The volume holds %s, and the claim asks for %s. "+
				"Sizes are not enforced, so it can go on to fill its node's disk. Remove some data, or raise the claim's request.", text.Bytes(used.Bytes), request))
		}
		if disk, ok := current.DiskOf(volume.Dir(g.pv)); ok && begins(kube.ReasonDiskNearlyFull, disk.NearlyFull(), disk.HasRecovered()) {
			a.events.WarnNow(claim, kube.ReasonDiskNearlyFull, fmt.Sprintf("The disk of %s is nearly full: %s. Writes fail when it is full. "+
				"Free some space there; `storage-provisioner volumes -A` shows what each volume takes.", a.disks.at(disk.Root), disk.Left()))
		}
	}
	if sent == alertsAtOnce {
		a.takeStockSoon() // for the rest
	}
	return standing
}
