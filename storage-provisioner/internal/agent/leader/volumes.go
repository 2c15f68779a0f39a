package leader

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const (
	// reclaimGrace is long enough to probe every agent, and for the agent that has a directory to reclaim it.
	reclaimGrace = timers.ProbeAfter + timers.ProbeTimeout + 2*time.Second
	// hangGrace is longer still, so that an agent that cannot reclaim a directory has reported that its root hangs.
	hangGrace = timers.Unresponsive + 5*time.Second
)

// reconcileVolume handles the PVs that no agent will. It deletes only PVs, never data or a claim.
func (l *leader) reconcileVolume(ctx context.Context, pv *volume.PV) error {
	switch {
	case pv == nil || !pv.Served():
		return nil
	case pv.TakenOver && !l.Election.MayServe(pv.Provisioner):
		l.requeueAfter(reclaimGrace)
		return nil
	case !pv.Shared && pv.Location.Unknown():
		return l.reconcileVolumeWithoutNode(ctx, pv)
	}
	if node := l.nodeOf(pv); pv.Shared || node != "" {
		return l.warnIfAgentIsMissing(ctx, pv, node)
	}
	// The wait is the same in every phase, so a PV that is Released after the warning is deleted at once.
	const nodeIsGone = "its node is not in the cluster"
	switch {
	case !l.waited(nodeIsGone, timers.NodeGrace):
	case pv.Reclaimable() || pv.Deleting && pv.Phase != v1.VolumeBound:
		return l.deletePV(ctx, pv, nodeIsGone)
	default:
		l.warnOfMissingNode(pv)
		// A change to an inventory requeues nothing, and another node may come to have the root.
		l.requeueAfter(timers.NodeGrace / 4)
	}
	return nil
}

// warnOfMissingNode never says that the data is lost. The node may have been renamed, or may never have existed.
func (l *leader) warnOfMissingNode(pv *volume.PV) {
	var holders []string
	for _, c := range l.candidates() {
		if l.reports.of(c.Name).inventory.HasRoot(pv.RootID) {
			holders = append(holders, c.Name)
		}
	}
	object, problem := pv.Meta, protocol.MissingNode(pv.Location.String(), holders)
	switch bound := pv.Phase == v1.VolumeBound && pv.Claim.Name != ""; {
	case bound && holders != nil:
		object, problem = pv.Claim,
			problem.WithCure(
				"Otherwise, run `storage-provisioner move %s --to %s`, which points the PV at the node that has the data and copies nothing.",
				pv.Claim.Key(), holders[0])
	case bound:
		object, problem = pv.Claim,
			problem.WithCure(
				"To give up the data, delete the claim and its pods, and create the claim again. The new claim gets an empty volume.")
	case holders != nil:
		problem = problem.WithCure(
			"To use the data on the node that has it, run `kubectl delete pv %s`, which deletes no data, and then `storage-provisioner restore %[1]s`.",
			pv.Name)
	default:
		problem = problem.WithCure("The PV is kept until you run `kubectl delete pv %s`, which deletes no data.",
			pv.Name)
	}
	l.Events.WarnOnce(object, kube.ReasonNodeGone, problem)
}

// warnIfAgentIsMissing warns when a deletion or an expansion waits for an agent that is not running.
func (l *leader) warnIfAgentIsMissing(ctx context.Context, pv *volume.PV, node string) error {
	object, reason := pv.Meta, kube.ReasonFailedDelete
	if awaitsReclaim := pv.Reclaimable() && (!pv.Deleting || pv.HasFinalizer()); !awaitsReclaim {
		claim := l.BoundClaim(pv)
		if claim == nil || !claim.NeedsExpansion {
			return nil
		}
		object, reason = claim.Meta, kube.ReasonResizeFailed
	}
	switch {
	case pv.Shared:
		if l.lacksManager() {
			l.Events.WarnOnce(object, reason, protocol.NoManager(l.Setup))
		}
	case l.reports.of(node).Present():
		return l.probeIfSlow(ctx, node)
	case l.waited("no agent on "+node, timers.ProbeAfter+timers.ProbeTimeout):
		l.Events.WarnOnce(object, reason,
			placement.AgentProblem(
				"Node %s has no running storage-provisioner agent, so the volume has to wait until an agent starts there.",
				node).
				WithCure("If the node will not return, run `kubectl delete node %s`.", node))
	}
	return nil
}

// reconcileVolumeWithoutNode is for the PVs of minikube's provisioner, which name no node. The agent
// that has the directory deletes the PV or annotates it with its node. If every agent is running and
// none does so, then no node has the directory.
func (l *leader) reconcileVolumeWithoutNode(ctx context.Context, pv *volume.PV) error {
	if !pv.Reclaimable() {
		return nil
	}
	if !l.Election.MayServe(pv.Provisioner) {
		l.requeueAfter(timers.LockRetry)
		return nil
	}
	if pv.RootID != "" {
		if l.waited("no agent has its root", reclaimGrace) {
			l.Events.WarnOnce(pv.Meta, kube.ReasonRootChanged,
				volume.Problemf(volume.CodeRootChanged,
					"The PV does not name a node, and no running agent has the root with ID %q in which the volume was created.",
					pv.RootID).
					WithCure("Mount the disk of that root, and start the agent on its node. If the data is lost, delete the PV."))
		}
		return nil
	}
	nodes := l.candidates()
	unsearchable := placement.Filter(nodes, func(c placement.Candidate) bool {
		root := c.Report.Root(volume.RootOf(c.Report.Paths(), pv.Dir))
		return !c.Report.Present() || root.Path == "" ||
			root.Problem.Code != "" && root.Problem.Code != volume.CodeRootVanishes
	})
	if len(unsearchable) > 0 {
		if l.waited("a node cannot be searched", reclaimGrace) {
			l.Events.WarnOnce(pv.Meta, kube.ReasonFailedDelete,
				volume.Problemf(volume.CodeAgentUnavailable,
					"The PV does not name a node. Its data may be on node %s, which has no agent with a working root for %q.",
					unsearchable[0].Name, pv.Dir).
					WithCure("Start the agent on that node with the --root in which the volume was created, or delete the data and the PV by hand."))
		}
		return nil
	}
	const notReclaimed = "no agent has reclaimed it"
	if !l.waited(notReclaimed, timers.ProbeAfter) {
		return nil
	}
	due := l.waited(notReclaimed, hangGrace)
	for _, c := range nodes {
		if err := l.probeOnceSince(ctx, c.Name, time.Now().Add(-timers.MinProbePeriod)); err != nil {
			return err
		}
		due = due && c.Report.State == protocol.Serving
	}
	if !due {
		return nil
	}
	return l.deletePV(ctx, pv, "no node has its directory")
}

// deletePV deletes a PV. If the PV has our finalizer, the next reconcile removes that.
func (l *leader) deletePV(ctx context.Context, pv *volume.PV, reason string) error {
	client := l.API.Core.PersistentVolumes()
	if !pv.Deleting {
		klog.InfoS("Deleting a PV without deleting any data", "pv", pv.Name, "path", pv.Dir, "reason", reason)
		return client.Delete(ctx, pv.Name, *metav1.NewRVDeletionPrecondition(pv.ResourceVersion))
	}
	if !pv.HasFinalizer() {
		return nil
	}
	return kube.Patch(ctx, client, pv, kube.Finalizers(pv.OtherFinalizers()))
}
