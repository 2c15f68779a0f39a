package doctor

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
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
		return volume.SummarizePV(pv).MayFit(c.PersistentVolumeClaim) && c.selects(pv)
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
	return found.evidence("%s has the selector %s, which matches no available PV that doctor can see.",
		c, text.Quote(metav1.FormatLabelSelector(c.Spec.Selector)))
}

// mismatches returns the fields in which a PV does not satisfy the claim, with the values that the claim would need.
func (c *claimCheck) mismatches(pv *v1.PersistentVolume) kube.Fields {
	needed, wants, has := kube.Fields{}, c.Spec, pv.Spec
	if size := has.Capacity.Storage(); wants.Resources.Requests.Storage().Cmp(*size) > 0 {
		needed["resources/requests/storage"] = size
	}
	if class := storagehelpers.GetPersistentVolumeClass(pv); class != c.class.Name {
		needed["storageClassName"] = class
	}
	if !storagehelpers.CheckAccessModes(c.PersistentVolumeClaim, pv) {
		needed["accessModes"] = has.AccessModes
	}
	if storagehelpers.CheckVolumeModeMismatches(&wants, &has) {
		needed["volumeMode"] = has.VolumeMode
	}
	if ptr.Deref(wants.VolumeAttributesClassName, "") != ptr.Deref(has.VolumeAttributesClassName, "") {
		needed["volumeAttributesClassName"] = has.VolumeAttributesClassName
	}
	return needed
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
		return c.orUseClass(
			found.evidence("No available PV that doctor can see has the class %s.", text.Quote(c.class.Name)).
				cure("Create a PV that matches the claim."), c.recommendClass(c.PersistentVolumeClaim))
	}
	for _, pv := range pvs[:min(len(pvs), maxMismatchedPVs)] {
		found = found.evidence("PV %s is %s, and has the labels {%s}. Its fields that do not match %s are %s.",
			pv, pv.Status.Phase, labels.Set(pv.Labels), c, toJSON(c.mismatches(pv)))
	}
	// The user's data is probably in one of the candidate PVs, and another class would give an empty volume.
	return found.cure(
		"Change the PV to match the claim, or recreate the claim to match the PV. A Released PV is bound again only after you remove the uid from its claimRef.")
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
	switch needed := c.mismatches(pv.object); {
	case isReserved && (pv.Claim.Key() != c.key || cmp.Or(pv.Claim.UID, c.UID) != c.UID):
		return c.explainTakenVolume().evidence("%s names PV %s, which is %s and refers to the claim %s.",
			c, pv.Name, pv.Phase, pv.Claim.Key())
	case !isReserved && len(needed) > 0:
		return namedVolumeMismatch.evidence("%s names PV %s, which has %s.", c, pv.Name, toJSON(needed)).
			cure("Recreate the claim with the PV's values." + alsoInManifest).run(c.recreate(needed)...)
	case c.isNew(c), c.isRecent(pv.Created):
		return inProgress
	}
	return c.causeUnknown()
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
	if class := cmp.Or(c.Class(c.class.Name), c.recommendClass(c.PersistentVolumeClaim)); class != nil &&
		volume.Plain(c.PersistentVolumeClaim) {
		return found.run(c.recreate(kube.Fields{"volumeName": "", "storageClassName": class.Name})...)
	}
	return found
}

// checkLost explains a claim that names a PV which is gone, or which is bound to an earlier claim.
func (c *claimCheck) checkLost() (found findings) {
	const id = "claim-lost"
	switch restorable := c.checkRestorable(id); {
	case restorable != nil:
		return restorable
	case c.namesReleasedPV() && c.pv.isRetained():
		found = problem(id, "The claim has lost its binding to its PV. The PV is Released, and still has the data.").
			cure("Bind the PV to this claim.").run(c.pv.reserveFor(volume.MetaOf(c).Ref()))
	case c.namesReleasedPV() && c.pv.Served():
		found = c.needsRestore(id)
	default:
		found = problem(id, "The claim has lost its PV.").
			cure("Do not delete the claim yet. If a node's disk has the data, start that node's agent with the same --root, and run doctor again. The command `volumes -A` lists the data that the agents have. " +
				"If the data is elsewhere, create a PV that has the old name and points at the data. Delete and recreate the claim only if the data is lost.")
	}
	return found.evidence("%s names PV %s, which has been deleted, is Released, or refers to another claim.",
		c, text.Quote(c.Spec.VolumeName))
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
