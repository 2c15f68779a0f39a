//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

var (
	errInUse   = errors.New("the data is kept until that PV is deleted")
	errCopying = errors.New("a clone is yet to be copied from it, so the data is kept until that clone is Bound or deleted")
)

// refusal is a reason to keep a volume that trying again will not change.
type refusal struct{ reason, message string }

func (r refusal) Error() string { return r.message }

// ShouldDelete keeps each agent to its own PVs.
func (a *agent) ShouldDelete(_ context.Context, pv *v1.PersistentVolume) bool {
	return a.mayReclaim(pv)
}

// mayReclaim gives a PV that names no node, as the old provisioner's, to whoever has its directory.
func (a *agent) mayReclaim(pv *v1.PersistentVolume) bool {
	if a.role.owns(pv) {
		return true
	}
	disk := a.disks.holding(volume.Dir(pv)).last()
	if disk == nil || !volume.LocationOf(pv).Unknown() || volume.RootID(pv) != "" {
		return false
	}
	relative, _ := volume.Within(disk.Path(), volume.Dir(pv))
	return !a.isMissing(disk, pv) && !disk.Covers(relative)
}

// Delete reclaims a Released PV's directory. When it returns nil, the library deletes the PV.
func (a *agent) Delete(ctx context.Context, cached *v1.PersistentVolume) error {
	end, ok := a.begin(ctx, cached.Name, volume.Provisioner(cached))
	if !ok {
		return errStandingBy
	}
	defer end()
	done := a.isReclaimed(cached) // asked first, since that is forgotten when the PV goes
	// The cache may not show yet that somebody has just set Retain, or bound the PV again.
	pv, err := a.fetchPV(ctx, cached.Name)
	if err != nil {
		return err
	}
	if pv == nil || pv.UID != cached.UID || !volume.Reclaimable(pv) || done && pv.DeletionTimestamp != nil {
		return &controller.IgnoredError{Reason: "the PV has changed"}
	}
	if err = a.reclaim(pv); err == nil {
		return a.dropFinalizer(ctx, pv)
	}
	if volume.LocationOf(pv).Unknown() {
		// Or the leader would conclude that no node has the directory. This is tried again with the rest.
		_ = a.role.patch(ctx, pv, kube.Annotation(volume.AnnNode, a.node.Name))
	}
	if refused, ok := errors.AsType[refusal](err); ok {
		a.events.Warn(pv, pv.UID, refused.reason, refused.message)
		return &controller.IgnoredError{Reason: refused.message}
	}
	return err
}

// reclaimOrOrphan is for a PV that somebody has deleted. With no PV to show that it is waiting,
// data that cannot be removed now becomes an orphan.
func (a *agent) reclaimOrOrphan(pv *v1.PersistentVolume) error {
	err := a.reclaim(pv)
	_, refused := errors.AsType[refusal](err)
	if refused || errors.Is(err, errInUse) || isUnreadable(err) {
		klog.InfoS("Keeping the data of a deleted PV", "pv", pv.Name, "path", volume.Dir(pv), "reason", err)
		return nil
	}
	return err
}

func (a *agent) reclaimDeparted(pv *v1.PersistentVolume) error {
	if err := a.reclaimOrOrphan(pv); err != nil {
		return err
	}
	a.departed.Delete(pv.Name)
	a.reclaimed.Delete(pv.UID)
	a.takeStockSoon()
	return nil
}

func (a *agent) isReclaimed(pv *v1.PersistentVolume) bool {
	_, done := a.reclaimed.Load(pv.UID)
	return done
}

func (a *agent) reclaim(pv *v1.PersistentVolume) error {
	if a.isReclaimed(pv) {
		return nil
	}
	began := time.Now()
	return a.operations.count(opReclaim, began, a.reclaimHere(pv))
}

func (a *agent) reclaimHere(pv *v1.PersistentVolume) error {
	elsewhere := refusal{kube.ReasonFailedDelete, fmt.Sprintf("The data is on another node, and this provisioner serves only node %q. "+
		"Install the full addon, which runs on every node, or remove the directory and the PV by hand.", a.node.Name)}
	d := a.disks.holding(volume.Dir(pv))
	if d == nil && a.node.Excluded(pv) {
		return elsewhere
	} else if d == nil {
		return refusal{kube.ReasonFailedDelete, fmt.Sprintf("The PV's path %q is not a volume's place in the roots %q, so nothing is removed. "+
			"Start the provisioner with the --root that made it, or remove the data and the PV by hand.", volume.Dir(pv), a.node.Roots)}
	}
	disk, err := d.open()
	if err != nil {
		return d.explain(err)
	}
	// A record here outweighs the affinity: the node's name or label may have changed since.
	if recordedHere := volume.RootID(pv) == disk.ID() && disk.Has(pv.Name); !recordedHere && a.node.Excluded(pv) {
		return elsewhere
	}
	if a.onOtherRoot(pv, disk) {
		return refusal{kube.ReasonRootChanged, otherRootMessage(pv, disk)}
	}
	if err := a.settleWith(disk, pv); err != nil {
		return d.explain(err)
	}
	// One at a time: two PVs on one path must not each leave the directory to the other.
	a.reclaiming.Lock()
	defer a.reclaiming.Unlock()
	if a.disks.copying(pv.Name) {
		return errCopying
	}
	if err := a.removeData(disk, pv); errors.Is(err, errInUse) {
		return err
	} else if err != nil {
		return d.explain(err)
	}
	a.reclaimed.Store(pv.UID, true)
	d.purgeSoon()
	a.takeStockSoon()
	return nil
}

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
