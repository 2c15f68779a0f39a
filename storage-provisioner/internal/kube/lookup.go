package kube

import (
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// OurClass returns a claim's class, or nil if that is missing or another provisioner's.
func OurClass(classes Informer, claim *v1.PersistentVolumeClaim) *storagev1.StorageClass {
	name, _ := volume.ClassOf(claim)
	if class := Get[storagev1.StorageClass](classes, name); class != nil && volume.Serves(class.Provisioner) {
		return class
	}
	return nil
}

// BoundClaim returns the claim that is bound to a PV, or nil.
func BoundClaim(claims Informer, pv *v1.PersistentVolume) *v1.PersistentVolumeClaim {
	ref := pv.Spec.ClaimRef
	if ref == nil {
		return nil
	}
	claim := Get[v1.PersistentVolumeClaim](claims, ref.Namespace+"/"+ref.Name)
	if claim == nil || claim.UID != ref.UID || claim.Spec.VolumeName != pv.Name {
		return nil
	}
	return claim
}

// ClaimToExpand returns the claim that is bound to a PV if it waits to be expanded, or else nil.
func ClaimToExpand(claims Informer, pv *v1.PersistentVolume) *v1.PersistentVolumeClaim {
	if claim := BoundClaim(claims, pv); claim != nil && volume.NeedsExpansion(claim) {
		return claim
	}
	return nil
}

// CloneSource returns the PV that a clone is to be copied from, or why there is none.
func CloneSource(claims, volumes Informer, clone *v1.PersistentVolumeClaim) (*v1.PersistentVolume, error) {
	name := volume.CloneOf(clone)
	source := Get[v1.PersistentVolumeClaim](claims, clone.Namespace+"/"+name)
	if source == nil {
		return volume.CloneSource(name, nil, nil)
	}
	return volume.CloneSource(name, source, Get[v1.PersistentVolume](volumes, source.Spec.VolumeName))
}

// RestoreBlocker is volume.RestoreBlocker over the caches.
func RestoreBlocker(claims, volumes Informer, namespace, name string) (pressing bool, why error) {
	return volume.RestoreBlocker(All[v1.PersistentVolume](volumes), namespace, name, func(key string) *v1.PersistentVolumeClaim {
		return Get[v1.PersistentVolumeClaim](claims, key)
	})
}
