// Package volume turns a claim and its class into a checked request, and a request into a PV.
// It also answers questions about existing PVs and classes. It does no I/O.
package volume

import (
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"
)

// The provisioner names that a class may use. Under minikube's, a setting that means nothing here is ignored and not
// refused.
const (
	MinikubeProvisioner = "k8s.io/minikube-hostpath"
	LocalProvisioner    = "local.storage-provisioner"
	SizedProvisioner    = "sized.storage-provisioner"
	SharedProvisioner   = "shared.storage-provisioner"
)

// What we put on a PV.
const (
	// On a PV, the node and the root that have the volume's data.
	AnnNode = "storage-provisioner/node"
	AnnRoot = "storage-provisioner/root"
	// On a PV, the ID of the root in which the volume was created.
	AnnRootID = "storage-provisioner/root-id"
	// On the PV of a raw block volume, the directory that has its image.
	AnnDirectory = "storage-provisioner/directory"
	// A finalizer that keeps a PV or a VolumeSnapshot until its data is reclaimed.
	Finalizer = "storage-provisioner/reclaim"
)

// Annotations that Kubernetes defines.
const (
	AnnProvisioner   = "volume.kubernetes.io/storage-provisioner"
	AnnSelectedNode  = "volume.kubernetes.io/selected-node"
	AnnDefault       = "storageclass.kubernetes.io/is-default-class"
	AnnBetaDefault   = "storageclass.beta.kubernetes.io/is-default-class"
	AnnProvisionedBy = "pv.kubernetes.io/provisioned-by"
)

// annLocalPathNode is the node on which local-path-provisioner made a PV.
const annLocalPathNode = "local.path.provisioner/selected-node"

// IsOurName reports whether every agent answers to a provisioner name. Setup.Serves adds those that have been taken
// over.
func IsOurName(provisioner string) bool {
	return provisioner == MinikubeProvisioner || provisioner == LocalProvisioner || provisioner == SizedProvisioner ||
		provisioner == SharedProvisioner
}

// NameFor returns the name that the provisioner library gives to a claim's PV.
func NameFor(claim *v1.PersistentVolumeClaim) string { return NameForUID(claim.UID) }

// NameForUID is NameFor when only the claim's UID is known.
func NameForUID(uid types.UID) string { return "pvc-" + string(uid) }

// Waiting reports whether a claim needs a volume.
func Waiting(claim *v1.PersistentVolumeClaim) bool {
	return claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil
}

// ClassOf returns a claim's class, and whether the claim says anything about it: "" asks for none.
func ClassOf(claim *v1.PersistentVolumeClaim) (name string, set bool) {
	return storagehelpers.GetPersistentVolumeClaimClass(claim), storagehelpers.PersistentVolumeClaimHasClass(claim)
}

// Requested returns the size that a claim asks for.
func Requested(claim *v1.PersistentVolumeClaim) *resource.Quantity {
	return claim.Spec.Resources.Requests.Storage()
}

// NeedsExpansion reports whether a Bound claim asks for more than its status shows.
func NeedsExpansion(claim *v1.PersistentVolumeClaim) bool {
	return claim.Status.Phase == v1.ClaimBound &&
		Requested(claim).Cmp(*claim.Status.Capacity.Storage()) > 0
}

// Annotated reports whether the controller manager has given a claim of one of our classes to
// us, which it does once no existing PV fits the claim.
func Annotated(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) bool {
	return IsOurName(claim.Annotations[AnnProvisioner]) || claim.Annotations[AnnProvisioner] == class.Provisioner
}

// AwaitsAnnotation reports whether the controller manager is about to write a claim. Nothing of ours
// may write the claim meanwhile: the controller manager would report the conflict as a Warning, and
// try again only at its next resync.
func AwaitsAnnotation(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) bool {
	return !Annotated(claim, class) && (!WaitsForPod(class) || claim.Annotations[AnnSelectedNode] != "")
}
