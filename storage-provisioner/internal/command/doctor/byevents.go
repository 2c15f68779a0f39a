package doctor

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// This file draws conclusions from events and pods alone, for a user who may read only a namespace.

const (
	idCauseUnknown = "cause-unknown"

	askAdministrator = "Ask an administrator to run doctor, or to bind the ClusterRole and the Role named " + protocol.ViewRole + " to you."
	useWorkingClass  = "Recreate the claim with the storageClassName of a class that works. An administrator can list the classes for you. The claim has no data yet, so nothing is lost."

	// The reasons of Kubernetes' own events.
	reasonFailedBinding  = "FailedBinding"
	reasonVolumeMismatch = "VolumeMismatch"
	reasonWaitForPod     = "WaitForFirstConsumer"
	reasonWaitForNode    = "WaitForPodScheduled"
)

// lastBindingEvent returns the latest event that Kubernetes' PV controller has recorded for a claim, or an empty event.
func (d *diagnosis) lastBindingEvent(claim *v1.PersistentVolumeClaim) *v1.Event {
	for _, event := range slices.Backward(d.events.byObject[claim.UID]) {
		if event.Source.Component == cluster.PVController {
			return event
		}
	}
	return &v1.Event{}
}

// checkPendingByEvents explains a Pending claim for a user who may not list the classes.
func (d *diagnosis) checkPendingByEvents(claim *v1.PersistentVolumeClaim, className string) []Finding {
	key, latest := cluster.Key(claim), d.lastBindingEvent(claim)
	// Kubernetes copies the provisioner's name from the class to the claim when it asks for a volume.
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: className}, Provisioner: claim.Annotations[volume.AnnProvisioner]}
	switch {
	case saysClassIsMissing(latest):
		f := missingClass(className, d.quoteEvent(key, latest))
		f.Cure = useWorkingClass + " Or have an administrator create the missing class."
		return asList(f)
	case className == "" && latest.Reason == reasonFailedBinding:
		f := noDefaultClass(d.quoteEvent(key, latest))
		f.Cure = "Set the claim's storageClassName, or have an administrator mark a class as the default."
		return asList(f)
	case latest.Reason == kube.ReasonProvisioningFailed && strings.Contains(latest.Message, staticProvisioner):
		return d.checkStaticClass(claim, className)
	case (latest.Reason == reasonWaitForPod || latest.Reason == reasonWaitForNode) && claim.Annotations[volume.AnnSelectedNode] == "":
		return d.checkWaitForPodByEvents(claim, class)
	case class.Provisioner != "":
		return d.checkProvisioning(claim, class)
	}
	if found := d.checkFailures(claim, class); found != nil {
		return found
	}
	if d.isRecent(d.waitingSince(claim)) {
		return inProgress()
	}
	f := Finding{
		ID: idCauseUnknown, Cause: "The claim is Pending. Its events do not say why, and doctor could not list the classes.",
		Evidence: evidencef("%s has been Pending for %s.", key, d.Age(claim.CreationTimestamp.Time)), Cure: askAdministrator,
	}
	if event := last(d.events.byObject[claim.UID]); event != nil {
		f.Evidence = append(f.Evidence, d.quoteEvent(key, event)...)
	}
	if found := d.checkUnscheduledPods(claim); found != nil {
		f.Evidence = append(f.Evidence, found[0].Evidence...)
	}
	return asList(f)
}

// checkFailures reports a claim's ProvisioningFailed events, when the name of its provisioner may be unknown.
func (d *diagnosis) checkFailures(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) []Finding {
	failures := d.events.withReason(claim.UID, kube.ReasonProvisioningFailed)
	if len(failures) == 0 {
		return nil
	}
	problem := problemOf(last(failures))
	f := d.failingProvisioner(&provisioner{name: cmp.Or(class.Provisioner, "of the class "+class.Name), ours: problem.Code != volume.CodeUnknown}, cluster.Key(claim), failures)
	if problem.Code == volume.CodeNoRoom {
		f.ID, f.Cause = idNoRoom, problem.Cause
	}
	return asList(f)
}

// checkWaitForPodByEvents is checkWaitForPod for a class of which only the binding mode is known.
func (d *diagnosis) checkWaitForPodByEvents(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) []Finding {
	pods := d.activePods(claim)
	if len(pods) == 0 {
		return d.waitingForPod(claim, class)
	}
	// When the scheduler only misses capacity, the agents' Warning has the real cause.
	if failure := placement.FailureOf(pods[0]); failure.Kind != placement.Unschedulable || strings.Contains(failure.Detail, lacksStorage) {
		if found := d.checkFailures(claim, class); found != nil {
			return found
		}
	}
	// The addon's leader may be about to select the node of a pod that has a nodeName.
	if pods[0].Spec.NodeName != "" && !d.isRecent(d.waitingSince(claim)) {
		return asList(schedulerBypassed(pods[0]))
	}
	if found := d.checkUnscheduledPods(claim); found != nil {
		return found
	}
	return inProgress()
}

// checkNamedVolumeByEvents explains a Pending claim that has a volumeName, for a user who may not list the PVs.
func (d *diagnosis) checkNamedVolumeByEvents(claim *v1.PersistentVolumeClaim, evidence []string) []Finding {
	switch event := last(d.events.withReason(claim.UID, reasonVolumeMismatch, reasonFailedBinding)); {
	case event != nil && event.Reason == reasonVolumeMismatch:
		return asList(Finding{
			ID: idNamedVolumeMismatch, Cause: causeNamedVolumeMismatch, Evidence: append(evidence, d.quoteEvent(cluster.Key(claim), event)...),
			Cure: "Recreate the claim with the PV's value for the field that the event names." + alsoInManifest,
		})
	case event != nil && event.Type == v1.EventTypeWarning:
		return asList(d.withoutNamedVolume(claim, Finding{
			ID: idNamedVolumeTaken, Cause: causeNamedVolumeTaken, Evidence: append(evidence, d.quoteEvent(cluster.Key(claim), event)...),
			Cure: "If the other claim was deleted and you need its data, have an administrator run doctor to reserve the PV for this claim.",
		}))
	case d.isRecent(claim.CreationTimestamp.Time):
		return inProgress()
	}
	return asList(Finding{
		ID: idCauseUnknown, Cause: "The claim is waiting for the PV that it names. That PV may not exist, but doctor could not list the PVs.",
		Evidence: evidence, Cure: askAdministrator,
	})
}

// boundWarnings has the finding for each of our Warnings about a Bound claim. checkBound and checkPastWarnings read the
// other Warnings for every user.
var boundWarnings = map[string]struct {
	id         string
	isNote     bool
	blocksPods bool
}{
	kube.ReasonDirectoryMissing: {id: "directory-missing", blocksPods: true},
	kube.ReasonRootChanged:      {id: "root-changed", blocksPods: true},
	kube.ReasonCannotMount:      {id: "not-mounted", blocksPods: true},
	kube.ReasonNodeGone:         {id: "node-gone", blocksPods: true},
	kube.ReasonRootUnresponsive: {id: "root-unresponsive", blocksPods: true},
	kube.ReasonVolumeConflict:   {id: "volume-conflict"},
	kube.ReasonRecordUnreadable: {id: "record-unreadable"},
	kube.ReasonReservationLost:  {id: "reservation-lost"},
	kube.ReasonDiskNearlyFull:   {id: "disk-nearly-full"},
	kube.ReasonVolumeNearlyFull: {id: "volume-nearly-full"},
	kube.ReasonLargerThanDisk:   {id: "overcommitted"},
	kube.ReasonOverRequest:      {id: "over-request", isNote: true},
	kube.ReasonSettingIgnored:   {id: "setting-ignored", isNote: true},
}

// idsByCode has the codes that share a reason with another finding.
var idsByCode = map[volume.Code]string{
	volume.CodeOutsideRoots: "outside-roots", volume.CodeNothingToReuse: "nothing-to-reuse", volume.CodeOvercommitted: "overcommitted",
}

// checkBoundByEvents reports our Warnings about a Bound claim, for a user who may not list the PVs.
func (d *diagnosis) checkBoundByEvents(claim *v1.PersistentVolumeClaim) (found []Finding) {
	for _, event := range slices.Backward(d.events.byObject[claim.UID]) {
		warning, problem := boundWarnings[event.Reason], problemOf(event)
		id := cmp.Or(idsByCode[problem.Code], warning.id)
		if warning.id == "" || problem.Code == volume.CodeUnknown || slices.ContainsFunc(found, func(f Finding) bool { return f.ID == id }) {
			continue
		}
		podStartedSince := slices.ContainsFunc(d.activePods(claim), func(pod *v1.Pod) bool {
			return placement.Ready(pod) && pod.Status.StartTime != nil && pod.Status.StartTime.After(cluster.LastSeen(event))
		})
		found = append(found, Finding{
			ID: id, Cause: problem.Cause, Cure: problem.Cure, isNote: warning.isNote || warning.blocksPods && podStartedSince,
			Evidence: evidencef("%s got the Warning %s %s ago. Doctor could not check whether the Warning still applies.", cluster.Key(claim), event.Reason, d.Age(cluster.LastSeen(event))),
		})
	}
	return found
}

// checkMountByEvents explains a path that the kubelet cannot find, for a user who may not list the PVs.
func (d *diagnosis) checkMountByEvents(claim *v1.PersistentVolumeClaim, evidence []string) []Finding {
	if d.agentMissedVolume(claim) {
		return nil // checkBoundByEvents reports the agent's Warning
	}
	// The annotation is absent if an agent created the PV before Kubernetes asked for it, and the PV's name then shows that it was provisioned.
	if name := claim.Annotations[volume.AnnProvisioner]; !d.Setup.Serves(name) && (name != "" || claim.Spec.VolumeName != volume.NameFor(claim)) {
		return nil
	}
	return asList(Finding{
		ID: idKubeletCannotSeeRoot, Cause: "The kubelet cannot find the volume's path, and no agent has reported the volume as missing. The kubelet probably cannot see the root.",
		Evidence: evidence, Cure: "Ask an administrator to confirm this with doctor. " + kubeletMountCure("the root"),
	})
}

// checkPlacementByStatus goes by the scheduler's message, for a user who may not list the PVs.
func checkPlacementByStatus(pod *v1.Pod) []Finding {
	failure := placement.FailureOf(pod)
	if failure.Kind != placement.Unschedulable || !volumeConflict.MatchString(failure.Detail) {
		return nil
	}
	f := volumeNodeUnusable(evidencef("Pod %s cannot be scheduled.", cluster.Key(pod)), failure)
	f.Cure = "Check that the pod's nodeSelector, affinity and tolerations allow the volume's node. The node may also be cordoned or full, or the pod's volumes may be on different nodes. " + askAdministrator
	return asList(f)
}
