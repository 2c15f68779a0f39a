package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const claimProtection = "kubernetes.io/pvc-protection"

// podsBlockingDeletion returns the pods that keep a claim Terminating: every scheduled pod that uses the claim,
// including finished pods.
func (d *diagnosis) podsBlockingDeletion(claim *v1.PersistentVolumeClaim) []*v1.Pod {
	return slices.DeleteFunc(slices.Clone(d.podsByClaim[cluster.Key(claim)]), func(pod *v1.Pod) bool { return pod.Spec.NodeName == "" })
}

func (d *diagnosis) checkTerminating(claim *v1.PersistentVolumeClaim) (found []Finding) {
	key, age := cluster.Key(claim), d.Age(claim.DeletionTimestamp.Time)
	for _, pod := range d.podsBlockingDeletion(claim) {
		evidence := evidencef("%s was deleted %s ago, and pod %s on node %s still uses the claim.", key, age, pod.Name, pod.Spec.NodeName)
		switch {
		case pod.DeletionTimestamp == nil:
			found = append(found, Finding{
				ID: "claim-held-by-pod", Cause: "The claim stays Terminating as long as a pod uses it, even if that pod has finished.", Evidence: evidence,
				Cure:     "Delete the pod. Kubernetes then deletes the claim, and the claim's data is deleted too. To keep the data, first set the PV's persistentVolumeReclaimPolicy to Retain.",
				Commands: []string{d.kubectl("-n", pod.Namespace, "delete", "pod", pod.Name, "--wait=false")},
			})
		case d.Now.Sub(pod.DeletionTimestamp.Time) > timers.PodKillDelay:
			found = append(found, Finding{
				ID: "claim-held-by-pod", Cause: "The claim stays Terminating because a pod that uses it is still Terminating after its grace period.", Evidence: evidence,
				Cure:     "Find out why the pod's node does not respond. If you are sure that the pod has stopped, force its deletion. Kubernetes then deletes the claim, and the data is deleted too unless the PV's reclaim policy is Retain.",
				Commands: []string{d.kubectl("-n", pod.Namespace, "delete", "pod", pod.Name, "--force", "--wait=false")},
			})
		default:
			found = append(found, inProgress()...)
		}
	}
	others := slices.DeleteFunc(slices.Clone(claim.Finalizers), func(name string) bool { return name == claimProtection })
	f := Finding{ID: "claim-terminating", Evidence: evidencef("%s was deleted %s ago.", key, age)}
	switch {
	case found != nil:
		return found
	case d.isRecent(claim.DeletionTimestamp.Time):
		return inProgress()
	case len(others) > 0:
		f.Cause = "The claim stays Terminating because it has the finalizer " + text.Some(others, ", ") + "."
		f.Cure = "Start the controller that owns the finalizer. If that controller was uninstalled, remove the finalizer with `kubectl edit pvc`."
	case !d.Sees(cluster.Pods, claim.Namespace):
		f.Cause, f.Cure = "The claim stays Terminating, most likely because a pod uses it.", "Run doctor again as a user who may list pods."
	default:
		f.Cause, f.Cure = "The claim stays Terminating, although no pod uses it.", "Check that kube-controller-manager is running."
	}
	return asList(f)
}

func (d *diagnosis) checkReleased(pv *v1.PersistentVolume) (found []Finding) {
	if found := d.checkUnclaimedNodeGone(pv); found != nil {
		return found
	}
	if pv.Status.Phase != v1.VolumeReleased && pv.Status.Phase != v1.VolumeFailed {
		return nil
	}
	ref := cmp.Or(pv.Spec.ClaimRef, &v1.ObjectReference{})
	since := cmp.Or(pv.Status.LastPhaseTransitionTime, &pv.CreationTimestamp).Time
	evidence := fmt.Sprintf("PV %s belonged to the claim %s/%s, and has been %s for %s.", pv.Name, ref.Namespace, ref.Name, pv.Status.Phase, d.Age(since))
	for _, f := range d.explainReleased(pv, since) {
		f.claim, f.Volumes, f.Evidence = ref.Namespace+"/"+ref.Name, []string{pv.Name}, append(slices.Clone(f.Evidence), evidence)
		found = append(found, f)
	}
	return found
}

func (d *diagnosis) explainReleased(pv *v1.PersistentVolume, since time.Time) []Finding {
	const byHand = "delete the volume's data yourself, and then delete the PV."
	name, isRecent := volume.Provisioner(pv), d.isRecent(since)
	switch {
	case pv.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimRetain:
		return asNote(Finding{
			ID: "volume-retained", Cause: "The PV stays Released because its reclaim policy is Retain, which keeps the data on purpose.",
			Cure: "To use the data again, create a claim with the PV's name as its volumeName, and run doctor again. To delete the data, " +
				"set the PV's persistentVolumeReclaimPolicy to Delete. If no provisioner created the PV, " + byHand,
		})
	case name == "" && pv.Status.Phase == v1.VolumeReleased && isRecent:
		return inProgress()
	case name == "":
		return asList(Finding{
			ID: "volume-released", Cause: "The PV was created manually, so no provisioner will delete it.",
			Evidence: slices.DeleteFunc([]string{pv.Status.Message}, func(message string) bool { return message == "" }), Cure: "If you do not need the data, " + byHand,
		})
	}
	if found := d.checkRootResponds(pv); found != nil {
		return found
	}
	p, failures := d.provisioner(name), d.events.withReason(pv.UID, kube.ReasonFailedDelete, kube.ReasonRootChanged)
	if found := d.checkHelperPod(p, pv.Name, since, last(failures)); found != nil {
		return found
	}
	if found := p.faultsOn(volume.LocationOf(pv).Name); found != nil {
		return found
	}
	switch {
	case len(failures) > 0:
		return asList(d.failingProvisioner(p, "PV "+pv.Name, failures))
	case p.suspectedCause != nil:
		return asList(Finding{
			ID: "volume-released", Cause: fmt.Sprintf("The PV stays Released because its provisioner %s is not running.", text.Quote(name)),
			Evidence: append([]string{p.suspectedCause.Cause}, p.suspectedCause.Evidence...), Cure: addAlternative(p.suspectedCause.Cure, byHand), Commands: p.suspectedCause.Commands,
		})
	case isRecent:
		return inProgress()
	case !p.ours && pv.Annotations["hostPathProvisionerIdentity"] != "":
		return asList(Finding{
			ID: "volume-released", Cause: "The PV stays Released because minikube's built-in provisioner deletes only the PVs that it has created since its last start.",
			Cure: "Replace the built-in provisioner with storage-provisioner, which deletes the older PVs and lists their data as orphans. Or " + byHand,
		})
	}
	return asList(Finding{
		ID: "volume-released", Cause: fmt.Sprintf("The PV stays Released, and doctor sees no error from its provisioner %s.", text.Quote(name)),
		Cure: "Read the provisioner's log. Or " + byHand,
	})
}
