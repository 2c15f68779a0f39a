//go:build linux

package view

import (
	"cmp"
	"context"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// History is what the API server no longer shows about a volume. It lasts until Forget.
type History struct {
	DeletedPV    *volume.PV    // a PV without a finalizer can be deleted before its data is reclaimed
	DeletedClaim *volume.Claim // the record in the trash gets its last labels and size
	Warning      volume.Code   // what the claim of the PV is being warned about
	served       types.UID     // of another provisioner's PV that was still in use when this agent served its name
	reclaimed    types.UID     // of the PV, once it has no more data to remove
}

// History returns the history of the volume with that PV name.
func (v *View) History(name string) History {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.history[name]
}

// SetWarning notes what the claim of a PV is being warned about, or with "" that it is not.
func (v *View) SetWarning(name string, code volume.Code) {
	v.edit(name, func(h *History) { h.Warning = code })
}

// MarkReclaimed notes that a PV's data has been trashed or released.
func (v *View) MarkReclaimed(pv *volume.PV) {
	v.edit(pv.Name, func(h *History) { h.reclaimed = pv.UID })
}

// IsReclaimed reports whether MarkReclaimed was called for the PV.
func (v *View) IsReclaimed(pv *volume.PV) bool { return v.History(pv.Name).reclaimed == pv.UID }

// ReleasedEarlier reports whether another provisioner's Released PV may have been Released before we served it.
// Its user then had no reason to expect that its data would ever be deleted.
func (v *View) ReleasedEarlier(pv *volume.PV) bool {
	return pv.NeverAdopted() && v.History(pv.Name).served != pv.UID
}

// Forget drops the history of a deleted PV, unless a later PV of that name has replaced it.
func (v *View) Forget(pv *volume.PV) {
	v.edit(pv.Name, func(h *History) {
		if h.DeletedPV == pv {
			*h = History{}
		}
	})
}

func (v *View) edit(name string, change func(*History)) {
	v.mu.Lock()
	defer v.mu.Unlock()
	h := v.history[name]
	before := h
	if change(&h); h != before && v.HistoryChanged != nil {
		v.HistoryChanged(name)
	}
	if h == (History{}) {
		delete(v.history, name)
	} else {
		v.history[name] = h
	}
}

// IsReferenced reports whether a PV of that name exists, is about to be made, or has yet to be reclaimed.
func (v *View) IsReferenced(name string) bool {
	return v.PV(name) != nil || v.History(name).DeletedPV != nil || v.WaitingClaim(name) != nil
}

// Names returns the name of every PV that exists or has a history.
func (v *View) Names() []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.AppendSeq(v.Volumes.GetStore().ListKeys(), maps.Keys(v.history))
}

// Watch keeps the history until ctx ends, and calls changed with the PV name that each change to a
// claim or a PV concerns.
func (v *View) Watch(ctx context.Context, changed func(name string)) {
	claimChanged := func(claim *volume.Claim) {
		changed(claim.PVName())
		if ours := volume.NameForUID(claim.UID); ours != claim.PVName() {
			changed(ours) // the claim was bound to another PV, so a volume that was begun for it is not needed
		}
	}
	kube.Handle(ctx, v.Claims, claimChanged, func(claim *volume.Claim, _ bool) {
		v.edit(claim.VolumeName, func(h *History) {
			if pv := cmp.Or(v.PV(claim.VolumeName), h.DeletedPV); pv != nil && pv.Claim.UID == claim.UID {
				h.DeletedClaim = claim
			}
		})
		claimChanged(claim)
	})
	kube.Handle(ctx, v.Volumes, func(pv *volume.PV) {
		v.edit(pv.Name, func(h *History) {
			// A restore of etcd can make a reclaimed PV Bound again. This handler may be behind the cache.
			if h.DeletedPV = nil; !cmp.Or(v.PV(pv.Name), pv).Reclaimable() {
				h.reclaimed = ""
			}
			switch {
			case pv.RootID != "" || !pv.Served():
			case pv.Phase == v1.VolumeBound:
				h.served = pv.UID
			case !v.MayServe(pv.Provisioner):
				h.served = ""
			}
		})
		changed(pv.Name)
	}, func(pv *volume.PV, final bool) {
		// A state that is not final may hide a change to Retain. While minikube's provisioner holds
		// the lock, it deletes its own PVs and may use their paths again.
		last, mayReclaim := *pv, final && (pv.RootID != "" || v.MayServe(pv.Provisioner))
		last.DeletePolicy = last.DeletePolicy && mayReclaim
		v.edit(pv.Name, func(h *History) { h.DeletedPV = &last })
		changed(pv.Name)
	})
}
