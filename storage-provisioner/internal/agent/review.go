//go:build linux

package agent

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// review holds what the disk says of one volume against what the cluster says.
func (a *agent) review(ctx context.Context, name string) error {
	end, ok := a.begin(ctx, name)
	if !ok {
		return nil
	}
	defer end()
	if pv, ok := a.departed.Load(name); ok {
		return a.reclaimDeparted(pv.(*v1.PersistentVolume))
	}
	disk, err := a.disk.open()
	if err != nil {
		return a.explain(err)
	}
	pv := get[v1.PersistentVolume](a.caches.volumes, name)
	if pv == nil {
		return a.settleWithoutPV(ctx, disk, name)
	}
	a.warnIfLost(disk, pv)
	return a.settleWith(disk, pv)
}

// warnIfLost says so when the data of a PV that we made is not where the PV points.
func (a *agent) warnIfLost(disk *store.Store, pv *v1.PersistentVolume) {
	claim := pv.Spec.ClaimRef
	bound := pv.Status.Phase == v1.VolumeBound && claim != nil
	switch otherRoot := a.onOtherRoot(pv, disk); {
	case otherRoot && bound:
		a.events.warn(claim, claim.UID, reasonRootChanged, a.otherRootMessage(pv, disk))
	case otherRoot:
		a.events.warn(pv, pv.UID, reasonRootChanged, a.otherRootMessage(pv, disk))
	case bound && volume.RootID(pv) == disk.ID() && a.isMissing(disk, pv):
		a.events.warn(claim, claim.UID, reasonDirectoryMissing, fmt.Sprintf("The directory %q of volume %s is gone, and is not made again empty. "+
			"Put it back from a backup; or, if the data is lost, delete the claim and make it again.", volume.Dir(pv), pv.Name))
	}
}

// isMissing reports true only when it is certain that the root has nothing at a PV's path.
func (a *agent) isMissing(disk *store.Store, pv *v1.PersistentVolume) bool {
	relative, within := volume.Within(a.root, volume.Dir(pv))
	exists, err := disk.Exists(relative)
	return within && err == nil && !exists
}

// settleWith commits a pending volume if pv is the one made for it, and undoes it if a rival took the name.
func (a *agent) settleWith(disk *store.Store, pv *v1.PersistentVolume) error {
	if volume.RootID(pv) == disk.ID() {
		return disk.Commit(pv.Name)
	}
	return a.undo(disk, pv.Name, pv)
}

// settleWithoutPV undoes a pending volume once it is certain that no PV is coming for it.
func (a *agent) settleWithoutPV(ctx context.Context, disk *store.Store, name string) error {
	if _, pending := disk.PendingPath(name); !pending || len(a.caches.waitingClaims(name)) > 0 {
		return nil
	}
	pv, err := a.fetchPV(ctx, name)
	if err != nil {
		return err
	}
	if pv != nil {
		return a.settleWith(disk, pv)
	}
	// A claim that has lost its PV may still have a pod in the directory.
	if slices.ContainsFunc(all[v1.PersistentVolumeClaim](a.caches.claims), func(claim *v1.PersistentVolumeClaim) bool {
		return claim.Spec.VolumeName == name
	}) {
		return disk.Commit(name)
	}
	return a.undo(disk, name, nil)
}

// undo spares a directory that a PV points at. The old provisioner, for one, picks the same path
// as we do. rival is a PV that the cache may not have yet, or nil.
func (a *agent) undo(disk *store.Store, name string, rival *v1.PersistentVolume) error {
	relative, pending := disk.PendingPath(name)
	if !pending {
		return nil
	}
	if a.takenBy(relative) != nil || rival != nil && a.node.MayHold(rival) && volume.Dir(rival) == a.root+"/"+relative {
		return disk.LetGo(name)
	}
	return disk.Undo(name)
}

// onOtherRoot reports whether a PV of this node was made on a root that is not the present one.
func (a *agent) onOtherRoot(pv *v1.PersistentVolume, disk *store.Store) bool {
	id := localRootID(pv, a.root, a.node)
	return id != "" && id != disk.ID()
}

func (a *agent) otherRootMessage(pv *v1.PersistentVolume, disk *store.Store) string {
	return fmt.Sprintf("Volume %s was made on the root with ID %q, but %q now has ID %q: a disk is not mounted, or the folder was wiped. "+
		"Nothing is removed or made again. Mount the disk; or, if the data is lost, delete the claim and the PV and make the claim again.",
		pv.Name, volume.RootID(pv), a.root, disk.ID())
}
