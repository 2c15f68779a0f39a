package leader

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const (
	// agentGrace is how long an agent is given to start or come back, before a claim goes without it.
	agentGrace = 15 * time.Second
	// homeGrace covers the restart of one agent, which would otherwise part the claims of a pod.
	homeGrace = 5 * time.Second
	// warnAfter lets agents that have just started make their first report.
	warnAfter = time.Second
)

// place sees to it that a claim which needs a volume is with an agent that is alive.
func (t *term) place(ctx context.Context, claim *v1.PersistentVolumeClaim, clock *stopwatch) error {
	if claim == nil || !volume.Waiting(claim) || kube.Get[v1.PersistentVolume](t.Volumes, volume.NameFor(claim)) != nil {
		return nil
	}
	class := kube.OurClass(t.Classes, claim)
	if class == nil {
		return nil
	}
	if !t.team.MayServe(class.Provisioner) {
		clock.againIn(retryPeriod)
		return nil
	}
	if volume.NeedsExistingData(claim, class) {
		if node, decided := volume.Placed(claim); !decided {
			return t.sendToData(ctx, claim, class, clock)
		} else if node != "" {
			return t.keepWithData(ctx, claim, class, node, clock)
		}
	}
	if selected := claim.Annotations[volume.AnnSelectedNode]; selected != "" {
		return t.followUp(ctx, claim, class, selected, clock)
	}
	if volume.WaitsForPod(class) {
		return t.sendToPod(ctx, claim, class)
	}
	// Kubernetes marks a claim once no existing PV fits it. A write before that would collide with
	// its own, and draw a Warning from it.
	if !volume.Serves(claim.Annotations[volume.AnnProvisioner]) {
		return nil
	}
	return t.sendToBest(ctx, claim, class, clock)
}

// followUp takes a claim back from a node that is gone or has no agent.
func (t *term) followUp(ctx context.Context, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass, selected string, clock *stopwatch) error {
	c, exists := t.candidate(selected)
	switch {
	case !exists:
		t.warn(claim, fmt.Sprintf("The claim was sent to node %q, which is gone. Another will be chosen.", selected))
	case c.report.Present():
		return t.expect(ctx, c, clock)
	case !clock.lasted("no agent on "+selected, agentGrace):
		return nil
	default:
		t.warn(claim, c.obstacle(claim, class))
	}
	return t.mark(ctx, claim, nil)
}

// sendToPod stands in for the scheduler, which a pod with a nodeName never meets.
func (t *term) sendToPod(ctx context.Context, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) error {
	node := t.nodeOfPodUsing(claim)
	if node == "" {
		return nil
	}
	c, exists := t.candidate(node)
	if !exists {
		t.warn(claim, fmt.Sprintf("The claim's pod has the nodeName %q, and there is no such node. Use a name from `kubectl get nodes`.", node))
		return nil
	}
	if obstacle := c.obstacle(claim, class); obstacle != "" {
		t.warn(claim, obstacle)
		return nil
	}
	return t.mark(ctx, claim, node)
}

// sendToBest writes nothing for the usual claim: the agent at home takes that by itself.
func (t *term) sendToBest(ctx context.Context, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass, clock *stopwatch) error {
	nodes, published := t.candidates(), kube.Get[v1.ConfigMap](t.roster, nodeapi.CacheKey(nodeapi.HomeName))
	home := nodeapi.ReadHome(published)
	chosen, obstacle := choose(nodes, home, claim, class)
	if obstacle == "" && chosen.better != "" && t.agentIsStarting(chosen.better) {
		obstacle = fmt.Sprintf("The agent on node %s has not started, and on node %s ordinary pods could not use the volume. %s", chosen.better, chosen.Name, agentAdvice)
	}
	switch {
	case obstacle != "":
		if clock.lasted("no node fits", warnAfter) {
			t.warn(claim, obstacle)
		}
		return nil
	case chosen.better != "":
		if !clock.lasted("a better node is away", agentGrace) {
			return nil
		}
		t.Events.Warn(claim, claim.UID, kube.ReasonRestrictedNode, fmt.Sprintf("The volume goes to node %s, which is tainted or cordoned, since node %s is not Ready or has no agent. "+
			"If its pod cannot run there, make the claim again once that node is back.", chosen.Name, chosen.better))
	case chosen.homeAway && !clock.lasted("home is away", homeGrace):
		return nil
	case !nodeapi.MayBeHome(chosen.Node), chosen.cramped:
	case chosen.Name == home:
		return t.expect(ctx, chosen.candidate, clock)
	default:
		// Home moves only if any claim would have to go there, and not for one class's sake.
		if usual, obstacle := choose(nodes, home, &v1.PersistentVolumeClaim{}, &storagev1.StorageClass{}); obstacle == "" && usual.Name == chosen.Name {
			return t.api.Publish(ctx, published, nodeapi.Home(chosen.Name))
		}
	}
	return t.mark(ctx, claim, chosen.Name)
}

// mark sends a claim to a node, or with nil takes it back.
func (t *term) mark(ctx context.Context, claim *v1.PersistentVolumeClaim, node any) error {
	return kube.Patch(ctx, t.api.Core.PersistentVolumeClaims(claim.Namespace), claim, kube.Annotation(volume.AnnSelectedNode, node))
}

func (t *term) warn(claim *v1.PersistentVolumeClaim, message string) {
	t.Events.Warn(claim, claim.UID, kube.ReasonProvisioningFailed, message)
}

func (t *term) candidate(name string) (c candidate, exists bool) {
	node := kube.Get[v1.Node](t.nodes, name)
	return candidate{node, nodeapi.ReadReport(t.reportOf(name))}, node != nil
}

func (t *term) candidates() (all []candidate) {
	for _, node := range kube.All[v1.Node](t.nodes) {
		all = append(all, candidate{node, nodeapi.ReadReport(t.reportOf(node.Name))})
	}
	return all
}
