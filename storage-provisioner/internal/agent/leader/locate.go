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

	searching = "searching for the claim's data" // a reason to wait
)

// locateData returns the node that has the data for a clone, a restore or a reuse. The node is "" if
// there is nothing to reuse. While decided is false the claim has to wait, and is warned if that lasts.
func (a assignment) locateData(ctx context.Context) (node string, decided bool) {
	origin := volume.OriginOf(a.claim)
	if origin.Clone != "" {
		return a.locateCloneSource()
	}
	mustWait, blocker := a.RestoreBlocker(a.claim.Namespace, cmp.Or(origin.Restore, a.claim.Name))
	switch {
	case mustWait:
		a.warnAfter("the data has not reached the trash", searchGrace, blocker)
		return "", false
	case origin.Restore == "":
		return a.locateReused()
	}
	found, shared := a.findToRestore(origin.Restore), a.Setup.IsSharedClass(a.class)
	if a.restoreOf(origin.Restore).IsCertain(found) && found[0].Shared == shared {
		return found[0].Node, true
	}
	if !a.inventoriesAreCurrent() || len(found) > 0 && !a.allAgentsAnswered(ctx) {
		return "", false
	}
	if err := a.reports.checkComplete(); err != nil {
		return a.keepSearching(err)
	}
	// The cache may have changed during those checks, so only a search after them counts.
	latest := a.findToRestore(origin.Restore)
	switch {
	case len(latest) == 0:
		return a.keepSearching(cmp.Or[error](blocker, volume.NothingToRestore(a.claim.Namespace, origin.Restore)))
	case latest[0].Shared != shared:
		return a.keepSearching(volume.CrossesSharedRoot(!shared).WithCure(
			"The data that was found is volume %s. To restore an older volume, put the name of its PV in the annotation %s.",
			latest[0].Volume, volume.AnnRestoreFrom))
	}
	node, decided = a.chooseNodeOf(origin.Restore, latest)
	return node, decided && len(found) > 0 // the agents were probed only if the first search found something
}

// onChosenNode keeps the leftovers on the node that the claim names in AnnRestoreNode, if it names one.
func (a assignment) onChosenNode(found []protocol.Located) []protocol.Located {
	return placement.OnNode(found, text.Fold(a.claim.Annotations[volume.AnnRestoreNode]))
}

func (a assignment) restoreOf(name string) placement.Restore {
	headers := map[string]protocol.Inventory{}
	for _, c := range a.candidates() {
		headers[c.Name] = a.reports.of(c.Name).inventory
	}
	return placement.Restore{
		Name: name, PVsOfClaim: a.PVsOfClaim, Claim: a.Claim,
		NodeIsChosen: a.claim.Annotations[volume.AnnRestoreNode] != "", Inventories: headers,
		NodeExists: func(name string) bool { return a.Node(name) != nil },
	}
}

// chooseNodeOf returns the node of the leftover that a name stands for, unless that is in doubt.
func (a assignment) chooseNodeOf(name string, found []protocol.Located) (node string, decided bool) {
	left, err := a.restoreOf(name).Choose(found)
	if err != nil {
		return a.keepSearching(err)
	}
	return left.Node, true
}

// keepSearching leaves a claim's node undecided, and warns of the reason once searchGrace has passed.
func (a assignment) keepSearching(reason error) (node string, decided bool) {
	a.warnAfter(searching, searchGrace, reason)
	return "", false
}

func (a assignment) locateCloneSource() (node string, decided bool) {
	pv, err := a.CloneSource(a.claim)
	switch {
	case err != nil:
		return a.keepSearching(err)
	case pv.Shared:
		return a.keepSearching(volume.CrossesSharedRoot(true))
	case a.nodeOf(pv) != "":
		return a.nodeOf(pv), true
	case !pv.Location.Unknown():
		return a.keepSearching(
			volume.Problemf(volume.CodeNodeGone, "The claim to clone is on node %q, which is not in the cluster.",
				pv.Location).
				WithCure("The copy starts automatically if that node joins again."))
	}
	// The PVs of minikube's provisioner name no node, but the agent that has the directory measures it.
	if node := a.reports.nodeMeasuring(pv.Name); node != "" {
		return node, true
	}
	return a.keepSearching(
		volume.Problemf(volume.CodeSourceNotReady,
			"The PV of the claim to clone does not name a node, and no agent has found its directory %q yet.", pv.Dir).
			WithCure(placement.ListAgentsCure))
}

// lacksSnapshotClaim is also true if the claim that was found has been deleted, since the VolumeSnapshot may then be
// taken again.
func (a assignment) lacksSnapshotClaim() bool {
	source := volume.OriginOf(a.claim).Clone
	return volume.SourceSnapshot(a.claim) != "" && source != "" && a.Claim(a.claim.Namespace+"/"+source) == nil
}

// findSnapshotClaim makes a claim a clone of the claim that holds the data of its VolumeSnapshot.
func (a assignment) findSnapshotClaim(ctx context.Context) error {
	if a.snapshots == nil {
		a.warnAfter(searching, 0, volume.CheckClaim(a.claim, a.class))
		return nil
	}
	a.requeueAfter(searchPeriod)
	source, err := a.snapshots.ClaimOf(a.claim.Namespace, volume.SourceSnapshot(a.claim))
	if err != nil {
		a.keepSearching(err)
		return nil
	}
	return a.annotate(ctx, kube.Fields{volume.AnnSnapshotClaim: string(a.claim.UID) + "/" + source})
}

// sourceHasLeft reports whether a clone has to follow its source away from the node that was chosen for the clone.
func (a assignment) sourceHasLeft(node string) bool {
	if volume.OriginOf(a.claim).Clone == "" {
		return false
	}
	a.requeueAfter(searchPeriod) // a change to the source does not requeue its clones
	source, err := a.CloneSource(a.claim)
	if err != nil || cmp.Or(a.nodeOf(source), node) == node {
		return false
	}
	// A copy that has begun goes on from its PV, even if the source claim has been deleted and created again elsewhere.
	pvs := a.PVsOfClaim(source.Claim.Key())
	return source.MovedFrom != "" ||
		!slices.ContainsFunc(pvs, func(earlier *volume.PV) bool { return node != "" && a.nodeOf(earlier) == node })
}

func (a assignment) locateReused() (node string, decided bool) {
	// This comes first, or a node that reports during the search would be neither searched nor waited for.
	unknown := placement.Filter(a.candidates(), func(c placement.Candidate) bool {
		return !a.reports.of(c.Name).published && c.Labels[v1.LabelOSStable] != "windows"
	})
	starting := slices.ContainsFunc(unknown, func(c placement.Candidate) bool { return a.agentIsStarting(c.Name) })
	pvs, dirs := kube.All[volume.PV](a.Volumes), map[string]string{}
	for _, c := range a.candidates() {
		node := c.AsVolumeNode()
		request, err := volume.NewRequest(volume.WithSelectedNode(a.claim, c.Name), a.class, node)
		if node.Roots == nil || err != nil {
			continue
		}
		dir := path.Join(request.Root(), request.Paths()[0])
		if slices.ContainsFunc(pvs, func(pv *volume.PV) bool { return pv.Dir == dir && pv.Location.Is(node) }) {
			return c.Name, true // that node's agent warns that the claim waits for the PV to be deleted
		}
		dirs[c.Name] = dir
	}
	if !a.inventoriesAreCurrent() {
		return "", false
	}
	if err := a.reports.checkComplete(); err != nil {
		return a.keepSearching(err)
	}
	if found := a.onChosenNode(a.reports.findByDir(a.claim.Namespace, dirs)); len(found) > 0 {
		return a.chooseNodeOf(found[0].Volume, found)
	}
	if starting || len(unknown) > 0 && !a.waited(searching, timers.AgentGrace) {
		a.warn(
			placement.AgentProblem(
				"The claim's class reuses existing directories. Node %s may have the claim's directory, but has not reported what is on its disk.",
				unknown[0].Name).
				WithCure("Unless an agent is starting there, the claim gets an empty volume on another node after %v.",
					timers.AgentGrace))
		return "", false
	}
	return "", true
}

// inventoriesAreCurrent reports whether the agents have had time to publish all that happened before the search began.
func (a assignment) inventoriesAreCurrent() bool {
	if !a.waited(searching, protocol.InventoryLag) {
		return false
	}
	starting := func(c placement.Candidate) bool { return c.IsAvailable() && !a.reports.of(c.Name).published }
	return a.waited(searching, timers.SearchTimeout) || !slices.ContainsFunc(a.candidates(), starting)
}

// allAgentsAnswered probes every agent, because one may have died before it could list the newest
// volume of a name. After timers.SearchTimeout it reports true without the missing answers.
func (a assignment) allAgentsAnswered(ctx context.Context) bool {
	if a.waited(searching, timers.SearchTimeout) {
		return true
	}
	unanswered := a.probeAll(ctx, a.wait.since.Add(protocol.InventoryLag))
	if unanswered != "" && a.waited(searching, protocol.InventoryLag+timers.ProbeTimeout) {
		a.warn(
			volume.Problemf(volume.CodeAgentUnavailable,
				"The agent on node %s does not answer, and that node may have a newer volume of the claim to restore.",
				unanswered).
				WithCure("After %v, the restore continues without that node. To choose exactly which data is restored, put the name of a PV in the annotation %s.",
					timers.SearchTimeout, volume.AnnRestoreFrom))
	}
	return unanswered == ""
}
