package doctor

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// cloneSilence is longer than an agent goes without a report on a copy.
const cloneSilence = 6 * time.Minute

// checkClaim follows a claim along the way that Kubernetes takes it, and stops at the first obstacle.
func (e *exam) checkClaim(claim *v1.PersistentVolumeClaim) []Finding {
	name, set := volume.ClassOf(claim)
	switch class := e.classes[name]; {
	case claim.DeletionTimestamp != nil:
		return e.checkTerminating(claim)
	case claim.Status.Phase == v1.ClaimBound:
		return e.checkBound(claim)
	case claim.Status.Phase == v1.ClaimLost:
		return one(Finding{
			ID: "claim-lost", Cause: "The claim has lost its PV.",
			Evidence: say("%s was bound to PV %s, which is gone or is now another claim's.", clusterstate.Key(claim), text.Quote(claim.Spec.VolumeName)),
			Cure: "If `" + e.program("volumes", "-A") + "` lists its data as an orphan, delete the claim and restore it. " +
				"If the data is elsewhere, make a PV of that name that points at it. Otherwise delete the claim and make it again, empty.",
		})
	case e.tied[claim.UID] != nil && slices.Contains([]string{"", e.tied[claim.UID].Name}, claim.Spec.VolumeName):
		return e.checkTied(claim, e.tied[claim.UID])
	case claim.Spec.VolumeName != "":
		return e.checkNamedVolume(claim)
	case class != nil && volume.WaitsForPod(class) && claim.Annotations[volume.AnnSelectedNode] == "" && (!volume.Serves(class.Provisioner) || !volume.HasOrigin(claim)):
		return e.checkWaitForPod(claim, class)
	case e.young(claim.CreationTimestamp.Time) && e.fittingVolume(claim) != nil:
		return underWay()
	case set && name == "":
		return e.checkNoClassWanted(claim)
	case !e.Sees(clusterstate.Classes, ""):
		return e.checkByEventsAlone(claim)
	case !set:
		return e.checkNoClassNamed(claim)
	case class == nil:
		return e.checkMissingClass(claim, name)
	default:
		return e.checkProvisioning(claim, class)
	}
}

func underWay() []Finding {
	return note(Finding{ID: "under-way", Cause: "This has not waited long, and nothing is seen to be in its way.", Cure: "Look again in half a minute."})
}

// checkProvisioning is for a claim that its provisioner should be working on by now.
func (e *exam) checkProvisioning(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) []Finding {
	if class.Provisioner == noProvisioner {
		return e.checkHandMadeClass(claim, class.Name)
	}
	p, failures := e.provisioner(class.Provisioner), e.events.with(claim.UID, kube.ReasonProvisioningFailed)
	if found := e.checkHelper(p, volume.NameFor(claim), claim.CreationTimestamp.Time, last(failures)); found != nil {
		return found
	}
	if found := p.faultsOn(claim.Annotations[volume.AnnSelectedNode]); found != nil {
		return found
	}
	switch begun, latest := last(e.events.with(claim.UID, kube.ReasonProvisioning)), last(e.events.with(claim.UID, kube.ReasonCloning, kube.ReasonProvisioningFailed)); {
	case p.state != Down && latest != nil && latest.Reason == kube.ReasonCloning && e.Now.Sub(lastSeen(latest)) < cloneSilence:
		return note(Finding{
			ID: "cloning", Cause: "The claim is a clone, and its data is being copied.",
			Evidence: say("%s, %s ago: %s", clusterstate.Key(claim), e.Age(lastSeen(latest)), messageOf(latest)), Cure: "None is needed. It binds when the copy is whole.",
		})
	case len(failures) > 0 && (p.state != Down || !p.ours):
		return e.failing(p, clusterstate.Key(claim), failures)
	case p.doubt != nil && (p.doubt.ID != idNoProvisioner || begun == nil || volume.Serves(p.name)):
		if f := *p.doubt; f.ID == idNoProvisioner || f.ID == idInTreeRemoved {
			return one(e.moveToClass(f, claim, e.best))
		}
		return one(*p.doubt)
	case e.young(e.waitingSince(claim)), e.young(e.lastMade[p.name]) && e.Now.Sub(e.waitingSince(claim)) < queueGrace:
		return underWay()
	default:
		return one(e.silent(p, claim, begun))
	}
}

func (e *exam) failing(p *provisioner, subject string, failures []*v1.Event) []Finding {
	latest := last(failures)
	if p.ours {
		cause, cure := causeAndCure(messageOf(latest))
		return one(Finding{ID: "refused", Cause: "storage-provisioner says: " + cause, Cure: cure, Evidence: say("%s has had the warning %s %s.", subject, latest.Reason, e.history(failures))})
	}
	f := Finding{
		ID: "provisioner-failing", Cause: fmt.Sprintf("The provisioner %s keeps failing: %s", p.name, withoutNames(messageOf(latest), latest.InvolvedObject)),
		Evidence: say("%s has failed %s: %s", subject, e.history(failures), messageOf(latest)),
		Cure:     "Put right what the error names. The provisioner tries again by itself, though perhaps only after some minutes.",
	}
	if p.doubt != nil {
		f.Evidence = append(f.Evidence, p.doubt.Cause)
	}
	if len(p.pods) > 0 {
		f.Cure += " Its log has more: " + e.seeLog(p.pods[0], "--all-containers") + "."
	}
	return one(f)
}

func (e *exam) silent(p *provisioner, claim *v1.PersistentVolumeClaim, begun *v1.Event) Finding {
	f := Finding{
		ID: "provisioner-silent", Cause: fmt.Sprintf("The provisioner %s has made no volume, and no error from it can be seen.", p.name),
		Evidence: say("%s has been Pending for %s.", clusterstate.Key(claim), e.Age(claim.CreationTimestamp.Time)),
		Cure:     "Check that the provisioner is running, and read its log.",
	}
	if begun != nil {
		f.Evidence = append(f.Evidence, say("Work on %s began %s ago.", clusterstate.Key(claim), e.Age(firstSeen(begun)))...)
	} else if claim.Annotations[volume.AnnProvisioner] == "" {
		f.Evidence = append(f.Evidence, "Kubernetes has not handed the claim to it, so the controller manager may not be running.")
	}
	if len(p.pods) > 0 {
		f.Cure = "Read its log: " + e.seeLog(p.pods[0], "--all-containers") + "."
	}
	return f
}

// checkByEventsAlone is for a user who may not list the classes.
func (e *exam) checkByEventsAlone(claim *v1.PersistentVolumeClaim) []Finding {
	f := Finding{
		ID: "cause-unknown", Cause: "The claim is Pending, and without seeing the classes the cause cannot be told.",
		Evidence: say("%s has been Pending for %s.", clusterstate.Key(claim), e.Age(claim.CreationTimestamp.Time)),
		Cure:     "Run this again as someone who may list storageclasses.",
	}
	if event := last(e.events.byObject[claim.UID]); event != nil {
		f.Evidence = append(f.Evidence, say("Its last event says: %s", messageOf(event))...)
	}
	if found := e.checkStuckUsers(claim); found != nil {
		f.Evidence = append(f.Evidence, found[0].Evidence...)
	}
	return one(f)
}

func (e *exam) checkBound(claim *v1.PersistentVolumeClaim) (found []Finding) {
	if failure := last(e.events.with(claim.UID, kube.ReasonResizeFailed)); failure != nil && volume.NeedsExpansion(claim) {
		cause, cure := causeAndCure(messageOf(failure))
		found = one(Finding{
			ID: "resize-stuck", Cause: "The claim has not been expanded: " + cause, Cure: cure,
			Evidence: say("%s asks for %s and has %s.", clusterstate.Key(claim), claim.Spec.Resources.Requests.Storage(), claim.Status.Capacity.Storage()),
		})
	}
	pv := e.volumes[claim.Spec.VolumeName]
	if pv == nil {
		return found
	}
	return slices.Concat(found, e.checkNodeGone(claim, pv), e.checkData(claim, pv))
}
