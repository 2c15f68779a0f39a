//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// review holds what the disks say of one volume against what the cluster says.
func (a *agent) review(ctx context.Context, name string) error {
	pv := kube.Get[v1.PersistentVolume](a.caches.volumes, name)
	// With no PV to go by, the old provisioner may be at work on the same path.
	provisioner := volume.MinikubeProvisioner
	if pv != nil {
		provisioner = volume.Provisioner(pv)
	}
	end, ok := a.begin(ctx, name, provisioner)
	if !ok {
		return nil
	}
	defer end()
	if departed, ok := a.departed.Load(name); ok {
		return a.reclaimDeparted(departed.(*v1.PersistentVolume))
	}
	var errs []error
	for _, d := range a.disks.withPending(name) {
		errs = append(errs, a.settle(ctx, d, name))
	}
	if pv != nil && a.tends(pv) {
		errs = append(errs, a.expand(ctx, pv))
		if a.role.owns(pv) {
			errs = append(errs, a.keepRecord(pv), a.warnIfLost(pv), a.keepFinalizer(ctx, pv))
		}
	}
	return errors.Join(errs...)
}

// tends gives the leader those of our PVs that name no node, so that they too can be expanded.
func (a *agent) tends(pv *v1.PersistentVolume) bool {
	return volume.Serves(volume.Provisioner(pv)) && (a.role.owns(pv) || volume.LocationOf(pv).Unknown() && a.role.Leads())
}

func (a *agent) settle(ctx context.Context, d *disk, name string) error {
	if len(a.caches.waitingClaims(name)) == 0 {
		a.copies.stop(name)
	}
	if a.copies.running(name) {
		return nil // its end brings us back
	}
	disk, err := d.open()
	if err != nil {
		return d.explain(err)
	}
	if pv := kube.Get[v1.PersistentVolume](a.caches.volumes, name); pv != nil {
		return a.settleWith(disk, pv)
	}
	return a.settleWithoutPV(ctx, disk, name)
}

// warnIfLost says so when the data of a PV that we made is not where the PV points.
func (a *agent) warnIfLost(pv *v1.PersistentVolume) error {
	if a.node.RootIDHere(pv) == "" {
		return nil
	}
	d := a.disks.holding(volume.Dir(pv))
	disk, err := d.open()
	if err != nil {
		return d.explain(err)
	}
	claim := pv.Spec.ClaimRef
	bound := pv.Status.Phase == v1.VolumeBound && claim != nil
	switch otherRoot := a.onOtherRoot(pv, disk); {
	case otherRoot && bound:
		a.events.Warn(claim, claim.UID, kube.ReasonRootChanged, otherRootMessage(pv, disk))
	case otherRoot:
		a.events.Warn(pv, pv.UID, kube.ReasonRootChanged, otherRootMessage(pv, disk))
	case bound && volume.RootID(pv) == disk.ID() && a.isMissing(disk, pv):
		a.events.Warn(claim, claim.UID, kube.ReasonDirectoryMissing, fmt.Sprintf("The directory %q of volume %s is gone, and is not made again empty. "+
			"Put it back from a backup; or, if the data is lost, delete the claim and make it again.", volume.Dir(pv), pv.Name))
	}
	return nil
}

// isMissing reports true only when it is certain that the root has nothing at a PV's path.
func (a *agent) isMissing(disk *store.Store, pv *v1.PersistentVolume) bool {
	relative, within := volume.Within(disk.Path(), volume.Dir(pv))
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
	if a.lostClaims()[name] != nil {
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
	if dir := disk.Path() + "/" + relative; a.takenBy(dir) != nil || rival != nil && a.node.MayHold(rival) && volume.Dir(rival) == dir {
		return disk.LetGo(name)
	}
	defer a.takeStockSoon()
	defer a.disks.at(disk.Path()).purgeSoon()
	return disk.Undo(name)
}

// onOtherRoot reports whether a PV of this node was made on a root that is not the present one.
func (a *agent) onOtherRoot(pv *v1.PersistentVolume, disk *store.Store) bool {
	id := a.node.RootIDHere(pv)
	return id != "" && id != disk.ID()
}

func otherRootMessage(pv *v1.PersistentVolume, disk *store.Store) string {
	return fmt.Sprintf("Volume %s was made on the root with ID %q, but %q now has ID %q: a disk is not mounted, or the folder was wiped. "+
		"Nothing is removed or made again. Mount the disk; or, if the data is lost, delete the claim and the PV and make the claim again.",
		pv.Name, volume.RootID(pv), disk.Path(), disk.ID())
}
