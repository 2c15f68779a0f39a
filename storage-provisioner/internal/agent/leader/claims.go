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
	// homeGrace covers a restart of the home node's agent. Without it, the claims of one pod could land on different nodes.
	homeGrace = 5 * time.Second
	// firstReportGrace delays a warning until agents that have just started have published their reports.
	firstReportGrace = time.Second
	// offerGrace delays a warning until the agents have published their offers for a new class.
	offerGrace = 5 * time.Second
	// newVolumeAge keeps each new leader from repeating a warning that only informs.
	newVolumeAge = 10 * time.Minute
)

// pendingClaim is a claim of one of our classes that needs a volume.
type pendingClaim struct {
	*v1.PersistentVolumeClaim
	class *storagev1.StorageClass
	timer *waitTimer
}

// reconcileClaim makes sure that a claim which needs a volume is assigned to a running agent.
func (l *leader) reconcileClaim(ctx context.Context, cached *volume.Claim, timer *waitTimer) error {
	if cached == nil {
		return nil
	}
	if pv := l.PV(cached.PVName()); pv != nil {
		l.warnOfAccessModes(cached, pv)
		return nil
	} else if cached.Waiting == nil {
		return nil
	}
	claim := pendingClaim{cached.Waiting, l.OurClass(cached.Class), timer}
	// Every write of a claim comes after this check. The controller manager's write requeues the claim.
	if claim.class == nil || volume.AwaitsAnnotation(cached.Waiting, claim.class) {
		return nil
	}
	if !l.Election.MayServe(claim.class.Provisioner) {
		timer.requeueAfter(timers.LockRenewal)
		return nil
	}
	if l.Setup.IsSharedClass(claim.class) {
		return l.reconcileSharedClaim(ctx, claim)
	}
	dataNode, decided := volume.Placed(cached.Waiting)
	needsData := volume.NeedsExistingData(cached.Waiting, claim.class)
	switch selected := claim.Annotations[volume.AnnSelectedNode]; {
	case needsData && (!decided || l.sourceHasLeft(claim, dataNode)):
		return l.selectDataNode(ctx, claim)
	case needsData && dataNode != "":
		return l.keepOnDataNode(ctx, claim, dataNode)
	case selected != "":
		return l.checkSelectedNode(ctx, claim, selected)
	case volume.WaitsForPod(claim.class):
		return l.selectPodNode(ctx, claim)
	}
	return l.selectBestNode(ctx, claim)
}

// warnOfAccessModes is the leader's work because only the leader knows how many nodes there are.
func (l *leader) warnOfAccessModes(claim *volume.Claim, pv *volume.PV) {
	problem := volume.SharedOnOneNode(claim.Modes)
	if problem != nil && pv.Served() && !pv.Shared && pv.Claim.UID == claim.UID && time.Since(pv.Created) < newVolumeAge && len(l.Nodes.GetStore().ListKeys()) > 1 {
		l.Events.WarnOnce(claim.Meta, kube.ReasonSettingIgnored, problem)
	}
}

// selectDataNode decides, once, on the node of a clone, a restore or a reuse. It does not wait for a
// pod. If it overrules the scheduler, the scheduler tries again and sends the pod to that node.
func (l *leader) selectDataNode(ctx context.Context, claim pendingClaim) error {
	if err := volume.CheckClaim(claim.PersistentVolumeClaim, claim.class); err != nil {
		l.warn(claim, err)
		return nil
	}
	claim.timer.requeueAfter(searchPeriod)
	node, decided := l.locateData(ctx, claim)
	if !decided {
		return nil
	}
	if podNode := l.nodeOfPodUsing(claim); node != "" && podNode != "" && podNode != node {
		l.Events.Warn(volume.MetaOf(claim), kube.ReasonRestrictedNode,
			volume.Problemf(volume.CodeOtherNode, "The claim's data is on node %s, but the claim's pod has the nodeName %q, so the pod cannot use the data.", node, podNode).
				WithCure("Delete the pod, and create it again without nodeName."))
	}
	if node == "" {
		if earlier := l.reports.findByName(claim.Namespace, claim.Name); len(earlier) > 0 {
			l.Events.WarnOnce(volume.MetaOf(claim), kube.ReasonSettingIgnored, volume.NothingToReuse(claim.Namespace, earlier[0].Volume, earlier[0].Trashed()))
		}
	}
	return l.markPlaced(ctx, claim, node)
}

// keepOnDataNode waits for the node that has a claim's data, because no other node can serve the claim.
func (l *leader) keepOnDataNode(ctx context.Context, claim pendingClaim, node string) error {
	switch c, exists := l.candidate(node); {
	case !exists:
		l.warn(claim, volume.Problemf(volume.CodeNodeGone, "The claim's data was found on node %q, which is not in the cluster.", node).
			WithCure("The claim binds automatically if that node joins again. If the node was renamed, delete this claim and create it again."))
	case claim.Annotations[volume.AnnSelectedNode] != node:
		return l.markPlaced(ctx, claim, node)
	case c.Report.Present():
		return l.probeIfSlow(ctx, node, claim.timer)
	case claim.timer.waited("no agent on "+node, searchGrace):
		l.warn(claim, volume.Problemf(volume.CodeAgentUnavailable, "The claim is waiting for the node that has its data. %s", placement.NoAgent(node).Cause).WithCure(placement.ListAgentsCure))
	}
	return nil
}

// checkSelectedNode clears a claim's selected node if that node is gone, has no agent, or lacks a root that another node has.
func (l *leader) checkSelectedNode(ctx context.Context, claim pendingClaim, node string) error {
	switch c, exists := l.candidate(node); {
	case !exists:
		l.warn(claim, volume.Problemf(volume.CodeNodeGone, "The claim was scheduled to node %q, which is not in the cluster.", node).WithCure("Another node will be chosen."))
	case c.Report.Present() && c.LacksRootOf(claim.class):
		mayMove, problem := placement.ExplainMissingRoot(l.candidates(), c, claim.PersistentVolumeClaim, claim.class)
		if l.warn(claim, problem); !mayMove {
			return nil
		}
	case c.Report.Present():
		return l.probeIfSlow(ctx, node, claim.timer)
	case !claim.timer.waited("no agent on "+node, timers.AgentGrace):
		return nil
	default:
		l.warn(claim, placement.NoAgent(node))
		if volume.IsSized(claim.class) {
			// This keeps the scheduler from choosing the node again. Its agent publishes anew when it is back.
			_ = l.API.DeleteCapacity(ctx, protocol.CapacityName(node, claim.class.Name))
		}
	}
	return l.annotate(ctx, claim, kube.Fields{volume.AnnSelectedNode: nil})
}

// selectPodNode does the scheduler's part for a pod that has a nodeName, which the scheduler never sees.
func (l *leader) selectPodNode(ctx context.Context, claim pendingClaim) error {
	node := l.nodeOfPodUsing(claim)
	if node == "" {
		l.warnIfNotOffered(claim)
		return nil
	}
	c, exists := l.candidate(node)
	if !exists {
		l.warn(claim, volume.Problemf(volume.CodeNoSuitableNode, "The claim's pod has the nodeName %q, and there is no such node.", node).
			WithCure("Use a name from `kubectl get nodes`."))
		return nil
	}
	if err := c.Check(claim.PersistentVolumeClaim, claim.class); err != nil {
		if !volume.IsSized(claim.class) || claim.timer.waited("no offer", offerGrace) {
			l.warn(claim, err)
		}
		return nil
	}
	return l.annotate(ctx, claim, kube.Fields{volume.AnnSelectedNode: node})
}

// warnIfNotOffered tells a sized claim why the scheduler will find no node for its pod. The scheduler
// itself says only that the nodes lack free storage, whatever the reason is.
func (l *leader) warnIfNotOffered(claim pendingClaim) {
	if !volume.IsSized(claim.class) || l.ExistingPVMayFit(claim.PersistentVolumeClaim) {
		return
	}
	if err := placement.CheckOffered(l.candidates(), claim.PersistentVolumeClaim, claim.class); err != nil && claim.timer.waited("no offer", offerGrace) {
		l.warn(claim, err)
	}
}

// selectBestNode writes nothing for the usual claim, which the home node's agent serves by itself.
func (l *leader) selectBestNode(ctx context.Context, claim pendingClaim) error {
	nodes, homeObject := l.candidates(), l.reports.home()
	home := protocol.ReadHome(homeObject)
	chosen, err := placement.ForClaim(nodes, home, claim.PersistentVolumeClaim, claim.class)
	if chosen.BetterNode != "" && l.agentIsStarting(chosen.BetterNode) {
		err = volume.Problemf(volume.CodeAgentUnavailable, "The agent on node %s has not started yet. The only other choice is node %s, where ordinary pods could not use the volume.", chosen.BetterNode, chosen.Name).
			WithCure(placement.ListAgentsCure)
	}
	switch {
	case err != nil:
		if claim.timer.waited("no node fits", firstReportGrace) {
			l.warn(claim, err)
		}
		return nil
	case chosen.BetterNode != "":
		if !claim.timer.waited("a better node is unavailable", timers.AgentGrace) {
			return nil
		}
		l.Events.WarnOnce(volume.MetaOf(claim), kube.ReasonRestrictedNode,
			volume.Problemf(volume.CodeNoSuitableNode, "The volume is being created on node %s, which is tainted or cordoned, because node %s is not Ready or has no agent.", chosen.Name, chosen.BetterNode).
				WithCure("If the claim's pod cannot run on the chosen node, delete the claim and create it again when the other node is available."))
	case chosen.HomeIsAway && !claim.timer.waited("the home node is unavailable", homeGrace):
		return nil
	case volume.IsSized(claim.class), !placement.MayBeHome(chosen.Node):
		// In these cases, an agent serves only the claims that select its node.
	case chosen.Name == home:
		return l.probeIfSlow(ctx, home, claim.timer)
	default:
		// The home node changes only if a claim with no constraints would also go to the chosen node.
		if usual, err := placement.ForClaim(nodes, home, &v1.PersistentVolumeClaim{}, &storagev1.StorageClass{}); err == nil && usual.Name == chosen.Name {
			return l.API.Publish(ctx, homeObject, protocol.Home(chosen.Name))
		}
	}
	return l.annotate(ctx, claim, kube.Fields{volume.AnnSelectedNode: chosen.Name})
}

// markPlaced records the node that has a claim's data, or with "" that no node has any.
func (l *leader) markPlaced(ctx context.Context, claim pendingClaim, node string) error {
	annotations := kube.Fields{volume.AnnPlaced: volume.Placement(claim.PersistentVolumeClaim, node)}
	if node != "" {
		annotations[volume.AnnSelectedNode] = node
	}
	return l.annotate(ctx, claim, annotations)
}

func (l *leader) annotate(ctx context.Context, claim pendingClaim, annotations kube.Fields) error {
	return kube.Patch(ctx, l.API.Core.PersistentVolumeClaims(claim.Namespace), claim.PersistentVolumeClaim, kube.Annotations(annotations))
}

func (l *leader) warn(claim pendingClaim, problem error) {
	l.Events.WarnOnce(volume.MetaOf(claim), kube.ReasonProvisioningFailed, problem)
}
