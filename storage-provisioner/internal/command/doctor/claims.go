package doctor

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const idUnderWay = "under-way"

// maxCloneEventGap is longer than the interval between an agent's Cloning events.
const maxCloneEventGap = 6 * time.Minute

// checkClaim goes through the steps by which Kubernetes binds a claim, and reports the first step that fails.
func (d *diagnosis) checkClaim(claim *v1.PersistentVolumeClaim) []Finding {
	name, status := d.ClassOf(claim)
	switch class := d.Class(name); {
	case claim.DeletionTimestamp != nil:
		return d.checkTerminating(claim)
	case claim.Status.Phase == v1.ClaimBound:
		return d.checkBound(claim)
	case claim.Status.Phase == v1.ClaimLost:
		return d.checkLost(claim)
	case d.pvByClaimUID[claim.UID] != nil && slices.Contains([]string{"", d.pvByClaimUID[claim.UID].Name}, claim.Spec.VolumeName):
		return d.checkAwaitingBinding(claim, d.pvByClaimUID[claim.UID])
	case claim.Spec.VolumeName != "":
		return d.checkNamedVolume(claim)
	case class != nil && volume.WaitsForPod(class) && claim.Annotations[volume.AnnSelectedNode] == "" && (!d.Setup.Serves(class.Provisioner) || !volume.HasOrigin(claim)):
		return d.checkWaitForPod(claim, class)
	case d.isRecent(claim.CreationTimestamp.Time) && d.matchingPV(claim) != nil:
		return inProgress()
	case status == cluster.ClassEmpty:
		return d.checkEmptyClassName(claim)
	case !d.Sees(cluster.Classes, ""):
		return d.checkPendingByEvents(claim, name)
	case status == cluster.ClassUnset:
		return d.checkUnsetClass(claim)
	case status == cluster.ClassMissing:
		return d.checkMissingClass(claim, name)
	default:
		return d.checkProvisioning(claim, class)
	}
}

func inProgress() []Finding {
	return asNote(Finding{ID: idUnderWay, Cause: "Kubernetes or the provisioner has only just started on this, and doctor sees nothing that blocks it.", Cure: "Run doctor again in half a minute."})
}

// checkProvisioning checks a Pending claim that the provisioner should be working on by now.
func (d *diagnosis) checkProvisioning(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) []Finding {
	if class.Provisioner == staticProvisioner {
		return d.checkStaticClass(claim, class.Name)
	}
	if source := volume.PopulatorSource(claim); source != nil {
		return d.checkWaitForPopulator(claim, source)
	}
	p, failures := d.provisioner(class.Provisioner), d.events.withReason(claim.UID, kube.ReasonProvisioningFailed, kube.ReasonRootUnresponsive)
	if found := d.checkHelperPod(p, volume.NameFor(claim), claim.CreationTimestamp.Time, last(failures)); found != nil {
		return found
	}
	if found := p.faultsOn(claim.Annotations[volume.AnnSelectedNode]); found != nil {
		return found
	}
	if found := d.checkRoom(claim, class); found != nil {
		return found
	}
	switch started, latest := last(d.events.withReason(claim.UID, kube.ReasonProvisioning)), last(d.events.withReason(claim.UID, kube.ReasonCloning, kube.ReasonProvisioningFailed)); {
	case p.state != Down && latest != nil && latest.Reason == kube.ReasonCloning && d.Now.Sub(cluster.LastSeen(latest)) < maxCloneEventGap:
		return asNote(Finding{
			ID: "cloning", Cause: "The claim is a clone, and its data is being copied.",
			Evidence: evidencef("%s, %s ago: %s", cluster.Key(claim), d.Age(cluster.LastSeen(latest)), messageOf(latest)), Cure: "No action is needed. The claim is bound when the copy is complete.",
		})
	case len(failures) > 0 && (p.state != Down || !p.ours):
		f := d.failingProvisioner(p, cluster.Key(claim), failures)
		if last(failures).Source.Component == cluster.PVController { // Kubernetes has no built-in provisioner of that name
			f = d.withNearestProvisioner(f, class)
		}
		return asList(f)
	case p.suspectedCause != nil && (p.suspectedCause.ID != idNoProvisioner || started == nil || d.Setup.Serves(p.name)):
		if f := *p.suspectedCause; f.ID == idNoProvisioner || f.ID == idInTreeRemoved {
			return asList(d.moveToClass(d.withNearestProvisioner(f, class), claim, d.recommendClass(claim)))
		}
		return asList(*p.suspectedCause)
	case d.isRecent(d.waitingSince(claim)), d.isRecent(d.lastProvisioned[p.name]) && d.Now.Sub(d.waitingSince(claim)) < backlogGracePeriod:
		return inProgress()
	default:
		return asList(d.withNearestProvisioner(d.silentProvisioner(p, claim, started), class))
	}
}

// failingProvisioner reports the Warning events that a provisioner has recorded about subject, which is a claim or a
// PV.
func (d *diagnosis) failingProvisioner(p *provisioner, subject string, failures []*v1.Event) Finding {
	latest := last(failures)
	// A user who cannot read the agents' ConfigMaps does not know which names we have taken over, but only our events have a code.
	if problem := problemOf(latest); p.ours || problem.Code != volume.CodeUnknown && !d.Sees(cluster.Reports, "") {
		return Finding{ID: "refused", Cause: "storage-provisioner reports: " + problem.Cause, Cure: problem.Cure, Evidence: evidencef("%s got the Warning %s %s.", subject, latest.Reason, d.describeFrequency(failures))}
	}
	f := Finding{
		ID: "provisioner-failing", Cause: fmt.Sprintf("The provisioner %s keeps failing: %s", p.name, maskObjectNames(messageOf(latest), latest.InvolvedObject)),
		Evidence: evidencef("The provisioner has failed on %s %s: %s", subject, d.describeFrequency(failures), messageOf(latest)),
		Cure:     "Fix the cause of that error. The provisioner retries automatically, but may wait several minutes first.",
	}
	if p.suspectedCause != nil {
		f.Evidence = append(f.Evidence, p.suspectedCause.Cause)
	}
	if len(p.pods) > 0 {
		f.Cure += " For details, read the provisioner's log with " + d.logsCommand(p.pods[0], "--all-containers") + "."
	}
	return f
}

// silentProvisioner reports a provisioner that has neither created a PV nor reported an error. started may be nil.
func (d *diagnosis) silentProvisioner(p *provisioner, claim *v1.PersistentVolumeClaim, started *v1.Event) Finding {
	f := Finding{
		ID: "provisioner-silent", Cause: fmt.Sprintf("The provisioner %s has not created a volume, and doctor sees no error from the provisioner.", p.name),
		Evidence: evidencef("%s has been Pending for %s.", cluster.Key(claim), d.Age(claim.CreationTimestamp.Time)),
		Cure:     "Check that the provisioner is running, and read its log.",
	}
	if started != nil {
		f.Evidence = append(f.Evidence, evidencef("The provisioner started work on %s %s ago.", cluster.Key(claim), d.Age(cluster.FirstSeen(started)))...)
	} else if claim.Annotations[volume.AnnProvisioner] == "" {
		f.Evidence = append(f.Evidence, "Kubernetes has not assigned the claim to the provisioner, so kube-controller-manager may not be running.")
	}
	if len(p.pods) > 0 {
		f.Cure = "Read the provisioner's log with " + d.logsCommand(p.pods[0], "--all-containers") + "."
	}
	return f
}

func (d *diagnosis) checkBound(claim *v1.PersistentVolumeClaim) (found []Finding) {
	if failure := last(d.events.withReason(claim.UID, kube.ReasonResizeFailed)); failure != nil && volume.NeedsExpansion(claim) {
		problem := problemOf(failure)
		found = asList(Finding{
			ID: "resize-stuck", Cause: "The claim has not been expanded: " + problem.Cause, Cure: problem.Cure,
			Evidence: evidencef("%s requests %s, and its capacity is %s.", cluster.Key(claim), claim.Spec.Resources.Requests.Storage(), claim.Status.Capacity.Storage()),
		})
	}
	pv := d.volumes[claim.Spec.VolumeName]
	if !d.Sees(cluster.Volumes, "") {
		return append(found, d.checkBoundByEvents(claim)...)
	} else if pv == nil {
		return found
	}
	return slices.Concat(found,
		d.checkMove(claim, pv), d.checkNodeGone(claim, pv), d.checkOldCopy(claim, pv), d.checkVolumeData(claim, pv))
}
