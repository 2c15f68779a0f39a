package doctor

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// canMove reports whether the verb move could take the volumes of these Bound claims to another node.
func (d *diagnosis) canMove(claims []string) bool {
	return len(d.Nodes) > 1 && !slices.ContainsFunc(claims, func(key string) bool {
		pv := d.volumes[d.claims[key].Spec.VolumeName]
		agent := d.agents.Of(pv)
		return !volume.Serves(volume.Provisioner(pv)) || agent == nil || agent.Stock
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

// checkMove reports a move that the new node has accepted and cannot finish. No pod can mount the volume meanwhile.
func (d *diagnosis) checkMove(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) []Finding {
	to := volume.MoveOf(pv).To
	if agent := d.agents.On(to); to == "" || agent.Node != "" && !agent.Away {
		return nil
	}
	return asList(Finding{
		ID: "move-stuck", Cause: fmt.Sprintf("The volume is being moved to node %s, whose agent is not running. No pod can mount it meanwhile.", text.Quote(to)),
		Evidence: evidencef("PV %s of %s has the annotation %s.", pv.Name, clusterstate.Key(claim), volume.AnnMove),
		Cure:     "Start that agent, and the move ends by itself. If the node will not return, call the move off. The old node still has all the data.",
		Commands: []string{d.kubectl("annotate", "pv", pv.Name, volume.AnnMove+"-")},
	})
}
