package doctor

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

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
	case status == clusterstate.ClassEmpty:
		return d.checkEmptyClassName(claim)
	case !d.Sees(clusterstate.Classes, ""):
		return d.checkWithoutClasses(claim)
	case status == clusterstate.ClassUnset:
		return d.checkUnsetClass(claim)
	case status == clusterstate.ClassMissing:
		return d.checkMissingClass(claim, name)
	default:
		return d.checkProvisioning(claim, class)
	}
}

func inProgress() []Finding {
	return asNote(Finding{ID: "under-way", Cause: "This has not waited long, and nothing is seen to be in its way.", Cure: "Look again in half a minute."})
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
	case p.state != Down && latest != nil && latest.Reason == kube.ReasonCloning && d.Now.Sub(clusterstate.LastSeen(latest)) < maxCloneEventGap:
		return asNote(Finding{
			ID: "cloning", Cause: "The claim is a clone, and its data is being copied.",
			Evidence: evidencef("%s, %s ago: %s", clusterstate.Key(claim), d.Age(clusterstate.LastSeen(latest)), messageOf(latest)), Cure: "None is needed. It binds when the copy is whole.",
		})
	case len(failures) > 0 && (p.state != Down || !p.ours):
		return d.failingProvisioner(p, clusterstate.Key(claim), failures)
	case p.suspectedCause != nil && (p.suspectedCause.ID != idNoProvisioner || started == nil || d.Setup.Serves(p.name)):
		if f := *p.suspectedCause; f.ID == idNoProvisioner || f.ID == idInTreeRemoved {
			return asList(d.moveToClass(f, claim, d.recommendClass(claim)))
		}
		return asList(*p.suspectedCause)
	case d.isRecent(d.waitingSince(claim)), d.isRecent(d.lastProvisioned[p.name]) && d.Now.Sub(d.waitingSince(claim)) < backlogGracePeriod:
		return inProgress()
	default:
		return asList(d.silentProvisioner(p, claim, started))
	}
}

// failingProvisioner reports the Warning events that a provisioner has recorded about subject, which is a claim or a
// PV.
func (d *diagnosis) failingProvisioner(p *provisioner, subject string, failures []*v1.Event) []Finding {
	latest := last(failures)
	if p.ours {
		problem := problemOf(latest)
		return asList(Finding{ID: "refused", Cause: "storage-provisioner says: " + problem.Cause, Cure: problem.Cure, Evidence: evidencef("%s has had the warning %s %s.", subject, latest.Reason, d.describeFrequency(failures))})
	}
	f := Finding{
		ID: "provisioner-failing", Cause: fmt.Sprintf("The provisioner %s keeps failing: %s", p.name, maskObjectNames(messageOf(latest), latest.InvolvedObject)),
		Evidence: evidencef("%s has failed %s: %s", subject, d.describeFrequency(failures), messageOf(latest)),
		Cure:     "Put right what the error names. The provisioner tries again by itself, though perhaps only after some minutes.",
	}
	if p.suspectedCause != nil {
		f.Evidence = append(f.Evidence, p.suspectedCause.Cause)
	}
	if len(p.pods) > 0 {
		f.Cure += " Its log has more: " + d.logsCommand(p.pods[0], "--all-containers") + "."
	}
	return asList(f)
}

// silentProvisioner reports a provisioner that has neither created a PV nor reported an error. started may be nil.
func (d *diagnosis) silentProvisioner(p *provisioner, claim *v1.PersistentVolumeClaim, started *v1.Event) Finding {
	f := Finding{
		ID: "provisioner-silent", Cause: fmt.Sprintf("The provisioner %s has made no volume, and no error from it can be seen.", p.name),
		Evidence: evidencef("%s has been Pending for %s.", clusterstate.Key(claim), d.Age(claim.CreationTimestamp.Time)),
		Cure:     "Check that the provisioner is running, and read its log.",
	}
	if started != nil {
		f.Evidence = append(f.Evidence, evidencef("Work on %s began %s ago.", clusterstate.Key(claim), d.Age(clusterstate.FirstSeen(started)))...)
	} else if claim.Annotations[volume.AnnProvisioner] == "" {
		f.Evidence = append(f.Evidence, "Kubernetes has not handed the claim to it, so the controller manager may not be running.")
	}
	if len(p.pods) > 0 {
		f.Cure = "Read its log: " + d.logsCommand(p.pods[0], "--all-containers") + "."
	}
	return f
}

// checkWithoutClasses explains a Pending claim from its events, for a user who may not list the classes.
func (d *diagnosis) checkWithoutClasses(claim *v1.PersistentVolumeClaim) []Finding {
	f := Finding{
		ID: "cause-unknown", Cause: "The claim is Pending, and without seeing the classes the cause cannot be told.",
		Evidence: evidencef("%s has been Pending for %s.", clusterstate.Key(claim), d.Age(claim.CreationTimestamp.Time)),
		Cure:     "Run this again as someone who may list storageclasses.",
	}
	if event := last(d.events.byObject[claim.UID]); event != nil {
		f.Evidence = append(f.Evidence, evidencef("Its last event says: %s", messageOf(event))...)
	}
	if found := d.checkUnscheduledPods(claim); found != nil {
		f.Evidence = append(f.Evidence, found[0].Evidence...)
	}
	return asList(f)
}

func (d *diagnosis) checkBound(claim *v1.PersistentVolumeClaim) (found []Finding) {
	if failure := last(d.events.withReason(claim.UID, kube.ReasonResizeFailed)); failure != nil && volume.NeedsExpansion(claim) {
		problem := problemOf(failure)
		found = asList(Finding{
			ID: "resize-stuck", Cause: "The claim has not been expanded: " + problem.Cause, Cure: problem.Cure,
			Evidence: evidencef("%s asks for %s and has %s.", clusterstate.Key(claim), claim.Spec.Resources.Requests.Storage(), claim.Status.Capacity.Storage()),
		})
	}
	pv := d.volumes[claim.Spec.VolumeName]
	if pv == nil {
		return found
	}
	return slices.Concat(found, d.checkMove(claim, pv), d.checkNodeGone(claim, pv), d.checkVolumeData(claim, pv))
}
