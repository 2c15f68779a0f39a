package volume

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// BindingKey names the claims that Kubernetes may still bind a PV to: those of its class, or the one
// it is reserved for. It is "" for a PV that is spoken for.
func BindingKey(pv *v1.PersistentVolume) string {
	switch ref := pv.Spec.ClaimRef; {
	case pv.DeletionTimestamp != nil, ref != nil && pv.Status.Phase == v1.VolumeBound:
		return ""
	case ref != nil:
		return claimOffer(ref.Namespace, ref.Name)
	}
	if class, ok := pv.Annotations[v1.BetaStorageClassAnnotation]; ok {
		return classOffer(class)
	}
	return classOffer(pv.Spec.StorageClassName)
}

// BindingKeys returns the values of BindingKey that are open to a claim.
func BindingKeys(claim *v1.PersistentVolumeClaim) []string {
	class, _ := ClassOf(claim)
	return []string{claimOffer(claim.Namespace, claim.Name), classOffer(class)}
}

func claimOffer(namespace, name string) string { return "claim/" + namespace + "/" + name }

func classOffer(class string) string { return "class/" + class }

// MayFit reports whether a PV on offer to a claim could satisfy it. It errs towards yes, which
// only leaves the decision to Kubernetes.
func MayFit(pv *v1.PersistentVolume, claim *v1.PersistentVolumeClaim) bool {
	if ref := pv.Spec.ClaimRef; ref != nil {
		return ref.UID == "" || ref.UID == claim.UID
	}
	lacks := func(mode v1.PersistentVolumeAccessMode) bool { return !slices.Contains(pv.Spec.AccessModes, mode) }
	return pv.Spec.Capacity.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) >= 0 &&
		!slices.ContainsFunc(claim.Spec.AccessModes, lacks) &&
		ptr.Deref(pv.Spec.VolumeMode, v1.PersistentVolumeFilesystem) == ptr.Deref(claim.Spec.VolumeMode, v1.PersistentVolumeFilesystem)
}
