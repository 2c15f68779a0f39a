package doctor

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/workload"
)

func (e *exam) liveUsers(claim *v1.PersistentVolumeClaim) []*v1.Pod {
	return slices.DeleteFunc(slices.Clone(e.users[clusterstate.Key(claim)]), func(pod *v1.Pod) bool { return workload.Finished(pod) || pod.DeletionTimestamp != nil })
}

// waitingSince starts a claim's wait with its first pod, if that came later.
func (e *exam) waitingSince(claim *v1.PersistentVolumeClaim) time.Time {
	if pods := e.liveUsers(claim); len(pods) > 0 && claim.Annotations[volume.AnnSelectedNode]+pods[0].Spec.NodeName != "" {
		first := slices.MinFunc(pods, func(a, b *v1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
		if first.CreationTimestamp.After(claim.CreationTimestamp.Time) {
			return first.CreationTimestamp.Time
		}
	}
	return claim.CreationTimestamp.Time
}

// checkWaitForPod is for a claim whose class waits for a pod, and that has not been sent to a node.
func (e *exam) checkWaitForPod(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) []Finding {
	pods := e.liveUsers(claim)
	if len(pods) == 0 {
		f := Finding{
			ID: "waiting-for-pod", Cause: "The claim waits for a pod to use it. That is normal: its class makes the volume where the pod will run.",
			Evidence: say("The class %s has volumeBindingMode WaitForFirstConsumer.", class.Name), Cure: "None is needed. Start a pod that uses the claim.",
		}
		if !e.Sees(clusterstate.Pods, claim.Namespace) {
			f.Evidence = append(f.Evidence, "The pods cannot be seen, so there may be one that is stuck.")
		}
		return note(f)
	}
	if placed := slices.IndexFunc(pods, func(pod *v1.Pod) bool { return pod.Spec.NodeName != "" }); placed >= 0 {
		return e.checkBypass(claim, class, pods[placed])
	}
	// A provisioner that fails hands the claim back to the scheduler, again and again.
	if workload.TroubleOf(pods[0]).Kind != workload.Unschedulable && len(e.events.with(claim.UID, kube.ReasonProvisioningFailed)) > 0 ||
		class.Provisioner == noProvisioner && e.fittingVolume(claim) == nil {
		return e.checkProvisioning(claim, class)
	}
	if found := e.checkStuckUsers(claim); found != nil {
		return found
	}
	return underWay()
}

func (e *exam) checkStuckUsers(claim *v1.PersistentVolumeClaim) (found []Finding) {
	for _, pod := range e.liveUsers(claim) {
		switch trouble := workload.TroubleOf(pod); {
		case trouble.Kind == workload.Unschedulable:
			f := Finding{
				ID: "pod-unschedulable", Cause: "The claim's class waits for a pod to be scheduled, and the pod cannot be.",
				Evidence: say("Pod %s: %s", clusterstate.Key(pod), trouble.Detail),
			}
			f.Cure, f.Commands = e.makeRoom(pod, e.Nodes)
			found = append(found, f)
		case len(pod.Spec.SchedulingGates) > 0:
			found = append(found, Finding{
				ID: "pod-not-scheduled", Cause: "The claim's class waits for a pod to be scheduled, and the pod is held at a scheduling gate.",
				Evidence: say("Pod %s has the gate %s.", clusterstate.Key(pod), pod.Spec.SchedulingGates[0].Name),
				Cure:     "See why the controller that set the gate has not lifted it, or remove it from spec.schedulingGates.",
			})
		case pod.Spec.NodeName == "" && !e.young(pod.CreationTimestamp.Time):
			found = append(found, Finding{
				ID: "pod-not-scheduled", Cause: "The claim's class waits for a pod to be scheduled, and no scheduler has placed the pod.",
				Evidence: say("Pod %s has waited %s for the scheduler %s.", clusterstate.Key(pod), e.Age(pod.CreationTimestamp.Time), text.Quote(pod.Spec.SchedulerName)),
				Cure:     "Start that scheduler, or make the pod again with another schedulerName.",
			})
		}
	}
	return found
}

func (e *exam) checkBypass(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass, pod *v1.Pod) []Finding {
	p, node := e.provisioner(class.Provisioner), pod.Spec.NodeName
	if p.addon {
		// Its leader stands in for the scheduler.
		if found := p.faultsOn(node); found != nil {
			return found
		}
		return e.checkProvisioning(claim, class)
	}
	f := Finding{
		ID: "pod-bypasses-scheduler", Cause: "The claim's class waits for the scheduler to choose a node, and the pod has a nodeName, so the scheduler never sees it.",
		Evidence: say("Pod %s has nodeName %s.", clusterstate.Key(pod), node),
		Cure:     "Make the pod again with a nodeSelector on " + v1.LabelHostname + " in place of nodeName.",
	}
	elsewhere := p.ours && !slices.ContainsFunc(p.servers, func(s Server) bool { return s.Node == node })
	if class.Provisioner != noProvisioner && !elsewhere && (e.nodes[node] != nil || !e.Sees(clusterstate.Nodes, "")) {
		f.Cure = "Name the node on the claim, as the scheduler would. In future, use a nodeSelector in place of nodeName."
		f.Commands = []string{e.kubectl("-n", claim.Namespace, "annotate", "pvc", claim.Name, volume.AnnSelectedNode+"="+node)}
	}
	return one(f)
}
