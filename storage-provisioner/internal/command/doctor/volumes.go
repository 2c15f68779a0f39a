package doctor

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// This file compares the Bound claims with what the agents report about their volumes and roots.

// pvCheck is a PV, with what its agent reports about it.
type pvCheck struct {
	*diagnosis
	*volume.PV
	object *v1.PersistentVolume

	agent    cluster.Agent // zero unless the PV is ours
	watched  bool          // the agent is running, so its figures are current
	disk     protocol.Disk // zero if the volume is in none of the agent's roots
	used     protocol.Usage
	measured bool
}

// newPVCheck returns nil for nil.
func (d *diagnosis) newPVCheck(object *v1.PersistentVolume) *pvCheck {
	if object == nil {
		return nil
	}
	pv := &pvCheck{diagnosis: d, PV: d.Setup.SummarizePV(object), object: object}
	if listed := d.Agents.Of(object); listed != nil && pv.Served() {
		pv.agent = d.Agents.On(listed.Node)
	}
	pv.watched = isRunning(pv.agent)
	pv.used, pv.measured = pv.agent.Inventory.Volumes[pv.Name]
	pv.disk, _ = pv.agent.Inventory.DiskOf(pv.Dir)
	return pv
}

func (pv *pvCheck) isRetained() bool {
	return pv.object.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimRetain
}

// hasFault reports whether doctor has a finding that puts the volume's data out of its running agent's reach.
func (pv *pvCheck) hasFault() bool {
	isOnlyInPod := pv.disk.Volatile == protocol.InContainer || pv.inEmptyDir(pv.agent.Node, pv.disk.Root)
	hasBadRoot := pv.disk.Root == "" || pv.disk.Hangs() || isOnlyInPod
	return pv.watched && (hasBadRoot || !pv.used.Known() || pv.used.Warning != "")
}

// among returns the nodes that satisfy the PV's node affinity.
func (pv *pvCheck) among(nodes []*v1.Node) []*v1.Node {
	return placement.NodesMatchingPV(pv.object, nodes)
}

func (d *diagnosis) checkPV(object *v1.PersistentVolume) findings {
	pv := d.newPVCheck(object)
	return first(pv.checkUnclaimedNodeGone(), pv.checkReleased()).forPV(pv.Name, strings.Trim(pv.Claim.Key(), "/"))
}

func (c *claimCheck) checkBound() (found findings) {
	if e := c.events.latest(kube.ReasonResizeFailed); e != nil && volume.NeedsExpansion(c.PersistentVolumeClaim) {
		found = reportedBy("resize-stuck", e).prefixed("The claim has not been expanded: ")
	}
	if c.mayBeOurs() {
		found.add(c.checkSettings())
	}
	if !c.seesPVs {
		found.add(c.checkBoundByEvents())
	} else if c.pv != nil {
		found.add(c.checkMove(), c.checkNodeGone(), c.checkOldCopy(), c.checkRoot())
	}
	return found
}

// checkRoot checks the root that has the claim's volume, and then the volume.
func (c *claimCheck) checkRoot() findings {
	pv := c.pv
	if c.IsOutsideRoots(pv.object) {
		return problem("outside-roots",
			"The volume is outside every root, so no agent can tell whether its directory exists, measure it, copy it, or delete it with its claim.").
			evidence("%s is at %s. The command `status` shows the roots.", c, pv.Dir).cure(cluster.AddRoot)
	} else if !pv.watched || pv.disk.Root == "" {
		return nil
	}
	found := c.checkDisk(pv.agent, pv.disk)
	if found.is(idDiskNearlyFull) && c.canMove("", true) {
		found = found.evidence("Another node has room for %s. Stop its pods and run `%s` to move it.",
			c, c.ownCommand("move", c.key))
	}
	return slices.Concat(found, c.checkData().evidence("The path of %s is %s.", c, pv.Dir))
}

const (
	idDiskNearlyFull = "disk-nearly-full"
	raiseRequest     = "Delete some data, or increase the claim's storage request."
)

func (c *claimCheck) checkData() findings {
	pv, used, request := c.pv, c.pv.used, volume.Requested(c.PersistentVolumeClaim)
	switch {
	case used.Problem == protocol.OtherRoot:
		return problem("root-changed",
			"The root on node %s is not the root in which the volume was created. Either a disk is not mounted, or the root was wiped.",
			pv.agent.Node).
			cure("Mount the disk. If the data is lost, delete the claim and its PV, and create the claim again.")
	case used.Problem == protocol.Missing:
		if slices.ContainsFunc(pv.agent.Inventory.Leftovers, func(left protocol.Leftover) bool {
			return left.Volume == pv.Name
		}) {
			return nil // the data is in the trash, so the cure below would give up data that exists
		}
		return problem("directory-missing", "The volume's directory is missing on node %s.", pv.agent.Node).
			cure("Check whether the command `volumes -A` lists the volume's data as held in the trash. If it does not, restore the directory from a backup. If the data is lost, delete the claim and create it again.")
	case used.Mount != "":
		return note("mount-point",
			"The volume is a mount point, or lies under one, so it cannot be measured, moved, rolled back or deleted.").
			evidence("Node %s has a filesystem mounted at %s.", pv.agent.Node, text.Quote(used.Mount)).
			cure(protocol.MountCure)
	case pv.IsSized():
		return c.checkSizedVolume(used)
	case request.CmpInt64(used.Bytes) < 0:
		return note("over-request",
			"The volume uses more space than its claim requests. The volume keeps working, because a directory volume has no size limit.").
			evidence("%s uses %s and requests %s.", c, text.Bytes(used.Bytes), request).cure(raiseRequest)
	}
	return nil
}

// checkSizedVolume learns from the inventory whether a problem lasts, and from the agent's Warning what its cause is.
func (c *claimCheck) checkSizedVolume(used protocol.Usage) (found findings) {
	if used.Problem == protocol.NotMounted {
		return problem(idNotMounted, "The volume is not mounted or attached on its node, so its pods cannot start.").
			quoting(c.events.latest(kube.ReasonCannotMount)).
			cure("The agent does that soon after a reboot. If the problem lasts, fix the cause in the claim's Warning.")
	}
	if e := c.events.latest(kube.ReasonReservationLost); e != nil && used.Known() &&
		c.pv.Capacity.CmpInt64(used.OnDisk) > 0 {
		found = reportedBy("reservation-lost", e)
	}
	if inside := used.Filesystem(); inside.NearlyFull() {
		found.add(problem("volume-nearly-full", "The volume is nearly full. Writes will fail when the volume is full.").
			evidence("In %s, %s.", c, inside.Left()).cure(raiseRequest))
	}
	return found
}

// checkAgentWarning reports what the volume's agent currently warns about, unless checkData covers it.
func (c *claimCheck) checkAgentWarning() (found findings) {
	pv, describe := c.pv, c.kubectlOn("describe", "pvc", c)
	isHeld := func(left protocol.Located) bool { return left.Volume == pv.Name && left.HeldByPV }
	switch code := pv.used.Warning; {
	case !pv.watched:
	case code == volume.CodeVolumeConflict:
		return c.conflict().cure(
			"`%s` shows a Warning that says how to resolve the conflict. If that claim's own data is held in the trash, the command `restore %s --name NAME` brings it back.",
			describe, pv.Name)
	case code == volume.CodeRecordUnreadable:
		found = problem("record-unreadable",
			"The volume's metadata file cannot be read, so the agent cannot delete, clone or restore the volume.")
	case code == volume.CodeDirectoryMissing && slices.ContainsFunc(c.held, isHeld):
		found = problem("data-in-trash", "The volume's data is in the trash, and the agent cannot move the data back.")
	}
	return found.evidence(reportedByAgent, pv.agent.Node).forPV(pv.Name, "").forClaim(c.key).
		cure("Fix the cause in the agent's Warning, which `%s` shows. The agent then continues automatically.",
			describe)
}

// conflict reports a PV that points at data which is not its own, for every claim that shares the directory.
func (c *claimCheck) conflict() (found findings) {
	dir, node := c.pv.Dir, c.pv.agent.Node
	for _, other := range c.bound {
		if pv := other.pv; pv.agent.Node == node && (isAtOrBelow(pv.Dir, dir) || isAtOrBelow(dir, pv.Dir)) {
			found.add(
				problem("volume-conflict",
					"A PV points at the directory %q on node %s, but the data in that directory does not belong to the PV.",
					dir, node).
					evidence("PV %s of the claim %s points at %q.",
						pv.Name, other, pv.Dir).forPV(pv.Name, "").forClaim(other.key))
		}
	}
	return found.cure("Stop the pods of claim %s.", c)
}

func isAtOrBelow(path, dir string) bool {
	return dir != "" && strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

const reportedByAgent = "The agent on node %s reports this."

// checkRoots checks a running agent's roots, including those that hold no volume yet.
func (d *diagnosis) checkRoots(agent cluster.Agent) (found findings) {
	for _, disk := range agent.Inventory.Disks {
		found.add(d.checkDisk(agent, disk))
		if disk.Problem.Cause != "" && !disk.NearlyFull() && !disk.Hangs() {
			found.add(reported("root-fault", disk.Problem).prefixed("No volume can be created: "))
		}
		// Nothing closes minikube's root, which is inside a machine that has only one user.
		// With root_squash, closing the shared root could lock the kubelet out.
		if disk.OpenToAll && !disk.Shared && disk.Root != volume.MinikubeRoot {
			found.add(
				note("root-open",
					"Every user of the node can enter the root %s, and may therefore be able to read and change its older volumes.",
					disk.Root).
					cure("Run `%s` on the node. Pods are not affected, because the kubelet mounts each volume for them.",
						text.ShellQuote("chmod", "700", disk.Root)))
		}
		if nodes := d.copiedRoots[disk.RootID]; nodes != nil {
			found.add(problem("root-copied",
				"The nodes %s have roots with the same ID, which happens when a virtual machine is cloned. Each volume's data is up to date only on the node that its PV names.",
				text.Some(nodes, ", ")).
				evidence("The root is %s.", disk.Root).
				cure("On each node that has a copy, delete the file .storage-provisioner/root.json in the copied root. The agent then gives the root a new ID, and keeps serving its own volumes. "+
					"The copied data stays on the disk. After a volume's PV has been deleted, you can delete the copy with `%s`.",
					d.ownCommand("discard", "PV", "--node", "NODE")))
		}
	}
	return found.evidence(reportedByAgent, agent.Node)
}

// checkDisk finds the problems that affect every volume of a root.
func (d *diagnosis) checkDisk(agent cluster.Agent, disk protocol.Disk) (found findings) {
	if disk.Hangs() {
		return reported("root-unresponsive", disk.Problem).evidence(reportedByAgent, agent.Node)
	}
	if disk.NearlyFull() {
		found = problem(idDiskNearlyFull,
			"The disk of %s on node %s is nearly full. Writes will fail when the disk is full.", disk.Root, agent.Node).
			evidence("%s.", disk.Left()).
			cure("Free some space on that disk, or enlarge the disk. The command `volumes -A` shows how much space each volume uses.")
	}
	var on string
	switch {
	case disk.Volatile == protocol.InContainer:
		on = "the container's own filesystem"
	case disk.Volatile == protocol.InMemory:
		on = "tmpfs"
	case d.inEmptyDir(agent.Node, disk.Root):
		on = "an emptyDir"
	default:
		return found
	}
	found.add(problem("root-volatile", "The root %s on node %s is on %s, which does not keep data permanently.",
		disk.Root, agent.Node, on).
		evidence("A restart of the node empties tmpfs. Files in a container or an emptyDir go with the pod, and other pods cannot see them at all.").
		cure("First copy the data that you need to a safe place. Then mount a disk at the root's path on the node, and mount that path into the agent's pod as a hostPath volume. Or give the agents a --root that is on a disk."))
	return found
}

// inEmptyDir reports whether a root is in an emptyDir. The agent cannot detect this, because from inside the pod an
// emptyDir looks like a mount of the node's disk.
func (d *diagnosis) inEmptyDir(node, root string) bool {
	pod := d.provisioner(volume.LocalProvisioner).podOn(node)
	if pod == nil {
		return false
	}
	var deepest v1.VolumeMount
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		if isAtOrBelow(root, mount.MountPath) && len(mount.MountPath) > len(deepest.MountPath) {
			deepest = mount
		}
	}
	return find(pod.Spec.Volumes, func(source v1.Volume) bool { return source.Name == deepest.Name }).EmptyDir != nil
}
