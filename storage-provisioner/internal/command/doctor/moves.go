package doctor

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// canMove reports whether the verb move could take the volumes of these Bound claims to another node.
func (d *diagnosis) canMove(claims []string) bool {
	return len(d.Nodes) > 1 && !slices.ContainsFunc(claims, func(key string) bool {
		pv := d.volumes[d.claims[key].Spec.VolumeName]
		agent := d.agents.Of(pv)
		return !d.Setup.ServesPV(pv) || agent == nil || agent.Stock || d.Setup.IsSharedPV(pv)
	})
}

// commandsToJoin returns the commands that move the volumes of Bound claims to the node of the largest, or nil.
func (d *diagnosis) commandsToJoin(claims []string) (commands []string) {
	if !d.canMove(claims) {
		return nil
	}
	pvOf := func(key string) *v1.PersistentVolume { return d.volumes[d.claims[key].Spec.VolumeName] }
	used := func(key string) int64 { return d.agents.Of(pvOf(key)).Inventory.Volumes[pvOf(key).Name].Bytes }
	node := d.agents.Of(pvOf(slices.MaxFunc(claims, func(a, b string) int { return cmp.Compare(used(a), used(b)) }))).Node
	for _, key := range claims {
		if d.agents.Of(pvOf(key)).Node != node {
			commands = append(commands, d.ownCommand("move", key, "--to", node))
		}
	}
	return commands
}

func indexOldCopies(agents cluster.Agents) map[string][]protocol.Located {
	byPV := map[string][]protocol.Located{}
	for _, agent := range agents {
		for _, left := range agent.Inventory.Leftovers {
			if pv := left.HeldFor; pv != "" && pv == left.Superseded.Volume && !agent.Away {
				byPV[pv] = append(byPV[pv], protocol.Located{Leftover: left, Node: agent.Node})
			}
		}
	}
	return byPV
}

// checkOldCopy names the copy that a move has left behind, while its agent holds it because the PV's node is lost.
func (d *diagnosis) checkOldCopy(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) []Finding {
	var newest protocol.Located
	for _, left := range d.oldCopies[pv.Name] {
		if left.Namespace == claim.Namespace && left.Deleted.After(newest.Deleted) {
			newest = left
		}
	}
	if newest.Volume == "" {
		return nil
	}
	node, restore := volume.LocationOf(pv).Name, []string{"restore", newest.Volume, "-n", claim.Namespace}
	return asList(Finding{
		ID: "old-copy-held", isNote: d.nodes[node] != nil,
		Cause: fmt.Sprintf("The volume was moved to node %s, which is deleted or not Ready. Node %s keeps the old copy, %s, "+
			"which lacks whatever was written after the move.", text.Quote(node), newest.Node, newest.Volume),
		Evidence: evidencef("The copy has been in the trash for %s, and does not expire meanwhile.", d.Age(newest.Deleted)),
		Cure: "If the node will not return, delete the claim and its pods, and run `" + d.ownCommand(restore...) +
			"` to create the claim again from the old copy. Or restore the copy under another name with this command.",
		Commands: []string{d.ownCommand(append(restore, "--as", newest.Volume)...)},
	})
}

// checkMove reports a move that an agent can neither finish nor undo. No pod can mount the volume meanwhile.
func (d *diagnosis) checkMove(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) []Finding {
	to, obstacle := volume.MoveOf(pv).To, "The agent on that node is not running."
	evidence := evidencef("PV %s of %s has the annotation %s.", pv.Name, cluster.Key(claim), volume.AnnMove)
	if old := d.agents.Of(pv); to == "" && volume.MoveOf(pv).ID != "" && old != nil && old.Away {
		return asList(Finding{
			ID: "move-stuck", Cause: fmt.Sprintf("The agent on node %s stopped while the volume was being moved. No pod can mount the volume until that agent runs again.", old.Node),
			Evidence: evidence, Cure: "Start that agent. The agent then cancels the move.",
		})
	} else if to == "" {
		return nil
	} else if agent := d.agents.On(to); agent.Node != "" && !agent.Away {
		failure := last(d.events.withReason(claim.UID, kube.ReasonProvisioningFailed))
		if failure == nil {
			return nil
		}
		obstacle = problemOf(failure).Cause
	}
	return asList(Finding{
		ID: "move-stuck", Cause: fmt.Sprintf("The volume is being moved to node %s, and no pod can mount the volume until the move ends. %s", text.Quote(to), obstacle),
		Evidence: evidence,
		Cure:     "Fix that cause, and the move finishes automatically. Or cancel the move with this command. The old node still has all the data.",
		Commands: []string{d.kubectl("annotate", "pv", pv.Name, volume.AnnMove+"-")},
	})
}
