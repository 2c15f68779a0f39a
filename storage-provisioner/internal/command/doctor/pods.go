package doctor

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// This file explains why a pod does not start: no node can run it, or the kubelet cannot mount its volume.

// volumeConflict matches the scheduler's message about a PV's node affinity, whose wording has changed between
// releases.
var volumeConflict = regexp.MustCompile(`(?i)volume('s)? node affinity|no available volume zone`)

func isScheduled(pod *v1.Pod) bool { return pod.Spec.NodeName != "" }

func isUnschedulable(pod *v1.Pod) bool {
	return placement.FailureOf(pod).Kind == placement.Unschedulable
}

func hasVolumeConflict(pod *v1.Pod) bool {
	return isUnschedulable(pod) && volumeConflict.MatchString(placement.FailureOf(pod).Detail)
}

// anyAdmits goes by a pod's selectors and tolerations.
func anyAdmits(nodes []*v1.Node, pod *v1.Pod) bool {
	return slices.ContainsFunc(nodes, func(node *v1.Node) bool {
		return placement.SelectsNode(pod, node) && len(placement.UntoleratedTaints(node, pod)) == 0
	})
}

// checkPod checks that a Pending pod's claims exist, and that some node can run the pod with all of its volumes.
func (d *diagnosis) checkPod(pod *v1.Pod) (found findings) {
	if pod.Status.Phase != v1.PodPending || pod.DeletionTimestamp != nil {
		return nil
	}
	var bound []*claimCheck
	for _, key := range placement.Claims(pod) {
		if c := d.claims[key]; c == nil {
			found.add(d.checkMissingClaim(pod, key).forClaim(key))
		} else if c.isBound() && c.pv != nil && c.pv.object.Spec.NodeAffinity != nil {
			bound = append(bound, c)
		}
	}
	return slices.Concat(found, d.checkNodeAffinity(pod, bound))
}

func (d *diagnosis) checkNodeAffinity(pod *v1.Pod, claims []*claimCheck) (found findings) {
	var pinned []*claimCheck
	var places []string
	usable := d.Nodes
	for _, c := range claims {
		nodes := c.pv.among(d.Nodes)
		if len(nodes) == 0 {
			return nil // checkNodeGone reports this for the claim
		} else if !c.pv.Shared || len(nodes) < len(d.Nodes) {
			pinned, usable = append(pinned, c), c.pv.among(usable)
			places = append(places, c.Name+" on "+text.Some(cluster.Names(nodes), " or "))
		}
	}
	switch {
	case pinned == nil:
	case len(usable) == 0:
		found = d.cureByJoining(
			problem("volumes-on-different-nodes",
				"A pod's volumes are on different nodes, so no node can run the pod."), pinned)
	case isScheduled(pod) && !slices.Contains(cluster.Names(usable), pod.Spec.NodeName):
		found = problem("pod-on-wrong-node", "A pod's nodeName is not the node that has the pod's volume.").
			cure("Recreate the pod without nodeName. The scheduler then chooses the node that has the volume.")
	case hasVolumeConflict(pod), isUnschedulable(pod) && !anyAdmits(usable, pod):
		found = d.cureScheduling(volumeNodeUnusable(pod), pod, usable)
		if !slices.ContainsFunc(pinned, func(c *claimCheck) bool { return !c.canMove("", false) }) {
			found = found.orElse("Move the pod's volumes to another node with `%s`.",
				d.ownCommand("move", pinned[0].key))
		}
	}
	return found.evidence("Pod %s uses %s.", pod, strings.Join(places, ", and ")).forClaims(pinned)
}

func volumeNodeUnusable(pod *v1.Pod) findings {
	return problem("volume-node-unusable", "A pod cannot run on the node that has its volume.").
		evidence("The scheduler says of pod %s: %s", pod, placement.FailureOf(pod).Detail)
}

// cureScheduling adds the cure for an unschedulable pod. It suggests commands only if cordons and an administrator's
// taints keep the pod off every node, so that a control-plane node is not untainted just because a worker is down.
func (d *diagnosis) cureScheduling(found findings, pod *v1.Pod, nodes []*v1.Node) findings {
	nodes = filter(nodes, func(node *v1.Node) bool { return placement.SelectsNode(pod, node) })
	if nodes == nil ||
		slices.ContainsFunc(nodes, func(node *v1.Node) bool { return d.commandsToAdmit(node, pod) == nil }) {
		return found.cure(
			"The scheduler's message says why each node was rejected. Change the matching field of the pod (nodeSelector, affinity, tolerations or resources.requests), or add or repair a node.")
	}
	best := slices.MinFunc(nodes, func(a, b *v1.Node) int {
		return cmp.Compare(placement.SchedulabilityOf(a), placement.SchedulabilityOf(b))
	})
	return found.run(d.commandsToAdmit(best, pod)...).
		cure("Every node that the pod could use is tainted or cordoned. Add a toleration to the pod, or allow all pods on a node as shown below. Allowing all pods is usual after maintenance, or when the cluster has only a control-plane node.")
}

// commandsToAdmit returns the commands that uncordon and untaint a node for a pod. It returns nil if no taint blocks
// the pod, or if a taint comes from a node condition and so cannot be removed by hand.
func (d *diagnosis) commandsToAdmit(node *v1.Node, pod *v1.Pod) (commands []string) {
	for _, taint := range placement.UntoleratedTaints(node, pod) {
		switch {
		case taint.Key == v1.TaintNodeUnschedulable:
			commands = append(commands, d.kubectl("uncordon", node.Name))
		case placement.IsConditionTaint(taint):
			return nil
		default:
			commands = append(commands,
				d.kubectl("taint", "node", node.Name, sprintf("%s:%s-", taint.Key, taint.Effect)))
		}
	}
	return commands
}

const (
	idKubeletCannotSeeRoot = "kubelet-cannot-see-root"
	idNotMounted           = "not-mounted"

	kubeletMountCure = "On Talos and RKE1 the kubelet runs in a container, and sees only the host paths that are mounted into that container. " +
		"Add %s to machine.kubelet.extraMounts on Talos, or to services.kubelet.extra_binds on RKE1. See docs/install.md#any-other-cluster for the configuration."

	// maxMountEventGap is longer than the interval between the FailedMount events of a pod that is still failing. The
	// kubelet retries every two minutes, and its recorder lets one repeated event through every five.
	maxMountEventGap = 10 * time.Minute
)

// startFailures returns the kubelet's Warnings that say why a pod has no sandbox now. The pod's phase cannot tell,
// because it stays Running after a reboot.
func (d *diagnosis) startFailures(pod *v1.Pod) history {
	// The kubelet creates the sandbox only after it has mounted all of the pod's volumes.
	sandbox := placement.Condition(pod, v1.PodReadyToStartContainers)
	if sandbox.Status == v1.ConditionTrue || placement.Ready(pod) {
		return nil
	}
	events := d.eventsOf[pod.UID].withReason(reasonFailedMount, reasonFailedMap, reasonFailedSandbox)
	since := later(d.Now.Add(-maxMountEventGap), sandbox.LastTransitionTime.Time)
	if e := events.latest(reasonFailedSandbox); e != nil {
		since = later(since, e.seen)
	}
	return filter(events, func(e *event) bool { return !e.seen.Before(since) })
}

// checkMount explains why the kubelet cannot give a Bound claim's volume to a pod.
func (c *claimCheck) checkMount(pod *v1.Pod) findings {
	failure := find(c.startFailures(pod), func(e *event) bool {
		return strings.Contains(e.Message, sprintf("for volume %q", c.Spec.VolumeName)) ||
			c.pv != nil && c.pv.Shared && strings.Contains(e.Message, sprintf("path %q", c.pv.Dir))
	})
	// checkNodeAffinity and checkNodeGone report a pod that is on the wrong node.
	if failure == nil || strings.Contains(failure.Message, "NodeAffinity check failed") {
		return nil
	}
	return c.explainFailedMount(pod, failure).quoting(failure)
}

// These match the errors of the kubelet's plugin for local volumes. A fence puts a file in a volume's place, and
// removes the link to a raw block volume's device.
var (
	pathMissing = regexp.MustCompile(`path ".*" does not exist`)
	withheld    = regexp.MustCompile(
		`only directory and block device are supported|: not a directory$|^MapVolume.EvalHostSymlinks failed`)
)

// explainFailedMount compares the kubelet's failure with what the volume's agent reports.
func (c *claimCheck) explainFailedMount(pod *v1.Pod, failure *event) findings {
	pv, node, isMissing := c.pv, pod.Spec.NodeName, pathMissing.MatchString(failure.Message)
	switch {
	case !c.mayBeOurs():
	case pv == nil && c.agentMissedVolume():
		return nil // checkBoundByEvents reports the agent's Warning
	case pv == nil:
		// After a reboot, the path of a sized volume is missing until its agent has started.
		if isMissing && c.Annotations[volume.AnnProvisioner] != volume.SizedProvisioner {
			return problem(idKubeletCannotSeeRoot,
				"The kubelet cannot find the volume's path, and no agent has reported the volume as missing. The kubelet probably cannot see the root.").
				cure("Ask an administrator to confirm this with doctor. "+kubeletMountCure, "the root")
		}
	case pv.Move.ID != "" && c.checkMove() == nil:
		return note("volume-moving",
			"The volume is being moved, and no pod can mount the volume until the move ends.").
			cure("Wait for the move to finish. If the pod is then still assigned to the old node, recreate the pod.")
	case pv.Move.ID != "", pv.disk.Root != "" && pv.hasFault():
		return nil // checkBound reports what the agent has found
	case !isMissing || !pv.watched || !pv.measured:
	case pv.Shared:
		return pv.checkSharedMount(node)
	case pv.agent.Node == node:
		return c.blameKubelet(failure)
	}
	return c.explainKubeletError(pod, failure.Message)
}

// explainKubeletError goes by the kubelet's message, when no agent's report explains or contradicts it.
func (c *claimCheck) explainKubeletError(pod *v1.Pod, message string) findings {
	if withheld.MatchString(message) && c.mayBeOurs() {
		return problem(idNotMounted, "The volume is not in place on its node, so its pods cannot start.").
			cure("The agent takes a volume away while `rollback`, `import` or `move` changes it, and attaches the device of a raw block volume only after it has started. " +
				"Wait for that command to end, and check that the node's agent is running. The kubelet then retries within two minutes.").
			noteIf(c.pv != nil && c.pv.watched)
	}
	// A first attempt often fails, as while a CSI volume is being attached.
	return problem(idNotMounted, "The kubelet cannot give the volume to a pod, so the pod cannot start.").
		cure("Fix the error that the kubelet reports. If a path is missing, mount its disk or restore it from a backup, and for a sized volume check that the node's agent is running. " +
			"If a loop device cannot be attached, check that `losetup -f` names a device that exists where the kubelet runs.").
		noteIf(c.isNew(pod))
}

// blameKubelet is for a path that the agent finds and the kubelet does not.
func (c *claimCheck) blameKubelet(failure *event) findings {
	pv, root := c.pv, c.pv.disk.Root
	found := problem(idKubeletCannotSeeRoot,
		"The agent finds the volumes in the root %s, but the kubelet cannot see them, so pods that use those volumes cannot start. The data is not affected.",
		root).
		cure(kubeletMountCure+" For sized volumes, that mount needs the propagation rshared.", root)
	// The path may really have been missing when the kubelet looked. A move recreates the PV, and after a reboot the
	// kubelet starts before the agent that mounts the sized volumes.
	agentPod := c.provisioner(pv.Provisioner).podOn(pv.agent.Node)
	agentStartedLater := agentPod != nil &&
		placement.Condition(agentPod, v1.PodReady).LastTransitionTime.After(failure.seen)
	if agentStartedLater || pv.Created.After(failure.seen) || c.agentMissedVolume() || pv.kubeletSeesRoot() {
		found = note("mount-retrying",
			"The kubelet did not find the volume's path at its last attempt, but the agent reports that the volume is there.").
			cure(
				"Wait two minutes for the kubelet to retry. If the pod still does not start, the kubelet may be unable to see the root. "+
					kubeletMountCure, root)
	}
	return found
}

func (c *claimCheck) agentMissedVolume() bool {
	return c.events.latest(kube.ReasonDirectoryMissing, kube.ReasonRootChanged, kube.ReasonCannotMount) != nil
}

// kubeletSeesRoot reports whether a pod on the agent's node is running with a volume of the same root and kind. A
// hostPath volume proves nothing, because the container runtime mounts it and the kubelet does not.
func (pv *pvCheck) kubeletSeesRoot() bool {
	runsThere := func(pod *v1.Pod) bool { return pod.Spec.NodeName == pv.agent.Node && placement.Ready(pod) }
	return slices.ContainsFunc(pv.bound, func(other *claimCheck) bool {
		isInRoot := other.pv.object.Spec.Local != nil && isAtOrBelow(other.pv.Dir, pv.disk.Root)
		isAlike := other.pv.IsSized() || !pv.IsSized()
		return isInRoot && isAlike && slices.ContainsFunc(other.pods, runsThere)
	})
}
