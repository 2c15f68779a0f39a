package doctor

import (
	"cmp"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const claimProtection = "kubernetes.io/pvc-protection"

// podsBlockingDeletion returns the pods that keep the claim Terminating: every scheduled pod that uses the claim,
// including finished pods.
func (c *claimCheck) podsBlockingDeletion() []*v1.Pod {
	return filter(c.PodsByClaim[c.key], isScheduled)
}

func (c *claimCheck) checkTerminating() (found findings) {
	const id = "claim-terminating"
	others := filter(c.Finalizers, func(name string) bool { return name != claimProtection })
	switch pods := c.podsBlockingDeletion(); {
	case pods != nil:
		found = each(pods, c.explainBlockingPod)
	case c.isRecent(c.DeletionTimestamp.Time):
		return inProgress
	case others != nil:
		found = problem(id, "The claim stays Terminating because it has the finalizer %s.", text.Some(others, ", ")).
			cure("Start the controller that owns the finalizer. If that controller was uninstalled, remove the finalizer with `kubectl edit pvc`.")
	case !c.Sees(cluster.Pods, c.Namespace):
		found = problem(id, "The claim stays Terminating, most likely because a pod uses it.").cure(
			"Run doctor again as a user who may list pods.")
	default:
		found = problem(id, "The claim stays Terminating, although no pod uses it.").cure(
			"Check that kube-controller-manager is running.")
	}
	return found.evidence("%s was deleted %s ago.", c, c.Age(c.DeletionTimestamp.Time))
}

func (c *claimCheck) explainBlockingPod(pod *v1.Pod) (found findings) {
	const id = "claim-held-by-pod"
	switch {
	case pod.DeletionTimestamp == nil:
		found = problem(id, "The claim stays Terminating as long as a pod uses it, even if that pod has finished.").
			cure("Delete the pod. Kubernetes then deletes the claim, and the claim's data is deleted too. To keep the data, first set the PV's persistentVolumeReclaimPolicy to Retain.").
			run(c.kubectlOn("delete", "pod", pod, "--wait=false"))
	case c.isWithin(timers.PodKillDelay, pod.DeletionTimestamp.Time):
		return inProgress
	default:
		found = problem(id,
			"The claim stays Terminating because a pod that uses it is still Terminating after its grace period.").
			cure("Find out why the pod's node does not respond. If you are sure that the pod has stopped, force its deletion. Kubernetes then deletes the claim, and the data is deleted too unless the PV's reclaim policy is Retain.").
			run(c.kubectlOn("delete", "pod", pod, "--force", "--wait=false"))
	}
	return found.evidence("%s is still used by pod %s on node %s.", c, pod.Name, pod.Spec.NodeName)
}

func (pv *pvCheck) checkReleased() findings {
	if pv.Phase != v1.VolumeReleased && pv.Phase != v1.VolumeFailed {
		return nil
	}
	since := cmp.Or(pv.object.Status.LastPhaseTransitionTime, &pv.object.CreationTimestamp).Time
	return pv.explainReleased(since).
		evidence("PV %s belonged to the claim %s, and has been %s for %s.",
			pv.Name, pv.Claim.Key(), pv.Phase, pv.Age(since))
}

func (pv *pvCheck) explainReleased(since time.Time) findings {
	const (
		id     = "volume-released"
		byHand = "delete the volume's data yourself, and then delete the PV."
	)
	p, failure := pv.provisioner(pv.Provisioner),
		pv.eventsOf[pv.UID].latest(kube.ReasonFailedDelete, kube.ReasonRootChanged)
	switch blocked := first(p.checkHelperPod(pv.Name, since, failure), p.faultsOn(pv.Location.Name)); {
	case pv.isRetained():
		return note("volume-retained",
			"The PV stays Released because its reclaim policy is Retain, which keeps the data on purpose.").
			cure("To use the data again, create a claim with the PV's name as its volumeName, and run doctor again. To delete the data, " +
				"set the PV's persistentVolumeReclaimPolicy to Delete. If no provisioner created the PV, " + byHand)
	case p.name == "" && pv.Phase == v1.VolumeReleased && pv.isRecent(since):
		return inProgress
	case p.name == "":
		return problem(id, "The PV was created manually, so no provisioner will delete it.").
			evidenceLines(pv.object.Status.Message).cure("If you do not need the data, " + byHand)
	case pv.watched && pv.disk.Hangs(): // the agent may be unable to warn about this PV
		return pv.checkDisk(pv.agent, pv.disk)
	case blocked != nil:
		return blocked
	case failure != nil:
		return p.failing(failure)
	case p.suspected != nil:
		return problem(id, "The PV stays Released because its provisioner %s is not running.", text.Quote(p.name)).
			citing(p.suspected).cure("%s", p.suspected[0].Cure).orElse(byHand).run(p.suspected[0].Commands...)
	case pv.isRecent(since):
		return inProgress
	case !p.ours && pv.object.Annotations["hostPathProvisionerIdentity"] != "":
		return problem(id,
			"The PV stays Released because minikube's built-in provisioner deletes only the PVs that it has created since its last start.").
			cure(
				"Replace the built-in provisioner with storage-provisioner, which deletes the older PVs and lists their data as orphans. Or " +
					byHand)
	}
	return problem(id, "The PV stays Released, and doctor sees no error from its provisioner %s.", text.Quote(p.name)).
		cure("Read the provisioner's log. Or " + byHand)
}

// checkLeftFinalizers reports the PVs that still have our finalizer after Helm or kubectl has deleted the addon.
func (d *diagnosis) checkLeftFinalizers() (found findings) {
	hasNoDaemonSet := d.Sees(cluster.DaemonSets, "") && len(d.DaemonSets) == 0
	// An agent that runs outside a pod shows only by its Lease.
	hasNoLeader := d.Sees(cluster.Leases, protocol.LockNamespace) && !d.Held(d.AddonLock())
	if !hasNoDaemonSet || !hasNoLeader || d.agentPods() != nil {
		return nil
	}
	left := problem("finalizers-left",
		"The addon has been removed, but PVs still have its finalizer %s. Such a PV stays Terminating when it is deleted.",
		volume.Finalizer).
		evidence("The addon has no DaemonSet, no pod and no leader, so nothing removes the finalizer.").
		cure("To finish uninstalling, run `%s`. That command removes the finalizers, and deletes no claim, PV or data. "+
			"Or install the addon again, and the agents take over the existing volumes.", d.ownCommand("uninstall"))
	for _, pv := range filter(d.Volumes, volume.HasFinalizer) {
		found.add(left.forPV(pv.Name, ""))
	}
	// The finding is about the whole cluster. The copy for a claim makes it appear when only that claim is checked.
	for _, c := range d.bound {
		if c.pv.HasFinalizer() {
			found.add(left.forPV(c.pv.Name, "").forClaim(c.key))
		}
	}
	return found
}
