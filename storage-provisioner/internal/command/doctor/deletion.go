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

// podsBlockingDeletion returns the pods that keep the claim Terminating: every scheduled pod that uses the claim,
// including finished pods.
func (c *claimCheck) podsBlockingDeletion() []*v1.Pod {
	return filter(c.PodsByClaim[c.key], isScheduled)
}

func (c *claimCheck) checkTerminating() findings {
	if pods := c.podsBlockingDeletion(); pods != nil {
		return each(pods, c.explainBlockingPod)
	} else if c.isRecent(c.DeletionTimestamp.Time) {
		return inProgress
	}
	return problem("claim-terminating", "The claim stays Terminating, although doctor sees no pod that uses it.").
		evidence("%s has the finalizers %s.", c, text.Some(c.Finalizers, ", ")).
		cure("kube-controller-manager removes kubernetes.io/pvc-protection once no pod uses the claim, so check that it is running, and that there is no such pod. " +
			"For any other finalizer, start the controller that owns it, or if that was uninstalled, remove the finalizer with `kubectl edit pvc`.")
}

func (c *claimCheck) explainBlockingPod(pod *v1.Pod) findings {
	found := problem("claim-held-by-pod",
		"The claim stays Terminating as long as a pod uses it, even if that pod has finished.").
		evidence("%s is still used by pod %s on node %s.", c, pod.Name, pod.Spec.NodeName).
		cure("Delete the pod. If it stays Terminating, its node may not respond, so force its deletion only if you are sure that it has stopped. " +
			"Kubernetes then deletes the claim, and the claim's data is deleted too. To keep the data, first set the PV's persistentVolumeReclaimPolicy to Retain.")
	remove := c.kubectlOn("delete", "pod", pod, "--wait=false")
	if pod.DeletionTimestamp == nil {
		return found.run(remove)
	} else if c.isWithin(timers.PodKillDelay, pod.DeletionTimestamp.Time) {
		return inProgress
	}
	return found.run(remove + " --force")
}

func (pv *pvCheck) checkReleased() findings {
	if pv.Phase != v1.VolumeReleased && pv.Phase != v1.VolumeFailed {
		return nil
	}
	since := cmp.Or(pv.object.Status.LastPhaseTransitionTime, &pv.object.CreationTimestamp).Time
	return pv.explainReleased(since).
		evidence("PV %s belonged to the claim %s, and was released %s ago.", pv.Name, pv.Claim.Key(), pv.Age(since))
}

func (pv *pvCheck) explainReleased(since time.Time) findings {
	const byHand = "delete the PV, and delete its data yourself unless another PV has the same path."
	p, failure := pv.provisioner(pv.Provisioner),
		pv.eventsOf[pv.UID].latest(kube.ReasonFailedDelete, kube.ReasonRootChanged)
	switch blocked := first(p.checkHelperPod(pv.Name, since, failure), p.faultsOn(pv.Location.Name)); {
	case pv.isRetained():
		return note("volume-retained",
			"The PV stays Released because its reclaim policy is Retain, which keeps the data on purpose.").
			cure("To use the data again, create a claim with the PV's name as its volumeName, and run doctor again. To delete the data, " +
				"set the PV's persistentVolumeReclaimPolicy to Delete. If no provisioner created the PV, " + byHand)
	case pv.watched && pv.disk.Hangs(): // the agent may be unable to warn about this PV
		return pv.checkDisk(pv.agent, pv.disk)
	case blocked != nil:
		return blocked
	case failure != nil && p.name != "":
		return p.failing(failure)
	case pv.isRecent(since) && p.suspected == nil && (p.name != "" || pv.Phase == v1.VolumeReleased):
		return inProgress
	}
	return problem("volume-released", "The PV stays Released, because no provisioner has deleted it.").
		citing(p.suspected).evidenceLines(pv.object.Status.Message).
		cure("Check that the PV's provisioner is running, and read its log. Nothing deletes a manually created PV, and minikube's built-in provisioner deletes only those that it has created since its last start. " +
			"In its place, storage-provisioner deletes the older ones and lists their data as orphans. Otherwise, if you do not need the data, " +
			byHand)
}

// checkLeftFinalizers reports the PVs that still have our finalizer after Helm or kubectl has deleted the addon.
func (d *diagnosis) checkLeftFinalizers() (found findings) {
	hasNoDaemonSet := d.Sees(cluster.DaemonSets, "") && len(d.DaemonSets) == 0
	// An agent that runs outside a pod shows only by its Lease.
	hasNoLeader := d.Sees(cluster.Leases, protocol.LockNamespace) && !d.Held(d.AddonLock)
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
