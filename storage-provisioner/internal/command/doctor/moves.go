package doctor

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// This file explains volumes whose node is gone, and moves between nodes.

func (c *claimCheck) checkNodeGone() findings {
	pv := c.pv.object
	if pv.Spec.NodeAffinity == nil || !c.seesNodes || len(c.pv.among(c.Nodes)) > 0 {
		return nil
	}
	if !placement.IsOnOneNode(pv) || c.pv.Shared {
		// An autoscaler may leave a zone without nodes, which does not affect the data.
		return problem("no-node-in-reach",
			"No node is in the zone or group where the volume can be used. The volume's data is not affected.").
			evidence("No node matches the node affinity of PV %s.", pv).
			cure("Add a node that matches the PV's node affinity.").noteIf(c.pods == nil)
	}
	found, holders := c.pv.explainMissingNode()
	if holders == nil {
		return found.cure(
			"If you do not need the data, delete the claim and its pods, and create the claim again. The new claim gets an empty volume.")
	}
	found = found.cure(
		"Otherwise use the command `move` with --to, which points the PV at the node that has the data and copies nothing. " +
			"That node needs a running agent of the full addon, with --sized-volumes for a sized volume.")
	agent := c.Agents.On(holders[0])
	if len(holders) > 1 || agent.Stock || agent.Away || c.pv.IsSized() && agent.Offers == nil {
		return found
	}
	return found.run(c.ownCommand("move", c.key, "--to", agent.Node))
}

// explainMissingNode also returns the nodes that have the PV's root.
func (pv *pvCheck) explainMissingNode() (found findings, holders []string) {
	const id = "node-gone"
	if location := pv.Location; pv.NodesByName[location.Name] != nil || location.Unknown() || !pv.Served() {
		found = problem(id,
			"The volume's node (%s) has left the cluster or lost its labels, so no pod can use the volume.",
			cmp.Or(location.String(), "as given by the PV's node affinity")).
			cure("If the node is restarting, wait for it. Otherwise restore its labels, or add it to the cluster again with the same name, labels and disk.")
	} else {
		holders = filter(cluster.Names(pv.Nodes), func(node string) bool {
			return pv.Inventories[node].HasRoot(pv.RootID)
		})
		found = reported(id, protocol.MissingNode(location.String(), holders))
	}
	return found.evidence("No node matches the node affinity of PV %s.", pv.Name), holders
}

// checkUnclaimedNodeGone is checkNodeGone for a PV of ours that has no claim. That blocks no pod, so it is a note.
func (pv *pvCheck) checkUnclaimedNodeGone() findings {
	isItsNode := func(node *v1.Node) bool { return pv.Location.Is(volume.Node{Name: node.Name, Labels: node.Labels}) }
	canTell := pv.seesNodes && pv.Served() && !pv.Location.Unknown()
	if pv.Phase == v1.VolumeBound || !canTell || slices.ContainsFunc(pv.Nodes, isItsNode) {
		return nil
	}
	found, _ := pv.explainMissingNode()
	return found.noteIf(true).
		cure("If the PV is Released and its reclaim policy is Delete, the addon deletes the PV after two minutes. Any other PV stays until you delete it. The data stays on the disk as an orphan, which you can restore.")
}

// canMove guards every suggestion to copy a volume with the verb move. It asks that verb's own plan, and adds what the
// volume's agent would refuse. to and podsStop are as in volumes.CheckMove.
func (c *claimCheck) canMove(to string, podsStop bool) bool {
	// Only the agent knows whether a class with reuse took over a directory or created it.
	mayBeReused := volume.NeedsExistingData(&v1.PersistentVolumeClaim{}, c.class)
	return !c.pv.hasFault() && !c.pv.Deleting && !mayBeReused && volumes.CheckMove(c.State, c.key, to, podsStop) == nil
}

// cureByJoining adds the cure for volumes that have to be on one node. The largest volume stays where it is, unless
// the others cannot join it.
func (d *diagnosis) cureByJoining(found findings, claims []*claimCheck) findings {
	slices.SortStableFunc(claims, func(a, b *claimCheck) int { return cmp.Compare(b.pv.used.Bytes, a.pv.used.Bytes) })
	for _, staying := range claims {
		node, joined := staying.pv.among(d.Nodes)[:1], found.cure("Move the volumes to one node.")
		canJoin := true
		for _, c := range claims {
			if len(c.pv.among(node)) == 0 {
				joined = joined.run(d.ownCommand("move", c.key, "--to", node[0].Name))
				canJoin = canJoin && c.canMove(node[0].Name, false)
			}
		}
		if canJoin {
			return joined
		}
	}
	return found.cure(
		"Doctor found no way to join the volumes. If another pod uses one of them, stop that pod and run doctor again; `move` with --dry-run names other obstacles. Otherwise create a new claim in a class with volumeBindingMode WaitForFirstConsumer, " +
			"and copy the data of one volume into the new claim. Or use a separate pod for each volume.")
}

// checkOldCopy names the copy that a move has left behind, while its agent keeps it because the PV's node or root is
// lost.
func (c *claimCheck) checkOldCopy() findings {
	newest := find(c.held, func(left protocol.Located) bool {
		return left.HeldFor == c.pv.Name && left.Superseded.Volume == c.pv.Name && left.Namespace == c.Namespace
	})
	id, node := newest.Volume, c.pv.Location.Name
	if id == "" {
		return nil
	}
	return problem("old-copy-held",
		"The volume was moved to node %s, and that node or its disk is gone or not Ready. Node %s keeps the old copy, %s, which lacks whatever was written after the move.",
		text.Quote(node), newest.Node, id).
		evidence("The copy is in the trash, and does not expire meanwhile.").
		cure("Restore the copy under another name with this command. If the newer data will not return, you can instead delete the claim and its pods, and run the command without --name.").
		run(c.ownCommand("restore", id, "-n", c.Namespace, "--name", id)).noteIf(c.NodesByName[node] != nil)
}

// checkMove reports a move that an agent can neither finish nor undo. No pod can mount the volume meanwhile.
func (c *claimCheck) checkMove() (found findings) {
	const id = "move-stuck"
	pv, to := c.pv, c.pv.Move.To
	switch {
	case to != "" && (!isRunning(c.Agents.On(to)) || c.failure != nil):
		found = problem(id,
			"The move to node %s cannot continue, because that node's agent is not running or has reported an error. No pod can mount the volume meanwhile.",
			text.Quote(to)).quoting(c.failure).
			cure("Start that agent or fix the error, and the move finishes automatically. Or cancel the move with this command. The old node still has all the data.").
			run(c.kubectl("annotate", "pv", pv.Name, volume.AnnMove+"-"))
	case to == "" && pv.Move.ID != "" && pv.agent.Away:
		found = problem(id,
			"The agent on node %s stopped while the volume was being moved. No pod can mount the volume until that agent runs again.",
			pv.agent.Node).
			cure("Start that agent. The agent then cancels the move.")
	}
	return found.evidence("PV %s of %s has the annotation %s.", pv.Name, c, volume.AnnMove)
}
