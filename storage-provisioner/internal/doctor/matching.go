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

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const (
	noProvisioner  = "kubernetes.io/no-provisioner"
	idNoVolumeFits = "no-volume-fits"
	maxMisfits     = 3
)

func (e *exam) indexVolumes() {
	e.offers, e.tied, e.lastMade = map[string][]*v1.PersistentVolume{}, map[types.UID]*v1.PersistentVolume{}, map[string]time.Time{}
	for _, pv := range e.Volumes {
		e.offers[volume.BindingKey(pv)] = append(e.offers[volume.BindingKey(pv)], pv)
		if ref := pv.Spec.ClaimRef; ref != nil && ref.UID != "" {
			e.tied[ref.UID] = pv
		}
		if by := volume.Provisioner(pv); pv.CreationTimestamp.After(e.lastMade[by]) {
			e.lastMade[by] = pv.CreationTimestamp.Time
		}
	}
}

// checkTied is for a claim whose PV is there, so that only Kubernetes' own step is left.
func (e *exam) checkTied(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) []Finding {
	f := Finding{
		ID: "not-bound-yet", Cause: "The claim's PV exists, and Kubernetes has yet to bind the two.",
		Evidence: say("PV %s was made %s ago, and is for %s.", pv.Name, e.Age(pv.CreationTimestamp.Time), clusterstate.Key(claim)),
		Cure:     "After a burst of claims that can take minutes. If none is being bound, check that the controller manager is running.",
	}
	f.note = e.Now.Sub(pv.CreationTimestamp.Time) < queueGrace || e.young(claim.CreationTimestamp.Time)
	return one(f)
}

// offered returns the PVs that are free in a claim's class, or are reserved for its name.
func (e *exam) offered(claim *v1.PersistentVolumeClaim) (pvs []*v1.PersistentVolume) {
	for _, offer := range volume.BindingKeys(claim) {
		pvs = append(pvs, e.offers[offer]...)
	}
	return pvs
}

func (e *exam) fittingVolume(claim *v1.PersistentVolumeClaim) *v1.PersistentVolume {
	for _, pv := range e.offered(claim) {
		if volume.MayFit(pv, claim) && selects(claim, pv) {
			return pv
		}
	}
	return nil
}

func selects(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) bool {
	selector, err := metav1.LabelSelectorAsSelector(claim.Spec.Selector)
	return claim.Spec.Selector == nil || pv.Spec.ClaimRef != nil || err == nil && selector.Matches(labels.Set(pv.Labels))
}

// differences returns how a PV falls short of a claim, and the values with which the claim would match it.
func differences(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) (found []string, matching fields) {
	matching = fields{}
	differ := func(field string, wanted, offered, value any) {
		found = append(found, fmt.Sprintf("the claim has %s %v and the PV %v", field[strings.LastIndex(field, "/")+1:], wanted, offered))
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

func (e *exam) whyNoneFits(claim *v1.PersistentVolumeClaim) (evidence []string) {
	class, _ := volume.ClassOf(claim)
	pvs := e.offered(claim)
	switch {
	case !e.Sees(clusterstate.Volumes, ""):
		return say("The PVs cannot be seen.")
	case len(pvs) == 0:
		return say("No free PV has the class %s.", text.Quote(class))
	}
	for _, pv := range pvs[:min(len(pvs), maxMisfits)] {
		found, _ := differences(claim, pv)
		if ref := pv.Spec.ClaimRef; ref != nil && ref.UID != "" && ref.UID != claim.UID {
			found = append(found, "it is still tied to an earlier claim of that name")
		}
		if !selects(claim, pv) {
			found = append(found, "its labels are not those that the claim selects")
		}
		evidence = append(evidence, say("PV %s for %s: %s.", pv.Name, clusterstate.Key(claim), cmp.Or(strings.Join(found, "; "), "it seems to fit"))...)
	}
	return evidence
}

// checkHandMade is for a claim that only a hand-made PV can satisfy.
func (e *exam) checkHandMade(claim *v1.PersistentVolumeClaim, id, cause string) []Finding {
	f := Finding{ID: id, Cause: cause, Evidence: e.whyNoneFits(claim), Cure: "Create a PV that fits."}
	if len(e.offered(claim)) == 0 {
		return one(e.moveToClass(f, claim, e.best))
	}
	// The data that the user wants is likely in one of those, and another class would give an empty volume.
	f.Cure = "Change the PV, or make the claim again, so that the two match."
	return one(f)
}

func (e *exam) checkHandMadeClass(claim *v1.PersistentVolumeClaim, class string) []Finding {
	return e.checkHandMade(claim, idNoVolumeFits, fmt.Sprintf("The class %s has only hand-made PVs, and none has been bound to the claim.", text.Quote(class)))
}

// checkNamedVolume is for a Pending claim with a volumeName, which takes that PV or none.
func (e *exam) checkNamedVolume(claim *v1.PersistentVolumeClaim) []Finding {
	key, pv := clusterstate.Key(claim), e.volumes[claim.Spec.VolumeName]
	named := say("%s has volumeName %s.", key, text.Quote(claim.Spec.VolumeName))
	switch {
	case !e.Sees(clusterstate.Volumes, "") && e.young(claim.CreationTimestamp.Time):
		return underWay()
	case !e.Sees(clusterstate.Volumes, ""):
		return one(Finding{
			ID: "cause-unknown", Cause: "The claim waits for the PV that it names, and the PVs cannot be seen.",
			Evidence: named, Cure: "Run this again as someone who may list persistentvolumes.",
		})
	case pv == nil && claim.Spec.VolumeName == volume.NameFor(claim) && e.young(claim.CreationTimestamp.Time):
		return underWay() // it was made between two of the lists
	case pv == nil || pv.DeletionTimestamp != nil:
		return one(e.withoutNamedVolume(claim, Finding{
			ID: "named-volume-missing", Cause: "The claim names a PV that does not exist, or is being deleted.", Evidence: named, Cure: "Create that PV.",
		}))
	}
	ref := pv.Spec.ClaimRef
	if ref != nil && (ref.Namespace+"/"+ref.Name != key || ref.UID != "" && ref.UID != claim.UID) {
		return one(e.namedVolumeTaken(claim, pv))
	}
	if found, matching := differences(claim, pv); ref == nil && len(found) > 0 {
		return one(Finding{
			ID: "named-volume-mismatch", Cause: "The claim does not match the PV that it names.",
			Evidence: say("%s and PV %s: %s.", key, pv.Name, strings.Join(found, "; ")),
			Cure:     "Make the claim again with the PV's values." + alsoInManifest, Commands: e.remake(claim, matching),
		})
	}
	if e.young(claim.CreationTimestamp.Time) || e.young(pv.CreationTimestamp.Time) {
		return underWay()
	}
	return one(Finding{
		ID: "cause-unknown", Cause: "The claim matches the PV that it names, and Kubernetes has not bound them.",
		Evidence: named, Cure: "It looks every 15 seconds. If this lasts, check that the controller manager is running.",
	})
}

func (e *exam) withoutNamedVolume(claim *v1.PersistentVolumeClaim, f Finding) Finding {
	f.Cure = or(f.Cure, "Make the claim again without volumeName, which gives it a new, empty volume."+alsoInManifest)
	name, _ := volume.ClassOf(claim)
	if class := cmp.Or(e.classes[name], e.best); class != nil && volume.Plain(claim) {
		f.Commands = e.remake(claim, fields{"volumeName": "", "storageClassName": class.Name})
	}
	return f
}

func (e *exam) namedVolumeTaken(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) Finding {
	ref := pv.Spec.ClaimRef
	evidence := say("%s names PV %s, which is %s and tied to %s/%s with UID %s.", clusterstate.Key(claim), pv.Name, pv.Status.Phase, ref.Namespace, ref.Name, text.Quote(string(ref.UID)))
	// No command hands data to another namespace, or takes a PV that may be being deleted.
	if pv.Status.Phase != v1.VolumeReleased || ref.Namespace != claim.Namespace || pv.Spec.PersistentVolumeReclaimPolicy != v1.PersistentVolumeReclaimRetain {
		return e.withoutNamedVolume(claim, Finding{ID: "named-volume-taken", Cause: "The claim names a PV that belongs to another claim.", Evidence: evidence})
	}
	patch := []fields{
		{"op": "test", "path": "/spec/claimRef/uid", "value": ref.UID},
		{"op": "add", "path": "/spec/claimRef", "value": v1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name}},
	}
	return Finding{
		ID: "named-volume-released", Cause: "The claim names a PV that is still tied to a claim that was deleted.", Evidence: evidence,
		Cure: "Reserve the PV for this claim, which then gets the old data.", Commands: []string{e.kubectl("patch", "pv", pv.Name, "--type=json", "-p", compact(patch))},
	}
}
