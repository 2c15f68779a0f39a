package leader

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const (
	// homeGrace covers a restart of the home node's agent. Without it, the claims of one pod could land on different
	// nodes.
	homeGrace = 5 * time.Second
	// firstReportGrace delays a warning until agents that have just started have published their reports.
	firstReportGrace = time.Second
	// offerGrace delays a warning until the agents have published their offers for a new class.
	offerGrace = 5 * time.Second
	// newVolumeAge keeps each new leader from repeating a warning that only informs.
	newVolumeAge = 10 * time.Minute
)

// assignment is the leader's work on a claim of one of our classes that needs a volume.
type assignment struct {
	*leader
	meta  volume.Meta // of the claim
	claim *v1.PersistentVolumeClaim
	class *storagev1.StorageClass
}

// reconcileClaim makes sure that a claim which needs a volume is assigned to a running agent.
func (l *leader) reconcileClaim(ctx context.Context, cached *volume.Claim) error {
	if cached == nil {
		return nil
	} else if pv := l.PV(cached.PVName()); pv != nil {
		l.warnOfAccessModes(cached, pv)
		return nil
	} else if cached.Waiting == nil {
		return nil
	}
	claim, class := cached.Waiting, l.OurClass(cached.Class)
	a := assignment{l, cached.Meta, claim, class}
	dataNode, decided := volume.Placed(claim)
	selected := claim.Annotations[volume.AnnSelectedNode]
	switch {
	// Every write of a claim comes after this check. The controller manager's write requeues the claim.
	case class == nil || volume.AwaitsAnnotation(claim, class):
		return nil
	case !l.Election.MayServe(class.Provisioner):
		l.requeueAfter(timers.LockRetry)
		return nil
	case a.lacksSnapshotClaim():
		return a.findSnapshotClaim(ctx)
	case l.Setup.IsSharedClass(class):
		return a.awaitManager(ctx)
	}
	switch needsData := volume.NeedsExistingData(claim, class); {
	case needsData && (!decided || a.sourceHasLeft(dataNode)):
		return a.selectDataNode(ctx)
	case needsData && dataNode != "":
		return a.keepOnDataNode(ctx, dataNode)
	case selected != "":
		return a.checkSelectedNode(ctx, selected)
	case volume.WaitsForPod(class):
		return a.selectPodNode(ctx)
	}
	return a.selectBestNode(ctx)
}

// warnOfAccessModes is the leader's work because only the leader knows how many nodes there are.
func (l *leader) warnOfAccessModes(claim *volume.Claim, pv *volume.PV) {
	problem := volume.SharedOnOneNode(claim.Modes)
	isNewOnOneNode := pv.Served() && !pv.Shared && pv.Claim.UID == claim.UID && time.Since(pv.Created) < newVolumeAge
	if problem != nil && isNewOnOneNode && len(l.candidates()) > 1 {
		l.Events.WarnOnce(claim.Meta, kube.ReasonSettingIgnored, problem)
	}
}

// selectDataNode decides, once, on the node of a clone, a restore or a reuse. It does not wait for a
// pod. If it overrules the scheduler, the scheduler tries again and sends the pod to that node.
func (a assignment) selectDataNode(ctx context.Context) error {
	if err := volume.CheckClaim(a.claim, a.class); err != nil {
		a.warn(err)
		return nil
	}
	a.requeueAfter(searchPeriod)
	node, decided := a.locateData(ctx)
	if !decided {
		return nil
	}
	if podNode := a.nodeOfPodUsing(); node != "" && podNode != "" && podNode != node {
		a.Events.Warn(a.meta, kube.ReasonRestrictedNode,
			volume.Problemf(volume.CodeOtherNode,
				"The claim's data is on node %s, but the claim's pod has the nodeName %q, so the pod cannot use the data.",
				node, podNode).
				WithCure("Delete the pod, and create it again without nodeName."))
	}
	if node == "" {
		if earlier := a.reports.findByName(a.claim.Namespace, a.claim.Name); len(earlier) > 0 {
			a.Events.WarnOnce(a.meta, kube.ReasonSettingIgnored,
				volume.NothingToReuse(a.claim.Namespace, earlier[0].Volume, earlier[0].Trashed()))
		}
	}
	return a.markPlaced(ctx, node)
}

// keepOnDataNode waits for the node that has a claim's data, because no other node can serve the claim.
func (a assignment) keepOnDataNode(ctx context.Context, node string) error {
	switch c := a.candidate(node); {
	case c.Node == nil:
		a.warn(
			volume.Problemf(volume.CodeNodeGone, "The claim's data was found on node %q, which is not in the cluster.",
				node).
				WithCure("The claim binds automatically if that node joins again. If the node was renamed, delete this claim and create it again."))
	case a.claim.Annotations[volume.AnnSelectedNode] != node:
		return a.markPlaced(ctx, node)
	case c.Report.Present():
		return a.probeIfSlow(ctx, node)
	default:
		a.warnAfter("no agent on "+node, searchGrace, placement.AgentProblem(
			"The claim is waiting for the node that has its data. %s", placement.NoAgent(node).Cause))
	}
	return nil
}

// checkSelectedNode clears a claim's selected node if that node is gone, has no agent, or lacks a root that another
// node has.
func (a assignment) checkSelectedNode(ctx context.Context, node string) error {
	switch c := a.candidate(node); {
	case c.Node == nil:
		a.warn(
			volume.Problemf(volume.CodeNodeGone, "The claim was scheduled to node %q, which is not in the cluster.",
				node).WithCure("Another node will be chosen."))
	case c.Report.Present() && c.LacksRootOf(a.class):
		mayMove, problem := placement.ExplainMissingRoot(a.candidates(), c, a.claim, a.class)
		if a.warn(problem); !mayMove {
			return nil
		}
	case c.Report.Present():
		return a.probeIfSlow(ctx, node)
	case !a.waited("no agent on "+node, timers.AgentGrace):
		return nil
	default:
		a.warn(placement.NoAgent(node))
		if volume.IsSized(a.class) {
			// This keeps the scheduler from choosing the node again. Its agent publishes anew when it is back.
			_ = a.API.DeleteCapacity(ctx, protocol.CapacityName(node, a.class.Name))
		}
	}
	return a.annotate(ctx, kube.Fields{volume.AnnSelectedNode: nil})
}

// selectPodNode does the scheduler's part for a pod that has a nodeName, which the scheduler never sees.
func (a assignment) selectPodNode(ctx context.Context) error {
	node, isSized := a.nodeOfPodUsing(), volume.IsSized(a.class)
	switch c := a.candidate(node); {
	case node == "":
		// The scheduler itself says only that the nodes lack free storage, whatever the reason is.
		if isSized && !a.ExistingPVMayFit(a.claim) {
			a.warnAfter("no offer", offerGrace, placement.CheckOffered(a.candidates(), a.claim, a.class))
		}
	case c.Node == nil:
		a.warn(
			volume.Problemf(volume.CodeNoSuitableNode,
				"The claim's pod has the nodeName %q, and there is no such node.", node).
				WithCure("Use a name from `kubectl get nodes`."))
	default:
		if err := c.Check(a.claim, a.class); err == nil {
			return a.annotate(ctx, kube.Fields{volume.AnnSelectedNode: node})
		} else if !isSized || a.waited("no offer", offerGrace) {
			a.warn(err)
		}
	}
	return nil
}

// selectBestNode writes nothing for the usual claim, which the home node's agent serves by itself.
func (a assignment) selectBestNode(ctx context.Context) error {
	nodes, homeObject := a.candidates(), a.reports.named(protocol.HomeName).home
	home := protocol.ReadHome(homeObject)
	chosen, err := placement.ForClaim(nodes, home, a.claim, a.class)
	if chosen.BetterNode != "" && a.agentIsStarting(chosen.BetterNode) {
		err = placement.AgentProblem(
			"The agent on node %s has not started yet. The only other choice is node %s, where ordinary pods could not use the volume.",
			chosen.BetterNode, chosen.Name)
	}
	switch {
	case err != nil:
		a.warnAfter("no node fits", firstReportGrace, err)
		return nil
	case chosen.BetterNode != "":
		if !a.waited("a better node is unavailable", timers.AgentGrace) {
			return nil
		}
		a.Events.WarnOnce(a.meta, kube.ReasonRestrictedNode,
			volume.Problemf(volume.CodeNoSuitableNode,
				"The volume is being created on node %s, which is tainted or cordoned, because node %s is not Ready or has no agent.",
				chosen.Name, chosen.BetterNode).
				WithCure("If the claim's pod cannot run on the chosen node, delete the claim and create it again when the other node is available."))
	case chosen.HomeIsAway && !a.waited("the home node is unavailable", homeGrace):
		return nil
	case volume.IsSized(a.class), !placement.MayBeHome(chosen.Node):
		// In these cases, an agent serves only the claims that select its node.
	case chosen.Name == home:
		return a.probeIfSlow(ctx, home)
	default:
		// The home node changes only if a claim with no constraints would also go to the chosen node.
		if usual, err := placement.ForClaim(nodes, home, &v1.PersistentVolumeClaim{},
			&storagev1.StorageClass{}); err == nil && usual.Name == chosen.Name {
			return a.API.Publish(ctx, homeObject, protocol.Home(chosen.Name))
		}
	}
	return a.annotate(ctx, kube.Fields{volume.AnnSelectedNode: chosen.Name})
}

// markPlaced records the node that has a claim's data, or with "" that no node has any.
func (a assignment) markPlaced(ctx context.Context, node string) error {
	annotations := kube.Fields{volume.AnnPlaced: volume.Placement(a.claim, node)}
	if node != "" {
		annotations[volume.AnnSelectedNode] = node
	}
	return a.annotate(ctx, annotations)
}

func (a assignment) annotate(ctx context.Context, annotations kube.Fields) error {
	return kube.Patch(ctx, a.API.Core.PersistentVolumeClaims(a.claim.Namespace), a.claim, kube.Annotations(annotations))
}

func (a assignment) warn(problem error) {
	a.Events.WarnOnce(a.meta, kube.ReasonProvisioningFailed, problem)
}

// warnAfter warns of a problem, unless that is nil, once the claim has waited for a reason for the grace period.
func (a assignment) warnAfter(reason string, grace time.Duration, problem error) {
	if problem != nil && a.waited(reason, grace) {
		a.warn(problem)
	}
}
