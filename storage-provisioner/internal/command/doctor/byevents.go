package doctor

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// This file draws conclusions from events and pods alone, for a user who may read only a namespace.

// checkPendingByEvents learns about a Pending claim's class from what Kubernetes last said about the claim.
func (c *claimCheck) checkPendingByEvents() findings {
	switch e := cmp.Or(find(c.events, (*event).isFromKubernetes), &event{Event: &v1.Event{}}); {
	case e.saysClassIsMissing():
		return c.orUseClass(c.classMissing().quoting(e).cure("Have an administrator create the class."), nil)
	case e.Reason == reasonFailedBinding && c.class.Name == "":
		return noDefaultClass.quoting(e).cure(
			"Set the claim's storageClassName, or have an administrator mark a class as the default.")
	case e.Reason == kube.ReasonProvisioningFailed && strings.Contains(e.Message, staticProvisioner):
		return c.checkStaticClass()
	case (e.Reason == reasonWaitForPod || e.Reason == reasonWaitForNode) && c.selectedNode == "":
		return c.checkWaitForPod()
	case c.class.Provisioner != "", c.failure != nil:
		return c.checkProvisioning()
	case c.isRecent(c.waitingSince()):
		return inProgress
	}
	return c.causeUnknown().quoting(cmp.Or(c.events...)).citing(each(c.pods, c.checkUnscheduled))
}

func (c *claimCheck) checkNamedVolumeByEvents() findings {
	switch e := c.events.latest(reasonVolumeMismatch, reasonFailedBinding); {
	case e != nil && e.Reason == reasonVolumeMismatch:
		return namedVolumeMismatch.quoting(e).cure(
			"Recreate the claim with the PV's value for the field that the event names." + alsoInManifest)
	case e != nil && e.Type == v1.EventTypeWarning:
		return c.orWithoutVolumeName(namedVolumeTaken.quoting(e).
			cure("If the other claim was deleted and you need its data, have an administrator run doctor to reserve the PV for this claim."))
	case c.isNew(c):
		return inProgress
	}
	return c.causeUnknown()
}

// A severity says when a Warning about a Bound claim is a problem and not a note.
type severity int

const (
	always         severity = iota
	untilPodStarts          // the fault keeps pods from starting, so it is over once a pod has started
	never
)

// boundWarnings has the finding for each of our Warnings about a Bound claim. checkBound and checkPastWarning read the
// other Warnings for every user.
var boundWarnings = map[string]struct {
	id       string
	severity severity
}{
	kube.ReasonDirectoryMissing: {"directory-missing", untilPodStarts},
	kube.ReasonRootChanged:      {"root-changed", untilPodStarts},
	kube.ReasonCannotMount:      {idNotMounted, untilPodStarts},
	kube.ReasonNodeGone:         {"node-gone", untilPodStarts},
	kube.ReasonRootUnresponsive: {"root-unresponsive", untilPodStarts},
	kube.ReasonVolumeConflict:   {"volume-conflict", always},
	kube.ReasonRecordUnreadable: {"record-unreadable", always},
	kube.ReasonReservationLost:  {"reservation-lost", always},
	kube.ReasonDiskNearlyFull:   {idDiskNearlyFull, always},
	kube.ReasonVolumeNearlyFull: {"volume-nearly-full", always},
	kube.ReasonLargerThanDisk:   {"overcommitted", never},
	kube.ReasonOverRequest:      {"over-request", never},
	kube.ReasonSettingIgnored:   {"setting-ignored", never},
}

// idsByCode has the codes that share a reason with another finding.
var idsByCode = map[volume.Code]string{
	volume.CodeOutsideRoots: "outside-roots", volume.CodeNothingToReuse: "nothing-to-reuse",
	volume.CodeOvercommitted: "overcommitted",
}

// checkBoundByEvents reports the latest of each kind of our Warnings, and what the scheduler says about the volume.
func (c *claimCheck) checkBoundByEvents() (found findings) {
	seen := map[string]bool{}
	for _, e := range c.events {
		warning, known := boundWarnings[e.Reason]
		id := cmp.Or(idsByCode[e.Code], warning.id)
		if !known || e.Code == volume.CodeUnknown || seen[id] {
			continue
		}
		seen[id] = true
		podStartedSince := slices.ContainsFunc(c.pods, func(pod *v1.Pod) bool {
			return placement.Ready(pod) && pod.Status.StartTime != nil && pod.Status.StartTime.After(e.seen)
		})
		found.add(reportedBy(id, e).evidence("Doctor could not check whether the Warning still applies.").
			noteIf(warning.severity == never || warning.severity == untilPodStarts && podStartedSince))
	}
	return slices.Concat(found, each(filter(c.pods, hasVolumeConflict), volumeNodeUnusable).cure(
		"Check that the pod's nodeSelector, affinity and tolerations allow the volume's node. The node may also be cordoned or full, or the pod's volumes may be on different nodes. "+
			askAdministrator))
}

// mayBeOurs reports whether a Bound claim's volume is ours. It goes by the claim if the PV is unseen.
func (c *claimCheck) mayBeOurs() bool {
	if c.pv != nil {
		return c.pv.Served()
	}
	// The annotation is absent if an agent created the PV before Kubernetes asked for it. The PV's name then shows that
	// it was provisioned.
	name := c.Annotations[volume.AnnProvisioner]
	return c.Setup.Serves(name) || name == "" && c.Spec.VolumeName == volume.NameForUID(c.UID)
}
