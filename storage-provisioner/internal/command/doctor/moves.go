package doctor

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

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
			evidence("PV %s needs a node with %s.", pv, toJSON(pv.Spec.NodeAffinity.Required.NodeSelectorTerms)).
			cure("Add a node that matches the PV's node affinity.").noteIf(c.pods == nil)
	}
	found, holders := c.pv.explainMissingNode()
	if holders == nil {
		return found.cure(
			"If you do not need the data, delete the claim and its pods, and create the claim again. The new claim gets an empty volume.")
	}
	found = found.cure(
		"Otherwise use the command `move`, which points the PV at the node that has the data and copies nothing.")
	for _, node := range holders {
		if agent := c.Agents.On(node); agent.Stock || agent.Away || c.pv.IsSized() && agent.Offers == nil {
			return found.cure(
				"That command needs an agent of the full addon to be running on node %s, with --sized-volumes for a sized volume. %s",
				node, c.installAdvice())
		}
	}
	if len(holders) == 1 {
		return found.run(c.ownCommand("move", c.key, "--to", holders[0]))
	}
	return found.cure("Choose the node with `%s`.", c.ownCommand("move", c.key, "--to", "NODE"))
}

// explainMissingNode also returns the nodes that have the PV's root.
func (pv *pvCheck) explainMissingNode() (found findings, holders []string) {
	const id = "node-gone"
	switch location := pv.Location; {
	case pv.NodesByName[location.Name] != nil:
		found = problem(id,
			"The labels of node %s no longer match the volume's node affinity, so no pod can use the volume.",
			location.Name).
			cure("Restore the node's labels.")
	case location.Unknown() || !pv.Served():
		found = problem(id, "The volume's node (%s) is not in the cluster, so no pod can use the volume.",
			cmp.Or(location.String(), "as given by the PV's node affinity")).
			cure("If the node is restarting, wait for it. Otherwise add the node to the cluster again, with the same name, labels and disk.")
	default:
		holders = filter(objectNames(pv.Nodes), func(node string) bool {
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

// whyNoMove guards every suggestion to copy a volume with the verb move. It asks that verb's own plan, and adds what
// the volume's agent would refuse. to and podsStop are as in volumes.CheckMove.
func (c *claimCheck) whyNoMove(to string, podsStop bool) findings {
	const lead = "`move` cannot be used for %s: "
	// Only the agent knows whether a class with reuse took over a directory or created it.
	mayBeReused := volume.NeedsExistingData(&v1.PersistentVolumeClaim{}, c.class)
	if c.pv.hasFault() || c.pv.Deleting || mayBeReused {
		return note("", lead+"the volume has another problem, is being deleted, or is of a class with reuse.", c)
	} else if err := volumes.CheckMove(c.State, c.key, to, podsStop); err != nil {
		return note("", lead+"%v.", c, err)
	}
	return nil
}

// cureByJoining adds the cure for volumes that have to be on one node. The largest volume stays where it is, unless
// the others cannot join it.
func (d *diagnosis) cureByJoining(found findings, claims []*claimCheck) findings {
	slices.SortStableFunc(claims, func(a, b *claimCheck) int { return cmp.Compare(b.pv.used.Bytes, a.pv.used.Bytes) })
	for _, staying := range claims {
		node, joined := staying.pv.among(d.Nodes)[:1], found.cure("Move the volumes to one node.")
		var refusals findings
		for _, c := range claims {
			if len(c.pv.among(node)) == 0 {
				joined = joined.run(d.ownCommand("move", c.key, "--to", node[0].Name))
				refusals.add(c.whyNoMove(node[0].Name, false))
			}
		}
		if refusals == nil {
			return joined
		}
		found = found.citing(refusals)
	}
	return found.cure(
		"If you can remove what keeps `move` from working, do that and run doctor again. Otherwise create a new claim in a class with volumeBindingMode WaitForFirstConsumer, " +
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
		evidence("The copy has been in the trash for %s, and does not expire meanwhile.", c.Age(newest.Deleted)).
		cure("If that data will not return, delete the claim and its pods, and run `%s` to create the claim again from the old copy. Or restore the copy under another name with this command.",
			c.ownCommand("restore", id, "-n", c.Namespace)).
		run(c.ownCommand("restore", id, "-n", c.Namespace, "--name", id)).noteIf(c.NodesByName[node] != nil)
}

// checkMove reports a move that an agent can neither finish nor undo. No pod can mount the volume meanwhile.
func (c *claimCheck) checkMove() (found findings) {
	const id = "move-stuck"
	pv, to := c.pv, c.pv.Move.To
	blockedBy := func(obstacle string) findings {
		return problem(id,
			"The volume is being moved to node %s, and no pod can mount the volume until the move ends. %s",
			text.Quote(to), obstacle).
			cure("Fix that cause, and the move finishes automatically. Or cancel the move with this command. The old node still has all the data.").
			run(c.kubectl("annotate", "pv", pv.Name, volume.AnnMove+"-"))
	}
	switch {
	case to != "" && !isRunning(c.Agents.On(to)):
		found = blockedBy("The agent on that node is not running.")
	case to != "" && c.failure != nil:
		found = blockedBy(c.failure.Cause)
	case to == "" && pv.Move.ID != "" && pv.agent.Away:
		found = problem(id,
			"The agent on node %s stopped while the volume was being moved. No pod can mount the volume until that agent runs again.",
			pv.agent.Node).
			cure("Start that agent. The agent then cancels the move.")
	}
	return found.evidence("PV %s of %s has the annotation %s.", pv.Name, c, volume.AnnMove)
}
