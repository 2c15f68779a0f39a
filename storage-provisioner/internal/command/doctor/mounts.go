package doctor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// This file explains why the kubelet cannot mount a volume that the agent has.

const (
	idKubeletCannotSeeRoot = "kubelet-cannot-see-root"

	// maxMountEventGap is longer than the interval between the FailedMount events of a pod that is still failing. The
	// kubelet retries every two minutes, and its recorder lets one repeated event through every five.
	maxMountEventGap = 10 * time.Minute
)

func kubeletMountCure(root string) string {
	return fmt.Sprintf("On Talos and RKE1 the kubelet runs in a container, and sees only the host paths that are mounted into that container. "+
		"Add %s to machine.kubelet.extraMounts on Talos, or to services.kubelet.extra_binds on RKE1. See docs/getting-started.md#talos-and-rke1 for the configuration.", root)
}

// checkMounts explains the FailedMount events of a pod that is still waiting for its volumes.
func (d *diagnosis) checkMounts(pod *v1.Pod) (found []Finding) {
	if pod.Status.Phase != v1.PodPending || pod.DeletionTimestamp != nil || hasMountedVolumes(pod) {
		return nil
	}
	for _, key := range placement.Claims(pod) {
		claim := d.claims[key]
		if claim == nil || claim.Status.Phase != v1.ClaimBound {
			continue
		}
		failure := last(slices.DeleteFunc(d.events.withReason(pod.UID, "FailedMount"), func(event *v1.Event) bool {
			return !strings.Contains(event.Message, fmt.Sprintf("for volume %q", claim.Spec.VolumeName)) || d.Now.Sub(cluster.LastSeen(event)) > maxMountEventGap
		}))
		if failure != nil {
			found = append(found, forClaim(key, d.explainFailedMount(pod, claim, failure))...)
		}
	}
	return found
}

// hasMountedVolumes goes by the steps that the kubelet takes only after it has mounted all of a pod's volumes.
func hasMountedVolumes(pod *v1.Pod) bool {
	return placement.Condition(pod, v1.PodReadyToStartContainers).Status == v1.ConditionTrue || placement.FailureOf(pod).Kind == placement.ImagePullFailed
}

// saysPathIsMissing matches the error of the kubelet's plugin for local volumes.
func saysPathIsMissing(event *v1.Event) bool {
	return strings.Contains(event.Message, ` : path "`) && strings.HasSuffix(event.Message, `" does not exist`)
}

func (d *diagnosis) explainFailedMount(pod *v1.Pod, claim *v1.PersistentVolumeClaim, failure *v1.Event) []Finding {
	pv, evidence := d.volumes[claim.Spec.VolumeName], d.quoteEvent("Pod "+cluster.Key(pod), failure)
	switch {
	case !d.Sees(cluster.Volumes, "") && saysPathIsMissing(failure):
		return d.checkMountByEvents(claim, evidence)
	case pv == nil || !d.Setup.ServesPV(pv) || d.Setup.IsSharedPV(pv):
		return nil
	case volume.MoveOf(pv).ID != "" && d.checkMove(claim, pv) == nil:
		return asNote(Finding{
			ID: "volume-moving", Cause: "The volume is being moved to another node, and no pod can mount the volume until the move ends.", Evidence: evidence,
			Cure: "Wait for the move to finish. If the pod is then still assigned to the old node, recreate the pod.",
		})
	case volume.MoveOf(pv).ID != "" || !saysPathIsMissing(failure):
		return nil
	}
	root := d.rootThatHas(pv, pod.Spec.NodeName)
	if root == "" {
		return nil // checkBound reports what the agent has found
	}
	evidence = append(evidence, fmt.Sprintf("The agent on node %s reports that %s exists.", pod.Spec.NodeName, volume.Dir(pv)))
	if d.wasMissingEarlier(claim, pv, failure) || d.kubeletHasMounted(pod.Spec.NodeName, root, pv) {
		return asNote(Finding{
			ID: "mount-retrying", Cause: "The kubelet did not find the volume's path at its last attempt, but the agent reports that the volume is there.", Evidence: evidence,
			Cure: "Wait two minutes for the kubelet to retry. If the pod still does not start, the kubelet may be unable to see the root. " + kubeletMountCure(root),
		})
	}
	return asList(Finding{
		ID: idKubeletCannotSeeRoot, Cause: fmt.Sprintf("The kubelet cannot see the volumes in the root %s, so pods that use those volumes cannot start. The data is not affected.", root),
		Evidence: evidence, Cure: kubeletMountCure(root) + " For sized volumes, that mount needs the propagation rshared.",
	})
}

// rootThatHas returns the root in which the running agent of a node has found a volume, or "". It also returns "" for
// a root that exists only inside the agent's pod, because no setting of the kubelet can help there.
func (d *diagnosis) rootThatHas(pv *v1.PersistentVolume, node string) string {
	agent := d.agents.On(node)
	used, measured := agent.Inventory.Volumes[pv.Name]
	disk, inRoot := agent.Inventory.DiskOf(volume.Dir(pv))
	if agent.Away || !measured || !used.Known() || used.Warning == volume.CodeDirectoryMissing || !inRoot || disk.Hangs() ||
		disk.Volatile == protocol.InContainer || d.inEmptyDir(&agent, disk.Root) {
		return ""
	}
	return disk.Root
}

// wasMissingEarlier reports whether the path may really have been missing when the kubelet looked. A move recreates
// the PV, and after a reboot the kubelet starts before the agent that mounts the sized volumes.
func (d *diagnosis) wasMissingEarlier(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume, failure *v1.Event) bool {
	failed := cluster.LastSeen(failure)
	agentStartedLater := slices.ContainsFunc(d.provisioner(volume.Provisioner(pv)).pods, func(pod *v1.Pod) bool {
		return pod.Spec.NodeName == volume.LocationOf(pv).Name && placement.Condition(pod, v1.PodReady).LastTransitionTime.After(failed)
	})
	return agentStartedLater || pv.CreationTimestamp.After(failed) || d.agentMissedVolume(claim)
}

func (d *diagnosis) agentMissedVolume(claim *v1.PersistentVolumeClaim) bool {
	return len(d.events.withReason(claim.UID, kube.ReasonDirectoryMissing, kube.ReasonRootChanged, kube.ReasonCannotMount)) > 0
}

// kubeletHasMounted reports whether a pod on a node is running with a volume of the same root and kind as like. A
// hostPath volume proves nothing, because the container runtime mounts it and the kubelet does not.
func (d *diagnosis) kubeletHasMounted(node, root string, like *v1.PersistentVolume) bool {
	isSized := func(pv *v1.PersistentVolume) bool { return volume.Provisioner(pv) == volume.SizedProvisioner }
	return slices.ContainsFunc(d.Volumes, func(pv *v1.PersistentVolume) bool {
		ref := pv.Spec.ClaimRef
		if ref == nil || pv.Status.Phase != v1.VolumeBound || pv.Spec.Local == nil || !strings.HasPrefix(pv.Spec.Local.Path, root+"/") || isSized(like) && !isSized(pv) {
			return false
		}
		return slices.ContainsFunc(d.podsByClaim[ref.Namespace+"/"+ref.Name], func(pod *v1.Pod) bool { return pod.Spec.NodeName == node && placement.Ready(pod) })
	})
}
