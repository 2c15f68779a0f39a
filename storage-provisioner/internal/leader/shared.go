package leader

import (
	"context"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// managerGrace is longer than the Lease of the shared root, so that a change of manager causes no warning.
const managerGrace = 15 * time.Second

// reconcileSharedClaim chooses no node for the volume. The agent that manages the shared root serves every such claim.
func (l *leader) reconcileSharedClaim(ctx context.Context, claim pendingClaim) error {
	waitsForPod := volume.WaitsForPod(claim.class) && claim.Annotations[volume.AnnSelectedNode] == "" && !volume.HasOrigin(claim.PersistentVolumeClaim)
	if waitsForPod && l.SharedRenewal != nil {
		return l.selectPodNode(ctx, claim)
	} else if l.lacksManager(claim.timer) {
		l.warn(claim, nodeapi.NoManager(l.Caches.Setup))
	}
	return nil
}

// reconcileSharedVolume warns when a deletion or an expansion waits for a manager.
func (l *leader) reconcileSharedVolume(pv *volume.PV, timer *waitTimer) {
	if object, reason := l.workFor(pv); reason != "" && l.lacksManager(timer) {
		l.Events.WarnOnce(object, reason, nodeapi.NoManager(l.Caches.Setup))
	}
}

func (l *leader) lacksManager(timer *waitTimer) bool {
	return l.SharedRenewal == nil || timer.waited("no renewal after "+l.SharedRenewal(), managerGrace)
}
