//go:build linux

package agent

import (
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// removeData returns nil once the PV has no further hold on the directory, be that trashed or not.
func (a *agent) removeData(disk *store.Store, pv *v1.PersistentVolume) error {
	relative, _ := volume.Within(disk.Path(), volume.Dir(pv))
	others := slices.DeleteFunc(a.caches.overlapping(volume.Dir(pv)), func(other *v1.PersistentVolume) bool {
		return other.UID == pv.UID || !a.stillHolds(other, volume.Dir(pv))
	})
	record, err := disk.Amend(pv.Name, func(known *store.Claim) { a.describeOwner(pv, known) })
	switch {
	case errors.Is(err, store.ErrNoRecord):
		return a.removeUnrecorded(disk, pv, relative, others)
	case err != nil && record.Claim.Namespace != ptr.Deref(pv.Spec.ClaimRef, v1.ObjectReference{}).Namespace, isUnreadable(err):
		// A full disk may leave a record a little out of date, but not with another namespace's name on the data.
		return err
	case record.Adopted:
		return letGo(pv, store.ErrAdopted.Error())
	case len(others) > 0:
		// No other PV may remove this directory, so to let go now would leave it for ever.
		return inUseBy(others[0])
	}
	return disk.Trash(pv.Name, relative)
}

// stillHolds reports whether a PV that overlaps dir stands in the way of removing it.
func (a *agent) stillHolds(other *v1.PersistentVolume, dir string) bool {
	// In this order: a PV leaves the cache before it leaves the reclaimed set.
	if a.isReclaimed(other) || kube.Get[v1.PersistentVolume](a.caches.volumes, other.Name) == nil {
		return false
	}
	// A stranded PV on the same path removes the directory in its turn. One above or below may not.
	stranded := volume.Reclaimable(other) && volume.RootID(other) == "" && a.disks.holding(volume.Dir(other)) != nil
	return !stranded || volume.Dir(other) == dir
}

// removeUnrecorded deals with the old provisioner's volumes, where many PVs may share a directory.
func (a *agent) removeUnrecorded(disk *store.Store, pv *v1.PersistentVolume, relative string, others []*v1.PersistentVolume) error {
	switch sharer := a.firstInRoot(others); {
	case a.isMissing(disk, pv):
		return letGo(pv, "nothing is at its path on this node")
	case volume.RootID(pv) != "":
		return letGo(pv, "it has no record, so what is at its path may have come after its data was trashed")
	case sharer != nil:
		return letGo(pv, "PV "+sharer.Name+" uses the directory")
	case len(others) > 0:
		// A PV that spans the whole root is no heir to this directory.
		return inUseBy(others[0])
	}
	var claim store.Claim
	a.describeOwner(pv, &claim)
	err := disk.TrashUnrecorded(relative, pv.Name, pv.CreationTimestamp.UTC(), claim)
	if errors.Is(err, store.ErrShared) {
		return letGo(pv, err.Error())
	}
	return err
}

// letGo ends a reclaim that removes nothing.
func letGo(pv *v1.PersistentVolume, why string) error {
	klog.InfoS("Letting a PV go without removing any data", "pv", pv.Name, "path", volume.Dir(pv), "reason", why)
	return nil
}

func inUseBy(other *v1.PersistentVolume) error {
	return fmt.Errorf("PV %s points at %q, which overlaps this volume; %w", other.Name, volume.Dir(other), errInUse)
}
