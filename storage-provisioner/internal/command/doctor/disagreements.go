package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// This file reports where the cluster and the disks disagree about whose data is where.

func indexLeftovers(agents cluster.Agents) map[string][]protocol.Located {
	byName := map[string][]protocol.Located{}
	for _, agent := range agents {
		for _, left := range agent.Inventory.Leftovers {
			byName[left.Volume] = append(byName[left.Volume], protocol.Located{Leftover: left, Node: agent.Node})
		}
	}
	return byName
}

// checkAgentWarning reports what the agent of a Bound PV currently warns about, unless checkVolumeData covers it.
func (d *diagnosis) checkAgentWarning(pv *v1.PersistentVolume) []Finding {
	agent := d.agents.Of(pv)
	if agent == nil || agent.Away || pv.Status.Phase != v1.VolumeBound || pv.Spec.ClaimRef == nil {
		return nil
	}
	ref, isHeld := pv.Spec.ClaimRef, slices.ContainsFunc(d.leftovers[pv.Name], func(left protocol.Located) bool { return left.HeldByPV })
	f := Finding{Volumes: []string{pv.Name}, Cure: "`" + d.kubectl("-n", ref.Namespace, "describe", "pvc", ref.Name) + "` shows the agent's Warning."}
	reason := kube.ReasonRecordUnreadable
	switch code := agent.Inventory.Volumes[pv.Name].Warning; {
	case code == volume.CodeVolumeConflict:
		return d.conflict(pv, agent, isHeld)
	case code == volume.CodeRecordUnreadable:
		f.ID, f.Cause = "record-unreadable", "The volume's metadata file cannot be read, so the agent cannot delete, clone or restore the volume."
	case code == volume.CodeDirectoryMissing && isHeld:
		f.ID, f.Cause, reason = "data-in-trash", "The volume's data is in the trash, and the agent cannot move the data back.", kube.ReasonDirectoryMissing
	default:
		return nil
	}
	f.Evidence = evidencef("The agent on node %s reports this for PV %s.", agent.Node, pv.Name)
	if event := last(d.events.withReason(ref.UID, reason)); event != nil {
		f.Evidence, f.Cure = append(f.Evidence, messageOf(event)), "Fix the cause that the agent's Warning describes. The agent then continues automatically."
	}
	return forClaim(ref.Namespace+"/"+ref.Name, asList(f))
}

// conflict reports a PV that points at what is not its own volume, for its claim and for the claims that share the directory.
func (d *diagnosis) conflict(pv *v1.PersistentVolume, agent *cluster.Agent, isHeld bool) (found []Finding) {
	ref, dir := pv.Spec.ClaimRef, volume.Dir(pv)
	f := Finding{
		ID: "volume-conflict", Cause: fmt.Sprintf("A PV points at the directory %q on node %s, but the data in that directory does not belong to the PV.", dir, agent.Node),
		Cure: fmt.Sprintf("Stop the pods of claim %s/%s. `%s` shows a Warning that says how to resolve the conflict.", ref.Namespace, ref.Name, d.kubectl("-n", ref.Namespace, "describe", "pvc", ref.Name)),
	}
	if isHeld {
		f.Cure = fmt.Sprintf("Stop the pods of claim %s/%s. That claim's own data is kept in the trash. Restore the data under a new name with `%s`. Then delete the old claim, which deletes no data.",
			ref.Namespace, ref.Name, d.ownCommand("restore", pv.Name, "--as", "NAME"))
	}
	for _, user := range d.Volumes {
		other, claim := volume.Dir(user), user.Spec.ClaimRef
		overlaps := other != "" && (strings.HasPrefix(other+"/", dir+"/") || strings.HasPrefix(dir, other+"/"))
		if overlaps && claim != nil && user.Status.Phase == v1.VolumeBound && d.Setup.ServesPV(user) && d.agents.Of(user) == agent {
			f.Volumes, f.Evidence = []string{user.Name}, evidencef("PV %s of the claim %s/%s points at %q.", user.Name, claim.Namespace, claim.Name, other)
			found = append(found, forClaim(claim.Namespace+"/"+claim.Name, asList(f))...)
		}
	}
	return found
}

// checkCopiedRoots leaves out the agents that are not running, whose disks may have moved to another node.
func (d *diagnosis) checkCopiedRoots() (found []Finding) {
	running := slices.DeleteFunc(slices.Clone(d.agents), func(agent cluster.Agent) bool { return agent.Away }).Inventories(nil)
	shared := protocol.DuplicateRootIDs(running)
	for _, id := range slices.Sorted(maps.Keys(shared)) {
		f := Finding{
			ID: "root-copied", Cause: "The nodes " + text.Some(shared[id], ", ") + " have roots with the same ID, which happens when a virtual machine is cloned. Each volume's data is up to date only on the node that its PV names.",
			Cure: "On each node that has a copy, delete the file .storage-provisioner/root.json in the copied root. The agent then gives the root a new ID, and keeps serving its own volumes. " +
				"The copied data stays on the disk. After a volume's PV has been deleted, you can delete the copy with `" + d.ownCommand("discard", "PV", "--node", "NODE") + "`.",
		}
		for _, node := range shared[id] {
			for _, disk := range running[node].Disks {
				if disk.RootID == id {
					f.Evidence = append(f.Evidence, evidencef("The root %s on node %s has the ID %s.", disk.Root, node, id)...)
				}
			}
		}
		found = append(found, f)
	}
	return found
}

// noteIDs has the reasons of our Warnings that report one moment, so that only their events can show them.
var noteIDs = map[string]string{
	kube.ReasonPurgedEarly: "trash-purged-early", kube.ReasonRestrictedNode: "restricted-node",
}

// checkPastWarnings returns a note for each such Warning, unless its claim is gone.
func (d *diagnosis) checkPastWarnings() (found []Finding) {
	for _, event := range d.Events {
		id, object := noteIDs[event.Reason], event.InvolvedObject
		if id == "" {
			continue
		}
		key, problem := object.Namespace+"/"+object.Name, problemOf(event)
		f := Finding{ID: id, Cause: "storage-provisioner has sent the Warning " + event.Reason + ".", Cure: problem.Cure}
		if claim := d.claims[key]; claim != nil && claim.UID == object.UID {
			f.Evidence = evidencef("%s, %s ago: %s", key, d.Age(cluster.LastSeen(event)), problem.Cause)
			found = append(found, forClaim(key, asNote(f))...)
		} else if object.Namespace == "" {
			f.Volumes, f.Evidence = []string{object.Name}, evidencef("%s ago: %s", d.Age(cluster.LastSeen(event)), problem.Cause)
			found = append(found, asNote(f)...)
		}
	}
	return found
}
