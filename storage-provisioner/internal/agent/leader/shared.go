package leader

import (
	"context"
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// awaitManager chooses no node for the volume. The agent that manages the shared root serves every such claim.
func (a assignment) awaitManager(ctx context.Context) error {
	waitsForPod := volume.WaitsForPod(a.class) && a.claim.Annotations[volume.AnnSelectedNode] == "" &&
		!volume.HasOrigin(a.claim)
	switch hasRoot := a.Setup.SharedRoot != ""; {
	case hasRoot && waitsForPod:
		return a.selectPodNode(ctx)
	case hasRoot && volume.AwaitsSearch(a.claim):
		a.requeueAfter(searchPeriod)
		if err := a.checkSharedRootIsListed(); err != nil {
			a.keepSearching(err)
		} else if _, decided := a.locateData(ctx); decided {
			return a.markPlaced(ctx, "")
		}
	case a.lacksManager():
		a.warn(protocol.NoManager(a.Setup))
	}
	return nil
}

// checkSharedRootIsListed returns a Problem while the trash and the orphans of the shared root are unknown.
func (l *leader) checkSharedRootIsListed() error {
	node, _ := l.SharedHolder()
	if disk, found := l.reports.of(node).inventory.SharedDisk(); disk.RootID != "" {
		return nil
	} else if found {
		return disk.Problem
	}
	return protocol.NoManager(l.Setup)
}

// findToRestore returns the leftovers that a claim may mean, newest first. An agent that has died may still list the
// shared root.
func (a assignment) findToRestore(name string) []protocol.Located {
	manager, _ := a.SharedHolder()
	found := slices.DeleteFunc(a.reports.findByName(a.claim.Namespace, name), func(left protocol.Located) bool {
		return left.Shared && left.Node != manager
	})
	return a.onChosenNode(found)
}

func (l *leader) lacksManager() bool {

	_, renewal := l.SharedHolder()
	return l.Setup.SharedRoot == "" || l.waited("no renewal after "+renewal, timers.ManagerGrace)
}
