package volumes

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// remnant is data that stays on a node after `move --from`, and would be lost with the node.
type remnant struct {
	what, cure string
	neededBy   *v1.PersistentVolumeClaim // nil if no claim needs the data
}

// whatStays returns a line for everything on the node in From. The error says why that node must not be deleted yet.
// In a dry run, the claims that would move are left out.
func (s state) whatStays(o MoveOptions, moving []boundClaim) (lines []string, err error) {
	var remnants []remnant
	for _, pv := range s.Volumes {
		wouldMove := o.DryRun && slices.ContainsFunc(moving, func(b boundClaim) bool { return b.pv.Name == pv.Name })
		if !wouldMove && s.isOnlyOn(pv, o.From) {
			remnants = append(remnants, s.remnantOfPV(pv))
		}
	}
	agent := s.Agents.On(o.From)
	for _, left := range s.Inventories[o.From].Leftovers {
		if !left.Shared {
			remnants = append(remnants, s.remnantOfLeftover(left))
		}
	}
	var needed []string
	for _, r := range remnants {
		need := ""
		if claim := r.neededBy; claim != nil {
			need = ", and claim " + cluster.Key(claim) + " needs it"
			if o.isIn(claim.Namespace, claim.Name) && !slices.Contains(needed, cluster.Key(claim)) {
				needed = append(needed, cluster.Key(claim))
			}
		}
		lines = append(lines, fmt.Sprintf("%s stays on node %s%s. %s", r.what, o.From, need, r.cure))
	}
	switch {
	case needed != nil:
		err = fmt.Errorf("do not delete node %s yet, because it has data for %s: %s",
			o.From, text.Count(len(needed), "claim"), text.Some(needed, ", "))
	case s.NodesByName[o.From] != nil && agent.Node != "" && (agent.Away || agent.InventoryErr != nil || agent.Inventory.Incomplete):
		err = fmt.Errorf("node %s may have more data, because its agent has stopped or cannot list all its trash and orphans; "+
			"run `storage-provisioner doctor -A` before you delete the node", o.From)
	}
	return lines, err
}

// isOnlyOn also finds the PVs of other provisioners and those made by hand, which may select their node by any label.
func (s state) isOnlyOn(pv *v1.PersistentVolume, node string) bool {
	switch {
	case s.Setup.IsSharedPV(pv):
		return false
	case !volume.LocationOf(pv).Unknown():
		return s.nodeOf(pv) == node
	case pv.Spec.NodeAffinity == nil:
		return volume.Dir(pv) != "" && s.nodeOf(pv) == node
	}
	matching := placement.NodesMatchingPV(pv, s.Nodes)
	return len(matching) == 1 && matching[0].Name == node && placement.IsOnOneNode(pv)
}

func (s state) remnantOfPV(pv *v1.PersistentVolume) remnant {
	r := remnant{what: "PV " + pv.Name, cure: exportCure(pv.Name), neededBy: s.claimNeeding(pv.Name)}
	if ref := pv.Spec.ClaimRef; r.neededBy == nil && ref != nil {
		// The PV may be reserved for a claim that Kubernetes has yet to bind.
		claim := s.ClaimsByKey[ref.Namespace+"/"+ref.Name]
		if claim != nil && claim.Spec.VolumeName == "" && cmp.Or(ref.UID, claim.UID) == claim.UID {
			r.neededBy = claim
		}
	}
	if !s.Setup.ServesPV(pv) {
		r.cure = "storage-provisioner did not create that volume, so copy its data yourself."
	} else if claim := r.neededBy; claim != nil {
		r.cure = "To move it once the claim is Bound, run: storage-provisioner move " + cluster.Key(claim)
	}
	return r
}

func (s state) remnantOfLeftover(left protocol.Leftover) remnant {
	r := remnant{what: "The orphan", cure: exportCure(left.Volume)}
	if left.Trashed() {
		r.what = "The trash item"
	}
	r.what = fmt.Sprintf("%s %s of claim %s/%s", r.what, left.Volume, left.Namespace, left.ClaimName())
	if left.HeldFor != "" {
		r.neededBy = s.claimNeeding(left.HeldFor)
	}
	for _, claim := range s.Claims {
		asked := volume.OriginOf(claim).Restore
		restores := claim.Spec.VolumeName == "" && asked != "" && (asked == left.Volume || asked == left.Claim)
		hasLost := claim.Name == left.LostClaim || claim.Spec.VolumeName == left.Volume
		if claim.Namespace == left.Namespace && (restores || hasLost) {
			r.neededBy = claim
		}
	}
	if r.neededBy != nil {
		r.cure = "Run `storage-provisioner doctor " + cluster.Key(r.neededBy) + "` to see how to give the claim its data."
	}
	return r
}

// claimNeeding returns a claim that names a PV, or nil.
func (s state) claimNeeding(pv string) *v1.PersistentVolumeClaim {
	for _, claim := range s.Claims {
		if claim.Spec.VolumeName == pv {
			return claim
		}
	}
	return nil
}

func exportCure(name string) string {
	return "To keep its data, run: storage-provisioner export " + name + " -f FILE"
}
