//go:build linux

package trash

import (
	"cmp"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// referrers are the claims and PVs that refer to a leftover's data. Trash that has any is not purged.
type referrers struct {
	pv        bool   // the leftover's PV exists again, and does not have the data
	lostClaim string // a claim of the leftover's namespace that names its PV
	earlierPV string // the PV that the data was restored from, if the cluster refers to that PV again
	movedPV   string // the PV that has moved away from this data, if the PV's node or root is lost
}

func (c *Catalog) referrersOf(root *roots.Root, stored store.Leftover) (h referrers) {
	if lost := c.LostClaim(stored); lost != nil {
		h.lostClaim = lost.Name
	}
	h.pv = needsTrash(c.PV(stored.Volume), root.Store())
	for _, earlier := range stored.RestoredFrom() {
		stored.Volume = earlier
		if stored.Item != "" && (needsTrash(c.PV(earlier), root.Store()) || c.LostClaim(stored) != nil) {
			h.earlierPV = earlier
		}
	}
	if pv := c.PV(stored.Superseded.Volume); pv != nil && stored.Superseded.By == volume.ByMove && c.isOnLostDisk(pv) {
		h.movedPV = pv.Name
	}
	return h
}

// isOnLostDisk reports whether a PV that is meant to have data is in a root of this node that has been unmounted or
// swapped, or names another node, which is deleted or is not Ready. A machine that has died keeps its Node until
// somebody deletes that.
func (c *Catalog) isOnLostDisk(pv *volume.PV) bool {
	isElsewhere := !c.IsOnlyAgent && pv.Location.Name != "" && !pv.Location.Is(c.ThisNode)
	node := c.Node(pv.Location.Name)
	isDown := node == nil || placement.Readiness(node) != v1.ConditionTrue
	return !pv.Reclaimable() && (isElsewhere && isDown || c.Locate(pv) == view.OtherRoot)
}

// needsTrash reports whether a PV is meant to have data, and has none outside the trash. Either argument may be nil.
func needsTrash(pv *volume.PV, opened *store.Store) bool {
	return pv != nil && opened != nil && !pv.Reclaimable() && opened.Phase(pv.Name) == store.NoRecord
}

// reason says why trash is held, and how to end that. It is "" if nothing refers to the trash.
func (h referrers) reason(pvName string) string {
	switch {
	case h.lostClaim != "":
		return fmt.Sprintf("Claim %s has lost its PV, so its data is held in the trash. Restore or delete that claim.",
			h.lostClaim)
	case h.pv, h.earlierPV != "":
		return fmt.Sprintf(
			"The cluster refers to PV %s again, so the data that it had is held in the trash. Restore the data under another name, or delete that PV and its claim.",
			cmp.Or(h.earlierPV, pvName))
	case h.movedPV != "":
		return fmt.Sprintf(
			"The node or the disk of PV %s is gone or not Ready, so this old copy of the volume is held in the trash. "+
				"Repair that node, restore this copy, or delete that PV and its claim.", h.movedPV)
	}
	return ""
}

// pendingRestores has the namespace/name of what each Pending claim is waiting to restore.
type pendingRestores map[string]bool

func (c *Catalog) pendingRestores() pendingRestores {
	wanted := pendingRestores{}
	for _, claim := range c.WaitingClaims() {
		if name := volume.OriginOf(claim.Waiting).Restore; name != "" {
			wanted[claim.Namespace+"/"+name] = true
		}
	}
	return wanted
}

func (wanted pendingRestores) include(item Leftover) bool {
	return wanted[item.Claim.Namespace+"/"+item.Claim.Name] || wanted[item.Claim.Namespace+"/"+item.Volume]
}
