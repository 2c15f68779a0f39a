package volumes

import (
	"cmp"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// whatStays returns a line for everything on the node in From, or in its FromRoot. The error says why that must not be
// deleted yet. The claims that a dry run would move are left out.
func (s state) whatStays(o MoveOptions, wouldMove []boundClaim) (lines []string, err error) {
	needed := sets.New[string]()
	from, agent := place(o.From, o.FromRoot), s.Agents.On(o.From)
	// neededBy is nil if no claim needs the data.
	stays := func(what string, neededBy *v1.PersistentVolumeClaim) {
		line := what + " stays on " + from
		if neededBy != nil {
			if line += ", and claim " + cluster.Key(neededBy) + " needs it"; o.isIn(neededBy) {
				needed.Insert(cluster.Key(neededBy))
			}
		}
		lines = append(lines, line+".")
	}
	for _, object := range s.Volumes {
		pv := s.pv(object.Name)
		if !hasVolume(wouldMove, pv.Name) && s.isOnlyOn(pv, o.From) && isInRoot(pv.Dir, o.FromRoot) {
			stays("PV "+pv.Name, s.claimNeedingPV(pv))
		}
	}
	firstRoot := cmp.Or(agent.Paths()...)
	for _, left := range s.Inventories[o.From].Leftovers {
		if root := cmp.Or(left.Root, firstRoot); !left.Shared && isInRoot(root, o.FromRoot) {
			stays(fmt.Sprintf("The data of claim %s/%s in %s", left.Namespace, left.ClaimName(), left.Volume),
				s.claimNeedingLeftover(left))
		}
	}
	if lines != nil {
		lines = append(lines,
			"To keep such data, run `storage-provisioner export NAME -f FILE`. Copy another provisioner's volume yourself.")
	}
	mayHaveMore := agent.Away || agent.InventoryErr != nil || agent.Inventory.Incomplete
	switch {
	case len(needed) > 0:
		err = fmt.Errorf(
			"do not delete %s yet, because it has data for %s; move or copy that data, and run `storage-provisioner doctor -A` for a claim that is not Bound",
			from, describeClaims(sets.List(needed)))
	case mayHaveMore && !s.isGone(o.From):
		err = fmt.Errorf(
			"%s may have more data, because its agent has stopped or cannot list all its trash and orphans; run `storage-provisioner doctor -A` before you delete it",
			from)
	}
	return lines, err
}

// isOnlyOn also finds the PVs of other provisioners and those made by hand, which may select their node by any label.
func (s state) isOnlyOn(pv *volume.PV, node string) bool {
	object := s.PVsByName[pv.Name]
	switch {
	case pv.Shared:
		return false
	case !pv.Location.Unknown():
		return s.nodeOf(pv) == node
	case object.Spec.NodeAffinity == nil:
		return pv.Dir != "" && s.nodeOf(pv) == node
	}
	matching := placement.NodesMatchingPV(object, s.Nodes)
	return len(matching) == 1 && matching[0].Name == node && placement.IsOnOneNode(object)
}

// claimNeedingPV returns a claim that names a PV, or that the PV is reserved for, or nil.
func (s state) claimNeedingPV(pv *volume.PV) *v1.PersistentVolumeClaim {
	for _, claim := range s.Claims {
		isReserved := claim.Spec.VolumeName == "" && cluster.Key(claim) == pv.Claim.Key() && pv.MayFit(claim)
		if claim.Spec.VolumeName == pv.Name || isReserved {
			return claim
		}
	}
	return nil
}

// claimNeedingLeftover returns a claim that asks for a leftover, has lost it, or holds it as its old copy, or nil.
func (s state) claimNeedingLeftover(left protocol.Leftover) *v1.PersistentVolumeClaim {
	for _, claim := range s.Claims {
		asked, pv := volume.OriginOf(claim).Restore, claim.Spec.VolumeName
		restores := pv == "" && asked != "" && (asked == left.Volume || asked == left.Claim)
		hasLost := claim.Name == left.LostClaim || pv == left.Volume
		if claim.Namespace == left.Namespace && (restores || hasLost) || pv != "" && pv == left.HeldFor {
			return claim
		}
	}
	return nil
}
