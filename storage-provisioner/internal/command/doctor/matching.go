package doctor

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// This file explains claims that need an existing PV: a statically provisioned PV, the PV that they name, or the PV
// that they have lost.

const maxMismatchedPVs = 3

var (
	namedVolumeMismatch = problem("named-volume-mismatch", "The claim does not match the PV that it names.")
	namedVolumeTaken    = problem("named-volume-taken", "The claim names a PV that belongs to another claim.")
)

// candidatePVs returns the unbound PVs in the claim's class, and the PVs that are reserved for the claim's name.
func (c *claimCheck) candidatePVs() (pvs []*v1.PersistentVolume) {
	for _, key := range volume.BindingKeys(c.PersistentVolumeClaim) {
		pvs = append(pvs, c.bindablePVs[key]...)
	}
	return pvs
}

func (c *claimCheck) hasMatchingPV() bool {
	return slices.ContainsFunc(c.candidatePVs(), func(pv *v1.PersistentVolume) bool {
		return volume.MayFit(pv, c.PersistentVolumeClaim) && c.selects(pv)
	})
}

func (c *claimCheck) selects(pv *v1.PersistentVolume) bool {
	if c.Spec.Selector == nil || pv.Spec.ClaimRef != nil {
		return true
	}
	selector, err := metav1.LabelSelectorAsSelector(c.Spec.Selector)
	return err == nil && selector.Matches(labels.Set(pv.Labels))
}

// withSelector adds the selector of a Pending claim to the claim's problems, if the selector matches no available PV.
func (c *claimCheck) withSelector(found findings) findings {
	if !volume.SelectsPVs(c.PersistentVolumeClaim) || !volume.Waiting(c.PersistentVolumeClaim) ||
		slices.ContainsFunc(c.candidatePVs(), c.selects) {
		return found
	}
	result := "which matches no available PV of the claim's class"
	if !c.seesPVs {
		result = "so the claim needs a PV with matching labels"
	}
	return found.evidence("%s has the selector %s, %s.", c, text.Quote(metav1.FormatLabelSelector(c.Spec.Selector)),
		result)
}

// mismatches describes each field in which a PV does not satisfy the claim. It also returns the values that the claim's
// spec would need in order to match.
func (c *claimCheck) mismatches(pv *v1.PersistentVolume) (described []string, matching kube.Fields) {
	matching = kube.Fields{}
	differ := func(field string, wanted, offered, value any) {
		described = append(described,
			fmt.Sprintf("the claim has %s %v but the PV has %v", path.Base(field), wanted, offered))
		matching[field] = value
	}
	wants, has := c.Spec, pv.Spec
	if wanted, offered := wants.Resources.Requests.Storage(), has.Capacity.Storage(); wanted.Cmp(*offered) > 0 {
		differ("resources/requests/storage", wanted, offered, offered)
	}
	if class := storagehelpers.GetPersistentVolumeClass(pv); class != c.class.Name {
		differ("storageClassName", text.Quote(c.class.Name), text.Quote(class), class)
	}
	if !sets.New(has.AccessModes...).HasAll(wants.AccessModes...) {
		differ("accessModes", wants.AccessModes, has.AccessModes, has.AccessModes)
	}
	if wanted, offered := ptr.Deref(wants.VolumeMode, v1.PersistentVolumeFilesystem),
		ptr.Deref(has.VolumeMode, v1.PersistentVolumeFilesystem); wanted != offered {
		differ("volumeMode", wanted, offered, offered)
	}
	if wanted, offered := ptr.Deref(wants.VolumeAttributesClassName, ""),
		ptr.Deref(has.VolumeAttributesClassName, ""); wanted != offered {
		differ("volumeAttributesClassName", text.Quote(wanted), text.Quote(offered), has.VolumeAttributesClassName)
	}
	return described, matching
}

func (c *claimCheck) checkStaticClass() findings {
	return c.needsStaticPV(problem("no-volume-fits",
		"The class %s has no provisioner, and no manually created PV of that class has been bound to the claim.",
		text.Quote(c.class.Name)))
}

// needsStaticPV adds the evidence and the cure for a claim that only a statically provisioned PV can satisfy.
func (c *claimCheck) needsStaticPV(found findings) findings {
	pvs := c.candidatePVs()
	if pvs == nil {
		evidence := sprintf("No available PV has the class %s.", text.Quote(c.class.Name))
		if !c.seesPVs {
			evidence = "Doctor could not list the PVs."
		}
		return c.orUseClass(found.evidenceLines(evidence).cure("Create a PV that matches the claim."),
			c.recommendedForClaim())
	}
	for _, pv := range pvs[:min(len(pvs), maxMismatchedPVs)] {
		described, _ := c.mismatches(pv)
		if ref := pv.Spec.ClaimRef; ref != nil && cmp.Or(ref.UID, c.UID) != c.UID {
			described = append(described, "the PV's claimRef still refers to an earlier claim of that name")
		}
		if !c.selects(pv) {
			described = append(described,
				sprintf("the claim's selector does not match the PV's labels {%s}", labels.Set(pv.Labels)))
		}
		found = found.evidence("PV %s for %s: %s.", pv, c,
			cmp.Or(strings.Join(described, "; "), "the PV seems to match"))
	}
	// The user's data is probably in one of the candidate PVs, and another class would give an empty volume.
	return found.cure("Change the PV to match the claim, or recreate the claim to match the PV.")
}

// checkNamedVolume checks a Pending claim that has a volumeName, and so can bind only to that PV.
func (c *claimCheck) checkNamedVolume() findings {
	const idMissing = "named-volume-missing"
	pv, named := c.pv, sprintf("%s has volumeName %s.", c, text.Quote(c.Spec.VolumeName))
	switch {
	case !c.seesPVs:
		return c.checkNamedVolumeByEvents().evidenceLines(named)
	case pv == nil && c.Spec.VolumeName == volume.NameForUID(c.UID) && c.isNew(c):
		return inProgress // the PV was created after the PVs were listed
	case pv == nil || pv.Deleting:
		missing := problem(idMissing,
			"The claim names a PV that does not exist, or is being deleted.").evidenceLines(named).cure(
			"Create that PV.")
		return first(c.checkRestorable(idMissing), c.orWithoutVolumeName(missing))
	}
	isReserved := pv.object.Spec.ClaimRef != nil
	switch described, matching := c.mismatches(pv.object); {
	case isReserved && (pv.Claim.Key() != c.key || cmp.Or(pv.Claim.UID, c.UID) != c.UID):
		return c.explainTakenVolume().evidence("%s names PV %s, which is %s and refers to the claim %s with UID %s.",
			c, pv.Name, pv.Phase, pv.Claim.Key(), text.Quote(string(pv.Claim.UID)))
	case !isReserved && described != nil:
		return namedVolumeMismatch.evidence("%s and PV %s: %s.", c, pv.Name, strings.Join(described, "; ")).
			cure("Recreate the claim with the PV's values." + alsoInManifest).run(c.recreate(matching)...)
	case c.isNew(c), c.isRecent(pv.Created):
		return inProgress
	}
	return problem(idCauseUnknown,
		"The claim matches the PV that it names, but Kubernetes has not bound the claim.").evidenceLines(named).
		cure("Kubernetes tries to bind claims every 15 seconds. If the claim stays Pending, check that kube-controller-manager is running.")
}

// namesReleasedPV guards each command that gives a PV to the claim, so that no data goes to another namespace.
func (c *claimCheck) namesReleasedPV() bool {
	return c.pv != nil && c.pv.Phase == v1.VolumeReleased && c.pv.Claim.Namespace == c.Namespace
}

func (c *claimCheck) explainTakenVolume() findings {
	// A Released PV that is not retained may be being deleted.
	if !c.namesReleasedPV() || !c.pv.isRetained() {
		return c.orWithoutVolumeName(namedVolumeTaken)
	}
	return problem("named-volume-released", "The claim names a PV that still refers to a deleted claim.").
		cure("Reserve the PV for this claim. The claim then gets the deleted claim's data.").
		run(c.pv.reserveFor(&v1.ObjectReference{Namespace: c.Namespace, Name: c.Name}))
}

func (c *claimCheck) orWithoutVolumeName(found findings) findings {
	found = found.orElse(
		"Recreate the claim without volumeName. The claim then gets a new, empty volume." + alsoInManifest)
	if class := cmp.Or(c.Class(c.class.Name), c.recommendedForClaim()); class != nil &&
		volume.Plain(c.PersistentVolumeClaim) {
		return found.run(c.recreate(kube.Fields{"volumeName": "", "storageClassName": class.Name})...)
	}
	return found
}

// checkLost explains a claim that names a PV which is gone, or which is bound to an earlier claim.
func (c *claimCheck) checkLost() findings {
	const (
		id       = "claim-lost"
		released = "%s names PV %s, which is Released and still refers to an earlier claim."
	)
	switch restorable := c.checkRestorable(id); {
	case restorable != nil:
		return restorable
	case c.namesReleasedPV() && c.pv.isRetained():
		return problem(id, "The claim has lost its binding to its PV. The PV still has the data.").evidence(released, c,
			c.pv.Name).
			cure("Bind the PV to this claim.").run(c.pv.reserveFor(volume.MetaOf(c).Ref()))
	case c.namesReleasedPV() && c.pv.Served():
		return c.needsRestore(id).evidence(released, c, c.pv.Name)
	}
	return problem(id, "The claim has lost its PV.").
		evidence("%s was bound to PV %s, which has been deleted or refers to another claim.",
			c, text.Quote(c.Spec.VolumeName)).
		cure("Do not delete the claim yet. If a node's disk has the data, start that node's agent with the same --root, and run doctor again. `%s` lists the data that the agents have. "+
			"If the data is elsewhere, create a PV that has the old name and points at the data. Delete and recreate the claim only if the data is lost.",
			c.ownCommand("volumes", "-A"))
}

// checkRestorable reports that an agent keeps the data of the PV that the claim names.
func (c *claimCheck) checkRestorable(id string) findings {
	for _, left := range c.held {
		if left.Volume == c.Spec.VolumeName && left.Namespace == c.Namespace && left.LostClaim != "" {
			return c.needsRestore(id).evidence("%s names PV %s, which does not exist. Node %s has the volume's data.",
				c, left.Volume, left.Node)
		}
	}
	return nil
}

func (c *claimCheck) needsRestore(id string) findings {
	return problem(id, "The claim has lost its PV. The agent keeps the data as long as the claim exists.").
		cure("Do not delete the claim. Restore it with this command, which keeps the claim's name and UID.").
		run(c.ownCommand("restore", c.Name, "-n", c.Namespace))
}
