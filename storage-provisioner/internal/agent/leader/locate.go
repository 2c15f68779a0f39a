package leader

import (
	"cmp"
	"context"
	"path"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const (
	// searchPeriod is how often a claim looks for its data in the caches.
	searchPeriod = 500 * time.Millisecond
	// searchGrace delays a warning, so that a source that was applied together with its clone can become Bound.
	searchGrace = 3 * time.Second

	searching = "searching for the claim's data" // a reason for waitTimer
)

// locateData returns the node that has the data for a clone, a restore or a reuse. The node is "" if
// there is nothing to reuse. While decided is false the claim has to wait, and is warned if that lasts.
func (l *leader) locateData(ctx context.Context, claim pendingClaim) (node string, decided bool) {
	origin := volume.OriginOf(claim.PersistentVolumeClaim)
	if origin.Clone != "" {
		return l.locateCloneSource(claim)
	}
	mustWait, blocker := l.RestoreBlocker(claim.Namespace, cmp.Or(origin.Restore, claim.Name))
	switch {
	case mustWait:
		if claim.timer.waited("the data has not reached the trash", searchGrace) {
			l.warn(claim, blocker)
		}
		return "", false
	case origin.Restore == "":
		return l.locateReused(claim)
	}
	found, shared := l.findToRestore(claim, origin.Restore), l.Setup.IsSharedClass(claim.class)
	if l.restoreOf(claim, origin.Restore).IsCertain(found) && found[0].Shared == shared {
		return found[0].Node, true
	}
	if !l.inventoriesAreCurrent(claim) || len(found) > 0 && !l.allAgentsAnswered(ctx, claim) {
		return "", false
	}
	if err := l.reports.checkComplete(); err != nil {
		return l.keepSearching(claim, err)
	}
	// The cache may have changed during those checks, so only a search after them counts.
	latest := l.findToRestore(claim, origin.Restore)
	switch {
	case len(latest) == 0:
		return l.keepSearching(claim, cmp.Or[error](blocker, volume.NothingToRestore(claim.Namespace, origin.Restore)))
	case latest[0].Shared != shared:
		return l.keepSearching(claim, volume.CrossesSharedRoot(!shared).WithCure("The data that was found is volume %s. To restore an older volume, put the name of its PV in the annotation %s.", latest[0].Volume, volume.AnnRestoreFrom))
	}
	node, decided = l.chooseNodeOf(claim, origin.Restore, latest)
	return node, decided && len(found) > 0 // the agents were probed only if the first search found something
}

// onChosenNode keeps the leftovers on the node that a claim names in AnnRestoreNode, if it names one.
func onChosenNode(claim pendingClaim, found []protocol.Located) []protocol.Located {
	return placement.OnNode(found, text.Fold(claim.Annotations[volume.AnnRestoreNode]))
}

func (l *leader) restoreOf(claim pendingClaim, name string) placement.Restore {
	headers := map[string]protocol.Inventory{}
	for _, c := range l.candidates() {
		if report := l.reports.of(c.Name); report != nil {
			headers[c.Name] = report.inventory
		}
	}
	return placement.Restore{
		Name: name, PVsOfClaim: l.PVsOfClaim, Claim: l.Claim,
		NodeIsChosen: claim.Annotations[volume.AnnRestoreNode] != "", Inventories: headers,
		NodeExists: func(name string) bool { return l.Node(name) != nil },
	}
}

// chooseNodeOf returns the node of the leftover that a name stands for, unless that is in doubt.
func (l *leader) chooseNodeOf(claim pendingClaim, name string, found []protocol.Located) (node string, decided bool) {
	left, err := l.restoreOf(claim, name).Choose(found)
	if err != nil {
		return l.keepSearching(claim, err)
	}
	return left.Node, true
}

// keepSearching leaves a claim's node undecided, and warns of the reason once searchGrace has passed.
func (l *leader) keepSearching(claim pendingClaim, reason error) (node string, decided bool) {
	if claim.timer.waited(searching, searchGrace) {
		l.warn(claim, reason)
	}
	return "", false
}

func (l *leader) locateCloneSource(claim pendingClaim) (node string, decided bool) {
	pv, err := l.CloneSource(claim.PersistentVolumeClaim)
	if err != nil {
		return l.keepSearching(claim, err)
	} else if pv.Shared {
		return l.keepSearching(claim, volume.CrossesSharedRoot(true))
	}
	if !pv.Location.Unknown() {
		if c, exists := l.candidateAt(pv.Location); exists {
			return c.Name, true
		}
		return l.keepSearching(claim, volume.Problemf(volume.CodeNodeGone, "The claim to clone is on node %q, which is not in the cluster.", pv.Location).
			WithCure("The copy starts automatically if that node joins again."))
	}
	// The PVs of minikube's provisioner name no node, but the agent that has the directory measures it.
	if node := l.reports.nodeMeasuring(pv.Name); node != "" {
		return node, true
	}
	return l.keepSearching(claim, volume.Problemf(volume.CodeSourceNotReady, "The PV of the claim to clone does not name a node, and no agent has found its directory %q yet.", pv.Dir).
		WithCure(placement.ListAgentsCure))
}

// sourceHasLeft reports whether a clone has to follow its source away from the node that was chosen for the clone.
func (l *leader) sourceHasLeft(claim pendingClaim, node string) bool {
	if volume.OriginOf(claim.PersistentVolumeClaim).Clone == "" {
		return false
	}
	claim.timer.requeueAfter(searchPeriod) // a change to the source does not requeue its clones
	source, err := l.CloneSource(claim.PersistentVolumeClaim)
	if err != nil {
		return false
	} else if c, exists := l.candidateAt(source.Location); !exists || c.Name == node {
		return false
	}
	// A copy that has begun goes on from its PV, even if the source claim has been deleted and created again elsewhere.
	pvs := l.PVsOfClaim(source.Claim.Key())
	return source.WasMoved || !slices.ContainsFunc(pvs, func(earlier *volume.PV) bool {
		c, exists := l.candidateAt(earlier.Location)
		return exists && c.Name == node
	})
}

func (l *leader) locateReused(claim pendingClaim) (node string, decided bool) {
	nodes, pvs, dirs := l.candidates(), kube.All[volume.PV](l.Volumes), map[string]string{}
	for _, c := range nodes {
		dir, node := reusedDir(claim, c), c.AsVolumeNode()
		if dir == "" {
			continue
		}
		if slices.ContainsFunc(pvs, func(pv *volume.PV) bool { return pv.Dir == dir && pv.Location.Is(node) }) {
			return c.Name, true // that node's agent warns that the claim waits for the PV to be deleted
		}
		dirs[c.Name] = dir
	}
	if !l.inventoriesAreCurrent(claim) {
		return "", false
	}
	if err := l.reports.checkComplete(); err != nil {
		return l.keepSearching(claim, err)
	}
	if found := onChosenNode(claim, l.reports.findByDir(claim.Namespace, dirs)); len(found) > 0 {
		return l.chooseNodeOf(claim, found[0].Volume, found)
	}
	unknown := placement.Filter(nodes, func(c placement.Candidate) bool {
		return !l.reports.hasInventory(c.Name) && c.Labels[v1.LabelOSStable] != "windows"
	})
	starting := slices.ContainsFunc(unknown, func(c placement.Candidate) bool { return l.agentIsStarting(c.Name) })
	if starting || len(unknown) > 0 && !claim.timer.waited(searching, timers.AgentGrace) {
		l.warn(claim, volume.Problemf(volume.CodeAgentUnavailable, "The claim's class reuses existing directories. Node %s may have the claim's directory, but has not reported what is on its disk.", unknown[0].Name).
			WithCure("Unless an agent is starting there, the claim gets an empty volume on another node after %v. %s", timers.AgentGrace, placement.ListAgentsCure))
		return "", false
	}
	return "", true
}

// reusedDir returns the directory that a claim would reuse on a node, or "".
func reusedDir(claim pendingClaim, c placement.Candidate) string {
	if len(c.Report.Roots) == 0 {
		return ""
	}
	request, err := volume.NewRequest(volume.WithSelectedNode(claim.PersistentVolumeClaim, c.Name), claim.class, c.AsVolumeNode())
	if err != nil {
		return ""
	}
	return path.Join(request.Root(), request.Paths()[0])
}

// inventoriesAreCurrent reports whether the agents have had time to publish all that happened before the search began.
func (l *leader) inventoriesAreCurrent(claim pendingClaim) bool {
	if !claim.timer.waited(searching, protocol.InventoryLag) {
		return false
	}
	starting := func(c placement.Candidate) bool { return c.IsAvailable() && !l.reports.hasInventory(c.Name) }
	return claim.timer.waited(searching, timers.SearchTimeout) || !slices.ContainsFunc(l.candidates(), starting)
}

// allAgentsAnswered probes every agent, because one may have died before it could list the newest
// volume of a name. After timers.SearchTimeout it reports true without the missing answers.
func (l *leader) allAgentsAnswered(ctx context.Context, claim pendingClaim) bool {
	if claim.timer.waited(searching, timers.SearchTimeout) {
		return true
	}
	unanswered := l.probeAll(ctx, claim.timer.since.Add(protocol.InventoryLag))
	if unanswered != "" && claim.timer.waited(searching, protocol.InventoryLag+timers.ProbeTimeout) {
		l.warn(claim, volume.Problemf(volume.CodeAgentUnavailable, "The agent on node %s does not answer, and that node may have a newer volume of the claim to restore.", unanswered).
			WithCure("After %v, the restore continues without that node. To choose exactly which data is restored, put the name of a PV in the annotation %s.", timers.SearchTimeout, volume.AnnRestoreFrom))
	}
	return unanswered == ""
}
