//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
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
