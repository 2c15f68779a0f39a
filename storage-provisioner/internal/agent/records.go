//go:build linux

package agent

import (
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// describe returns what it takes to make a claim again.
func describe(claim *v1.PersistentVolumeClaim, retention string) store.Claim {
	described := store.Claim{
		Namespace: claim.Namespace, Name: claim.Name, UID: string(claim.UID),
		Size: claim.Spec.Resources.Requests.Storage().String(), CloneOf: volume.CloneOf(claim),
		TrashRetention: retention,
	}
	described.Labels, described.Annotations = carriedBy(claim)
	described.Class, _ = volume.ClassOf(claim)
	_, described.ClassInAnnotation = claim.Annotations[v1.BetaStorageClassAnnotation]
	for _, mode := range claim.Spec.AccessModes {
		described.AccessModes = append(described.AccessModes, string(mode))
	}
	return described
}

// describeOwner brings what is known of a PV's claim up to date. That may have been resized or
// labelled, or be another claim altogether, to which the PV was bound by hand.
func (a *agent) describeOwner(pv *v1.PersistentVolume, known *store.Claim) {
	retention := known.TrashRetention
	if class := kube.Get[storagev1.StorageClass](a.caches.classes, pv.Spec.StorageClassName); class != nil && volume.Serves(class.Provisioner) {
		retention = volume.RetentionOf(class)
	}
	ref := pv.Spec.ClaimRef
	if ref == nil || ref.UID == "" {
		return
	}
	claim := kube.BoundClaim(a.caches.claims, pv)
	if last, ok := a.lastClaims.Load(pv.Name); ok && last.(*v1.PersistentVolumeClaim).UID == ref.UID {
		claim = last.(*v1.PersistentVolumeClaim)
	}
	if claim == nil && known.UID != string(ref.UID) {
		claim = &v1.PersistentVolumeClaim{Spec: v1.PersistentVolumeClaimSpec{
			StorageClassName: &pv.Spec.StorageClassName, AccessModes: pv.Spec.AccessModes, Resources: v1.VolumeResourceRequirements{Requests: pv.Spec.Capacity},
		}}
		claim.Namespace, claim.Name, claim.UID = ref.Namespace, ref.Name, ref.UID
	}
	if known.TrashRetention = retention; claim != nil {
		*known = describe(claim, retention)
	}
}

// keepRecord does so while the claim lives, since a cluster can be wiped without notice.
func (a *agent) keepRecord(pv *v1.PersistentVolume) error {
	d := a.disks.holding(volume.Dir(pv))
	disk := d.last()
	if disk == nil || disk.ID() != volume.RootID(pv) {
		return nil
	}
	_, err := disk.Amend(pv.Name, func(known *store.Claim) { a.describeOwner(pv, known) })
	if !isUnreadable(err) {
		if errors.Is(err, store.ErrNoRecord) || errors.Is(err, store.ErrRootChanged) {
			return nil
		}
		return d.explain(err)
	}
	if claim := kube.BoundClaim(a.caches.claims, pv); claim != nil {
		a.events.Warn(claim, claim.UID, kube.ReasonRecordUnreadable, fmt.Sprintf("The volume works, but cannot be reclaimed, cloned or restored: %v.", err))
	}
	return nil
}

func isUnreadable(err error) bool {
	return errors.Is(err, store.ErrDamaged) || errors.Is(err, store.ErrNewerFormat)
}
