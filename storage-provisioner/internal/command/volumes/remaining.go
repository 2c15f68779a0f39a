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

// whatStays returns a line for everything on the node in From, or in its FromRoot. The error says why that must not be
// deleted yet. In a dry run, the claims that would move are left out.
func (s state) whatStays(o MoveOptions, moving []boundClaim) (lines []string, err error) {
	var needed []string
	from, agent := place(o.From, o.FromRoot), s.Agents.On(o.From)
	// neededBy is nil if no claim needs the data.
	stays := func(what, cure string, neededBy *v1.PersistentVolumeClaim) {
		line := what + " stays on " + from
		if neededBy != nil {
			key := cluster.Key(neededBy)
			if line += ", and claim " + key + " needs it"; o.isIn(neededBy) && !slices.Contains(needed, key) {
				needed = append(needed, key)
			}
		}
		lines = append(lines, line+". "+cure)
	}
	for _, object := range s.Volumes {
		pv := s.pv(object.Name)
		if wouldMove := o.DryRun && hasVolume(moving, pv.Name); !wouldMove && s.isOnlyOn(pv, o.From) &&
			isInRoot(pv.Dir, o.FromRoot) {
			stays(s.remainingPV(pv))
		}
	}
	firstRoot := cmp.Or(agent.Paths()...)
	for _, left := range s.Inventories[o.From].Leftovers {
		if root := cmp.Or(left.Root, firstRoot); !left.Shared && isInRoot(root, o.FromRoot) {
			stays(s.remainingLeftover(left))
		}
	}
	mayHaveMore := agent.Away || agent.InventoryErr != nil || agent.Inventory.Incomplete
	switch {
	case needed != nil:
		err = fmt.Errorf("do not delete %s yet, because it has data for %s: %s",
			from, text.Count(len(needed), "claim"), text.Some(needed, ", "))
	case mayHaveMore && !s.isGone(o.From):
		err = fmt.Errorf(
			"%s may have more data, because its agent has stopped or cannot list all its trash and orphans; "+
				"run `storage-provisioner doctor -A` before you delete it", from)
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

func (s state) remainingPV(pv *volume.PV) (what, cure string, neededBy *v1.PersistentVolumeClaim) {
	cure, neededBy = exportCure(pv.Name), s.claimNeeding(pv.Name)
	// The PV may be reserved for a claim that Kubernetes has yet to bind.
	if claim := s.ClaimsByKey[pv.Claim.Key()]; claim != nil && claim.Spec.VolumeName == "" && pv.MayFit(claim) {
		neededBy = cmp.Or(neededBy, claim)
	}
	if !pv.Served() {
		cure = "storage-provisioner did not create that volume, so copy its data yourself."
	} else if neededBy != nil {
		cure = "To move it once the claim is Bound, run: storage-provisioner move " + cluster.Key(neededBy)
	}
	return "PV " + pv.Name, cure, neededBy
}

func (s state) remainingLeftover(left protocol.Leftover) (what, cure string, neededBy *v1.PersistentVolumeClaim) {
	if what, cure = "The orphan", exportCure(left.Volume); left.Trashed() {
		what = "The trash item"
	}
	if left.HeldFor != "" {
		neededBy = s.claimNeeding(left.HeldFor)
	}
	for _, claim := range s.Claims {
		asked := volume.OriginOf(claim).Restore
		restores := claim.Spec.VolumeName == "" && asked != "" && (asked == left.Volume || asked == left.Claim)
		hasLost := claim.Name == left.LostClaim || claim.Spec.VolumeName == left.Volume
		if claim.Namespace == left.Namespace && (restores || hasLost) {
			neededBy = claim
		}
	}
	if neededBy != nil {
		cure = "Run `storage-provisioner doctor " + cluster.Key(neededBy) + "` to see how to give the claim its data."
	}
	return fmt.Sprintf("%s %s of claim %s/%s", what, left.Volume, left.Namespace, left.ClaimName()), cure, neededBy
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
