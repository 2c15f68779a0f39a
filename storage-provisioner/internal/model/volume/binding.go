package volume

import (
	"reflect"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
)

// BindingKey identifies the claims that Kubernetes may still bind a PV to: the claims of its class,
// or the claim that it is reserved for. It is "" for a PV that is Bound or being deleted.
func BindingKey(pv *v1.PersistentVolume) string {
	switch ref := pv.Spec.ClaimRef; {
	case pv.DeletionTimestamp != nil, ref != nil && pv.Status.Phase == v1.VolumeBound:
		return ""
	case ref != nil:
		return claimKey(ref.Namespace, ref.Name)
	}
	return classKey(storagehelpers.GetPersistentVolumeClass(pv))
}

// BindingKeys returns the values of BindingKey under which a PV could be bound to a claim.
func BindingKeys(claim *v1.PersistentVolumeClaim) []string {
	class, _ := ClassOf(claim)
	return []string{claimKey(claim.Namespace, claim.Name), classKey(class)}
}

func claimKey(namespace, name string) string { return "claim/" + namespace + "/" + name }

func classKey(class string) string { return "class/" + class }

// MayFit reports whether a PV with one of the claim's BindingKeys could satisfy the claim. When in
// doubt it reports true, which leaves the decision to Kubernetes.
func (pv *PV) MayFit(claim *v1.PersistentVolumeClaim) bool {
	if pv.Claim.Name != "" {
		return pv.Claim.UID == "" || pv.Claim.UID == claim.UID
	} else if wantsOwnVolume(claim) {
		return false
	}
	lacks := func(mode v1.PersistentVolumeAccessMode) bool { return !slices.Contains(pv.Modes, mode) }
	return Requested(claim).Cmp(pv.Capacity) <= 0 &&
		!slices.ContainsFunc(claim.Spec.AccessModes, lacks) &&
		pv.VolumeMode == ptr.Deref(claim.Spec.VolumeMode, v1.PersistentVolumeFilesystem)
}

// OwnVolumeOnly returns the selector of a claim that must not get an Available PV, which holds somebody else's data.
// No PV has this label. The PV that is made for the claim names the claim, and Kubernetes then ignores the selector.
func OwnVolumeOnly() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"storage-provisioner/existing-pv": "never"}}
}

// SelectsPVs reports whether a claim has a selector that asks for an existing PV.
func SelectsPVs(claim *v1.PersistentVolumeClaim) bool {
	s := claim.Spec.Selector
	return s != nil && len(s.MatchLabels)+len(s.MatchExpressions) > 0 && !wantsOwnVolume(claim)
}

func wantsOwnVolume(claim *v1.PersistentVolumeClaim) bool {
	return reflect.DeepEqual(claim.Spec.Selector, OwnVolumeOnly())
}
