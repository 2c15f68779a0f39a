package doctor

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func (d *diagnosis) activePods(claim *v1.PersistentVolumeClaim) []*v1.Pod {
	return slices.DeleteFunc(slices.Clone(d.podsByClaim[cluster.Key(claim)]), func(pod *v1.Pod) bool { return placement.Finished(pod) || pod.DeletionTimestamp != nil })
}

// waitingSince returns when a claim began to wait for its provisioner: when the claim was created or, if a pod chose
// its node, when its first pod was created, whichever is later.
func (d *diagnosis) waitingSince(claim *v1.PersistentVolumeClaim) time.Time {
	if pods := d.activePods(claim); len(pods) > 0 && claim.Annotations[volume.AnnSelectedNode]+pods[0].Spec.NodeName != "" {
		first := slices.MinFunc(pods, func(a, b *v1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
		if first.CreationTimestamp.After(claim.CreationTimestamp.Time) {
			return first.CreationTimestamp.Time
		}
	}
	return claim.CreationTimestamp.Time
}

// checkWaitForPod checks a claim that has a WaitForFirstConsumer class and no selected node.
func (d *diagnosis) checkWaitForPod(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) []Finding {
	if found := d.checkRoom(claim, class); found != nil {
		return found
	}
	pods := d.activePods(claim)
	if len(pods) == 0 {
		return d.waitingForPod(claim, class)
	}
	if placed := slices.IndexFunc(pods, func(pod *v1.Pod) bool { return pod.Spec.NodeName != "" }); placed >= 0 {
		return d.checkSchedulerBypassed(claim, class, pods[placed])
	}
	// After each failure a provisioner removes the selected node, so that the scheduler chooses again.
	if placement.FailureOf(pods[0]).Kind != placement.Unschedulable && len(d.events.withReason(claim.UID, kube.ReasonProvisioningFailed)) > 0 ||
		class.Provisioner == staticProvisioner && d.matchingPV(claim) == nil || d.lacksUnseenOffers(pods[0], class) {
		return d.checkProvisioning(claim, class)
	}
	if found := d.checkUnscheduledPods(claim); found != nil {
		return found
	}
	return inProgress()
}

func (d *diagnosis) waitingForPod(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) []Finding {
	f := Finding{
		ID: "waiting-for-pod", Cause: "The claim is waiting for a pod to use it. That is normal, because its class creates the volume on the node where the pod will run.",
		Evidence: evidencef("The class %s has volumeBindingMode WaitForFirstConsumer.", class.Name), Cure: "Nothing is wrong. Create a pod that uses the claim.",
	}
	if !d.Sees(cluster.Pods, claim.Namespace) {
		f.Evidence = append(f.Evidence, "Doctor could not list the pods, so a pod may exist and be stuck.")
	}
	if failure := last(d.events.withReason(claim.UID, kube.ReasonProvisioningFailed)); failure != nil {
		f.Evidence = append(f.Evidence, evidencef("%s was assigned to a node earlier, and got the Warning: %s", cluster.Key(claim), messageOf(failure))...)
	}
	return asNote(f)
}

// reasonNoPopulator is the Warning of Kubernetes' volume-data-source-validator for a kind that no populator has registered.
const reasonNoPopulator = "UnrecognizedDataSourceKind"

// checkWaitForPopulator checks a claim that its provisioner rightly leaves alone.
func (d *diagnosis) checkWaitForPopulator(claim *v1.PersistentVolumeClaim, source *v1.TypedObjectReference) []Finding {
	kind := text.Quote(source.Kind + "." + ptr.Deref(source.APIGroup, ""))
	f := Finding{
		ID: "waiting-for-populator", Cause: "The claim is waiting for the volume populator of the kind " + kind + ". The populator fills a temporary claim, and then binds that claim's PV to this claim.",
		Evidence: evidencef("%s has the data source %s, and has been Pending for %s.", cluster.Key(claim), text.Quote(source.Name), d.Age(claim.CreationTimestamp.Time)),
		Cure:     "No action is needed while the populator works. If the claim stays Pending, check that the populator is installed and that the data source exists.", isNote: true,
	}
	if event := last(d.events.withReason(claim.UID, reasonNoPopulator)); event != nil {
		f.Evidence = append(f.Evidence, evidencef("%s got the Warning: %s", cluster.Key(claim), messageOf(event))...)
		f.Cure, f.isNote = "Install a populator for that kind, or recreate the claim without spec.dataSourceRef.", false
	}
	return asList(f)
}

func (d *diagnosis) checkUnscheduledPods(claim *v1.PersistentVolumeClaim) (found []Finding) {
	for _, pod := range d.activePods(claim) {
		switch podFailure := placement.FailureOf(pod); {
		case podFailure.Kind == placement.Unschedulable:
			f := Finding{
				ID: "pod-unschedulable", Cause: "The claim gets its volume only after its pod is scheduled, and no node can run the pod.",
				Evidence: evidencef("Pod %s: %s", cluster.Key(pod), podFailure.Detail),
			}
			f.Cure, f.Commands = d.schedulingCure(pod, d.Nodes)
			found = append(found, f)
		case len(pod.Spec.SchedulingGates) > 0:
			found = append(found, Finding{
				ID: "pod-not-scheduled", Cause: "The claim gets its volume only after its pod is scheduled, and a scheduling gate blocks the pod.",
				Evidence: evidencef("Pod %s has the gate %s.", cluster.Key(pod), pod.Spec.SchedulingGates[0].Name),
				Cure:     "Find out why the controller that added the gate has not removed it, or remove the gate from spec.schedulingGates yourself.",
			})
		case pod.Spec.NodeName == "" && !d.isRecent(pod.CreationTimestamp.Time):
			found = append(found, Finding{
				ID: "pod-not-scheduled", Cause: "The claim gets its volume only after its pod is scheduled, and no scheduler has handled the pod.",
				Evidence: evidencef("Pod %s has waited %s for the scheduler %s.", cluster.Key(pod), d.Age(pod.CreationTimestamp.Time), text.Quote(pod.Spec.SchedulerName)),
				Cure:     "Start that scheduler, or recreate the pod with another schedulerName.",
			})
		}
	}
	return found
}

func (d *diagnosis) checkSchedulerBypassed(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass, pod *v1.Pod) []Finding {
	p, node := d.provisioner(class.Provisioner), pod.Spec.NodeName
	if p.addon && volume.PopulatorSource(claim) == nil {
		// The addon's leader selects the node in place of the scheduler.
		if found := p.faultsOn(node); found != nil {
			return found
		}
		return d.checkProvisioning(claim, class)
	}
	f := schedulerBypassed(pod)
	noAgentOnNode := p.ours && !slices.ContainsFunc(p.servers, func(s Server) bool { return s.Node == node })
	if class.Provisioner != staticProvisioner && !noAgentOnNode && (d.nodes[node] != nil || !d.Sees(cluster.Nodes, "")) {
		f.Cure = "Annotate the claim with the node's name, as the scheduler would. For new pods, use a nodeSelector instead of nodeName."
		f.Commands = []string{d.kubectl("-n", claim.Namespace, "annotate", "pvc", claim.Name, volume.AnnSelectedNode+"="+node)}
	}
	return asList(f)
}

func schedulerBypassed(pod *v1.Pod) Finding {
	return Finding{
		ID: "pod-bypasses-scheduler", Cause: "The claim gets its volume only after the scheduler chooses a node. The pod has a nodeName, so the scheduler never handles the pod.",
		Evidence: evidencef("Pod %s has nodeName %s.", cluster.Key(pod), pod.Spec.NodeName),
		Cure:     "Recreate the pod with a nodeSelector on " + v1.LabelHostname + " instead of nodeName.",
	}
}
