package leader

import (
	"context"
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// reconcileSharedClaim chooses no node for the volume. The agent that manages the shared root serves every such claim.
func (l *leader) reconcileSharedClaim(ctx context.Context, claim pendingClaim) error {
	waitsForPod := volume.WaitsForPod(claim.class) && claim.Annotations[volume.AnnSelectedNode] == "" && !volume.HasOrigin(claim.PersistentVolumeClaim)
	switch hasRoot := l.Setup.SharedRoot != ""; {
	case hasRoot && waitsForPod:
		return l.selectPodNode(ctx, claim)
	case hasRoot && volume.AwaitsSearch(claim.PersistentVolumeClaim):
		claim.timer.requeueAfter(searchPeriod)
		if err := l.checkSharedRootIsListed(); err != nil {
			l.keepSearching(claim, err)
		} else if _, decided := l.locateData(ctx, claim); decided {
			return l.markPlaced(ctx, claim, "")
		}
	case l.lacksManager(claim.timer):
		l.warn(claim, protocol.NoManager(l.Setup))
	}
	return nil
}

// checkSharedRootIsListed returns a Problem while the trash and the orphans of the shared root are unknown.
func (l *leader) checkSharedRootIsListed() error {
	node, _ := l.SharedHolder()
	if report := l.reports.of(node); report != nil {
		if disk, found := report.inventory.SharedDisk(); found && disk.RootID != "" {
			return nil
		} else if found {
			return disk.Problem
		}
	}
	return protocol.NoManager(l.Setup)
}

// findToRestore returns the leftovers that a claim may mean, newest first. An agent that has died may still list the shared root.
func (l *leader) findToRestore(claim pendingClaim, name string) []protocol.Located {
	manager, _ := l.SharedHolder()
	found := slices.DeleteFunc(l.reports.findByName(claim.Namespace, name), func(left protocol.Located) bool { return left.Shared && left.Node != manager })
	return onChosenNode(claim, found)
}

// reconcileSharedVolume warns when a deletion or an expansion waits for a manager.
func (l *leader) reconcileSharedVolume(pv *volume.PV, timer *waitTimer) {
	if object, reason := l.workFor(pv); reason != "" && l.lacksManager(timer) {
		l.Events.WarnOnce(object, reason, protocol.NoManager(l.Setup))
	}
}

func (l *leader) lacksManager(timer *waitTimer) bool {

	_, renewal := l.SharedHolder()
	return l.Setup.SharedRoot == "" || timer.waited("no renewal after "+renewal, timers.ManagerGrace)
}
