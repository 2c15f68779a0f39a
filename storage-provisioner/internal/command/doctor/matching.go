package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	staticProvisioner = "kubernetes.io/no-provisioner"
	idNoVolumeFits    = "no-volume-fits"
	maxMismatchedPVs  = 3

	idNamedVolumeMismatch    = "named-volume-mismatch"
	causeNamedVolumeMismatch = "The claim does not match the PV that it names."
	idNamedVolumeTaken       = "named-volume-taken"
	causeNamedVolumeTaken    = "The claim names a PV that belongs to another claim."
)

func (d *diagnosis) indexVolumes() {
	d.bindablePVs, d.pvByClaimUID, d.lastProvisioned = map[string][]*v1.PersistentVolume{}, map[types.UID]*v1.PersistentVolume{}, map[string]time.Time{}
	for _, pv := range d.Volumes {
		d.bindablePVs[volume.BindingKey(pv)] = append(d.bindablePVs[volume.BindingKey(pv)], pv)
		if ref := pv.Spec.ClaimRef; ref != nil && ref.UID != "" {
			d.pvByClaimUID[ref.UID] = pv
		}
		if provisioner := volume.Provisioner(pv); pv.CreationTimestamp.After(d.lastProvisioned[provisioner]) {
			d.lastProvisioned[provisioner] = pv.CreationTimestamp.Time
		}
	}
}

// checkAwaitingBinding checks a claim whose PV exists and refers to the claim, so that only the binding remains.
func (d *diagnosis) checkAwaitingBinding(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) []Finding {
	f := Finding{
		ID: "not-bound-yet", Cause: "The claim's PV exists, but Kubernetes has not bound the claim to the PV yet.",
		Evidence: evidencef("PV %s was created %s ago for %s.", pv.Name, d.Age(pv.CreationTimestamp.Time), cluster.Key(claim)),
		Cure:     "Wait. Binding can take minutes when many claims are created at once. If no claim gets bound, check that kube-controller-manager is running.",
	}
	f.isNote = d.Now.Sub(pv.CreationTimestamp.Time) < backlogGracePeriod || d.isRecent(claim.CreationTimestamp.Time)
	return asList(f)
}

// candidatePVs returns the unbound PVs in a claim's class, and the PVs that are reserved for the claim's name.
func (d *diagnosis) candidatePVs(claim *v1.PersistentVolumeClaim) (pvs []*v1.PersistentVolume) {
	for _, key := range volume.BindingKeys(claim) {
		pvs = append(pvs, d.bindablePVs[key]...)
	}
	return pvs
}

func (d *diagnosis) matchingPV(claim *v1.PersistentVolumeClaim) *v1.PersistentVolume {
	for _, pv := range d.candidatePVs(claim) {
		if volume.MayFit(pv, claim) && selectorMatches(claim, pv) {
			return pv
		}
	}
	return nil
}

func selectorMatches(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) bool {
	selector, err := metav1.LabelSelectorAsSelector(claim.Spec.Selector)
	return claim.Spec.Selector == nil || pv.Spec.ClaimRef != nil || err == nil && selector.Matches(labels.Set(pv.Labels))
}

// withSelector adds the selector of a Pending claim to the claim's problems, if the selector matches no available PV.
func (d *diagnosis) withSelector(claim *v1.PersistentVolumeClaim, found []Finding) []Finding {
	selector := claim.Spec.Selector
	if !volume.SelectsPVs(claim) || !volume.Waiting(claim) ||
		slices.ContainsFunc(d.candidatePVs(claim), func(pv *v1.PersistentVolume) bool { return selectorMatches(claim, pv) }) {
		return found
	}
	result := "which matches no available PV of the claim's class"
	if !d.Sees(cluster.Volumes, "") {
		result = "so the claim needs a PV with matching labels"
	}
	evidence := evidencef("%s has the selector %s, %s.", cluster.Key(claim), text.Quote(metav1.FormatLabelSelector(selector)), result)
	for i, f := range found {
		if !f.isNote {
			found[i].Evidence = slices.Concat(evidence, f.Evidence)
		}
	}
	return found
}

// mismatches describes each field in which a PV does not satisfy a claim. It also returns the values that the claim's
// spec would need in order to match.
func mismatches(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) (found []string, matching kube.Fields) {
	matching = kube.Fields{}
	differ := func(field string, wanted, offered, value any) {
		found = append(found, fmt.Sprintf("the claim has %s %v but the PV has %v", field[strings.LastIndex(field, "/")+1:], wanted, offered))
		matching[field] = value
	}
	if wanted, offered := claim.Spec.Resources.Requests.Storage(), pv.Spec.Capacity.Storage(); wanted.Cmp(*offered) > 0 {
		differ("resources/requests/storage", wanted, offered, offered)
	}
	wantedClass, _ := volume.ClassOf(claim)
	if class := cmp.Or(pv.Annotations[v1.BetaStorageClassAnnotation], pv.Spec.StorageClassName); class != wantedClass {
		differ("storageClassName", text.Quote(wantedClass), text.Quote(class), class)
	}
	if slices.ContainsFunc(claim.Spec.AccessModes, func(mode v1.PersistentVolumeAccessMode) bool { return !slices.Contains(pv.Spec.AccessModes, mode) }) {
		differ("accessModes", claim.Spec.AccessModes, pv.Spec.AccessModes, pv.Spec.AccessModes)
	}
	if wanted, offered := ptr.Deref(claim.Spec.VolumeMode, v1.PersistentVolumeFilesystem), ptr.Deref(pv.Spec.VolumeMode, v1.PersistentVolumeFilesystem); wanted != offered {
		differ("volumeMode", wanted, offered, offered)
	}
	if wanted, offered := ptr.Deref(claim.Spec.VolumeAttributesClassName, ""), ptr.Deref(pv.Spec.VolumeAttributesClassName, ""); wanted != offered {
		differ("volumeAttributesClassName", text.Quote(wanted), text.Quote(offered), pv.Spec.VolumeAttributesClassName)
	}
	return found, matching
}

func (d *diagnosis) describeMismatches(claim *v1.PersistentVolumeClaim) (evidence []string) {
	class, _ := volume.ClassOf(claim)
	pvs := d.candidatePVs(claim)
	switch {
	case !d.Sees(cluster.Volumes, ""):
		return evidencef("Doctor could not list the PVs.")
	case len(pvs) == 0:
		return evidencef("No available PV has the class %s.", text.Quote(class))
	}
	for _, pv := range pvs[:min(len(pvs), maxMismatchedPVs)] {
		found, _ := mismatches(claim, pv)
		if ref := pv.Spec.ClaimRef; ref != nil && ref.UID != "" && ref.UID != claim.UID {
			found = append(found, "the PV's claimRef still refers to an earlier claim of that name")
		}
		if !selectorMatches(claim, pv) {
			found = append(found, "the claim's selector does not match the PV's labels {"+labels.Set(pv.Labels).String()+"}")
		}
		evidence = append(evidence, evidencef("PV %s for %s: %s.", pv.Name, cluster.Key(claim), cmp.Or(strings.Join(found, "; "), "the PV seems to match"))...)
	}
	return evidence
}

// checkStaticOnly checks a claim that only a statically provisioned PV can satisfy.
func (d *diagnosis) checkStaticOnly(claim *v1.PersistentVolumeClaim, id, cause string) []Finding {
	f := Finding{ID: id, Cause: cause, Evidence: d.describeMismatches(claim), Cure: "Create a PV that matches the claim."}
	if len(d.candidatePVs(claim)) == 0 {
		return asList(d.moveToClass(f, claim, d.recommendClass(claim)))
	}
	// The user's data is probably in one of the candidate PVs, and another class would give an empty volume.
	f.Cure = "Change the PV to match the claim, or recreate the claim to match the PV."
	return asList(f)
}

func (d *diagnosis) checkStaticClass(claim *v1.PersistentVolumeClaim, class string) []Finding {
	return d.checkStaticOnly(claim, idNoVolumeFits, fmt.Sprintf("The class %s has no provisioner, and no manually created PV of that class has been bound to the claim.", text.Quote(class)))
}

// checkNamedVolume checks a Pending claim that has a volumeName, and so can bind only to that PV.
func (d *diagnosis) checkNamedVolume(claim *v1.PersistentVolumeClaim) []Finding {
	key, pv := cluster.Key(claim), d.volumes[claim.Spec.VolumeName]
	named := evidencef("%s has volumeName %s.", key, text.Quote(claim.Spec.VolumeName))
	switch {
	case !d.Sees(cluster.Volumes, ""):
		return d.checkNamedVolumeByEvents(claim, named)
	case pv == nil && claim.Spec.VolumeName == volume.NameFor(claim) && d.isRecent(claim.CreationTimestamp.Time):
		return inProgress() // the PV was created after the PVs were listed
	case pv == nil || pv.DeletionTimestamp != nil:
		if found := d.checkRestorable(claim, "named-volume-missing"); found != nil {
			return found
		}
		return asList(d.withoutNamedVolume(claim, Finding{
			ID: "named-volume-missing", Cause: "The claim names a PV that does not exist, or is being deleted.", Evidence: named, Cure: "Create that PV.",
		}))
	}
	ref := pv.Spec.ClaimRef
	if ref != nil && (ref.Namespace+"/"+ref.Name != key || ref.UID != "" && ref.UID != claim.UID) {
		return asList(d.namedVolumeTaken(claim, pv))
	}
	if found, matching := mismatches(claim, pv); ref == nil && len(found) > 0 {
		return asList(Finding{
			ID: idNamedVolumeMismatch, Cause: causeNamedVolumeMismatch,
			Evidence: evidencef("%s and PV %s: %s.", key, pv.Name, strings.Join(found, "; ")),
			Cure:     "Recreate the claim with the PV's values." + alsoInManifest, Commands: d.recreateClaim(claim, matching),
		})
	}
	if d.isRecent(claim.CreationTimestamp.Time) || d.isRecent(pv.CreationTimestamp.Time) {
		return inProgress()
	}
	return asList(Finding{
		ID: idCauseUnknown, Cause: "The claim matches the PV that it names, but Kubernetes has not bound the claim.",
		Evidence: named, Cure: "Kubernetes tries to bind claims every 15 seconds. If the claim stays Pending, check that kube-controller-manager is running.",
	})
}

func (d *diagnosis) withoutNamedVolume(claim *v1.PersistentVolumeClaim, f Finding) Finding {
	f.Cure = addAlternative(f.Cure, "Recreate the claim without volumeName. The claim then gets a new, empty volume."+alsoInManifest)
	name, _ := volume.ClassOf(claim)
	if class := cmp.Or(d.Class(name), d.recommendClass(claim)); class != nil && volume.Plain(claim) {
		f.Commands = d.recreateClaim(claim, kube.Fields{"volumeName": "", "storageClassName": class.Name})
	}
	return f
}

func (d *diagnosis) namedVolumeTaken(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) Finding {
	ref := pv.Spec.ClaimRef
	evidence := evidencef("%s names PV %s, which is %s and refers to the claim %s/%s with UID %s.", cluster.Key(claim), pv.Name, pv.Status.Phase, ref.Namespace, ref.Name, text.Quote(string(ref.UID)))
	// Never suggest a command that gives data to another namespace, or that takes a PV which may be being deleted.
	if pv.Status.Phase != v1.VolumeReleased || ref.Namespace != claim.Namespace || pv.Spec.PersistentVolumeReclaimPolicy != v1.PersistentVolumeReclaimRetain {
		return d.withoutNamedVolume(claim, Finding{ID: idNamedVolumeTaken, Cause: causeNamedVolumeTaken, Evidence: evidence})
	}
	return Finding{
		ID: "named-volume-released", Cause: "The claim names a PV that still refers to a deleted claim.", Evidence: evidence,
		Cure: "Reserve the PV for this claim. The claim then gets the deleted claim's data.", Commands: []string{d.reservePV(pv, v1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name})},
	}
}
