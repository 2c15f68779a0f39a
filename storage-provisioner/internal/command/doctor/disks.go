package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// checkDisks checks every agent's roots, including roots that hold no volume yet.
func (d *diagnosis) checkDisks() (found []Finding) {
	for _, agent := range d.agents {
		for _, disk := range agent.Inventory.Disks {
			found = append(found, d.checkDisk(&agent, disk)...)
			problem := disk.Problem
			if problem.Cause != "" && !disk.NearlyFull() && !disk.Hangs() && !agent.Away {
				found = append(found, Finding{
					ID: "root-fault", Cause: "No volume can be created: " + problem.Cause,
					Evidence: reportedBy(agent.Node), Cure: cmp.Or(problem.Cure, genericCure),
				})
			}
			// Nothing closes minikube's root, which is inside a machine that has only one user.
			// With root_squash, closing the shared root could lock the kubelet out.
			if disk.OpenToAll && !disk.Shared && disk.Root != volume.MinikubeRoot && !agent.Away {
				found = append(found, asNote(Finding{
					ID: "root-open", Cause: fmt.Sprintf("Every user of the node can enter the root %s, and may therefore be able to read and change its older volumes.", disk.Root),
					Evidence: reportedBy(agent.Node),
					Cure:     fmt.Sprintf("Run `%s` on the node. Pods are not affected, because the kubelet mounts each volume for them.", shellQuote("chmod", "700", disk.Root)),
				})...)
			}
		}
	}
	return found
}

func (d *diagnosis) checkDisk(agent *cluster.Agent, disk protocol.Disk) (found []Finding) {
	if agent.Away {
		return nil
	}
	where := fmt.Sprintf("%s on node %s", disk.Root, agent.Node)
	if disk.Hangs() {
		return asList(Finding{ID: "root-unresponsive", Cause: disk.Problem.Cause, Evidence: reportedBy(agent.Node), Cure: disk.Problem.Cure})
	}
	if disk.NearlyFull() {
		found = asList(Finding{
			ID: "disk-nearly-full", Cause: "The disk of " + where + " is nearly full. Writes will fail when the disk is full.", Evidence: evidencef("%s.", disk.Left()),
			Cure: "Free some space on that disk, or enlarge the disk. `" + d.ownCommand("volumes", "-A") + "` shows how much space each volume uses.",
		})
		if len(d.Nodes) > 1 && !agent.Stock && !disk.Shared {
			found[0].Cure += " `" + d.ownCommand("move", "CLAIM") + "` moves a volume to a node that has free space."
		}
	}
	var on, lostWhen string
	switch {
	case disk.Volatile == protocol.InContainer:
		on, lostWhen = "the container's own filesystem", "the container restarts. Other pods cannot see the data at all"
	case disk.Volatile == protocol.InMemory:
		on, lostWhen = "tmpfs", "the node restarts"
	case d.inEmptyDir(agent, disk.Root):
		on, lostWhen = "an emptyDir", "the pod is replaced. Other pods cannot see the data at all"
	default:
		return found
	}
	return append(found, Finding{
		ID: "root-volatile", Cause: fmt.Sprintf("The root %s is on %s, which does not keep data permanently.", where, on), Evidence: evidencef("All data in the root is lost when %s.", lostWhen),
		Cure: "First copy the data that you need to a safe place. Then mount a disk at the root's path on the node, and mount that path into the agent's pod as a hostPath volume. Or install again with a --root that is on a disk.",
	})
}

// checkRootResponds explains a PV that waits for a root that hangs. Its agent may be unable to warn about that PV.
func (d *diagnosis) checkRootResponds(pv *v1.PersistentVolume) []Finding {
	if agent := d.agents.Of(pv); agent != nil && d.Setup.ServesPV(pv) {
		if disk, _ := agent.Inventory.DiskOf(volume.Dir(pv)); disk.Hangs() {
			return d.checkDisk(agent, disk)
		}
	}
	return nil
}

// checkOutsideRoots is for a Bound claim whose directory is in none of its agent's roots.
func (d *diagnosis) checkOutsideRoots(agent *cluster.Agent, claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) []Finding {
	// Under the addon, a PV that names no node may be on any node, so it is no agent's.
	if len(agent.Inventory.Disks) == 0 || volume.Dir(pv) == "" || volume.LocationOf(pv).Unknown() && !agent.Stock {
		return nil
	}
	var roots []string
	for _, disk := range agent.Inventory.Disks {
		roots = append(roots, disk.Root)
	}
	return asList(Finding{
		ID: "outside-roots", Cause: fmt.Sprintf("The volume is outside every root of the agent on node %s. Pods can still use the volume, but the agent does not measure it, cannot clone it, and does not delete it with its claim.", agent.Node),
		Evidence: evidencef("%s is at %s, and the roots are %s.", cluster.Key(claim), volume.Dir(pv), strings.Join(roots, ", ")),
		Cure:     "Add another --root to the agent, after the existing roots, for the root that contains the volume. The commands `install` and `manifests` also accept that flag.",
	})
}

// inEmptyDir reports whether a root is in an emptyDir. The agent cannot detect this, because from inside the pod an
// emptyDir looks like a mount of the node's disk.
func (d *diagnosis) inEmptyDir(agent *cluster.Agent, root string) bool {
	for _, pod := range d.provisioner(volume.LocalProvisioner).pods {
		if placement.Node(pod) != agent.Node {
			continue
		}
		var deepest v1.VolumeMount
		for _, mount := range pod.Spec.Containers[0].VolumeMounts {
			if strings.HasPrefix(root+"/", strings.TrimSuffix(mount.MountPath, "/")+"/") && len(mount.MountPath) > len(deepest.MountPath) {
				deepest = mount
			}
		}
		for _, source := range pod.Spec.Volumes {
			if source.Name == deepest.Name && source.EmptyDir != nil {
				return true
			}
		}
	}
	return false
}

// checkVolumeData checks a Bound claim's directory and disk, using the agent's inventory.
func (d *diagnosis) checkVolumeData(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) (found []Finding) {
	agent := d.agents.Of(pv)
	if agent == nil || agent.Away || !d.Setup.ServesPV(pv) {
		return nil
	}
	disk, inRoot := agent.Inventory.DiskOf(volume.Dir(pv))
	if !inRoot {
		return d.checkOutsideRoots(agent, claim, pv)
	}
	found = d.checkDisk(agent, disk)
	key, request := cluster.Key(claim), claim.Spec.Resources.Requests.Storage()
	switch used := agent.Inventory.Volumes[pv.Name]; {
	case used.Problem == protocol.OtherRoot:
		return append(found, Finding{
			ID: "root-changed", Cause: fmt.Sprintf("The root on node %s is not the root in which the volume was created. Either a disk is not mounted, or the root was wiped.", agent.Node),
			Evidence: evidencef("%s should be at %s.", key, volume.Dir(pv)), Cure: "Mount the disk. If the data is lost, delete the claim and its PV, and create the claim again.",
		})
	case used.Problem == protocol.Missing && slices.ContainsFunc(agent.Inventory.Leftovers, func(left protocol.Leftover) bool { return left.Volume == pv.Name }):
		// The data is in the trash, so the cure below would give up data that exists.
	case used.Problem == protocol.Missing:
		return append(found, Finding{
			ID: "directory-missing", Cause: fmt.Sprintf("The volume's directory is missing on node %s.", agent.Node),
			Evidence: evidencef("%s should be at %s.", key, volume.Dir(pv)),
			Cure:     "Check whether `" + d.ownCommand("volumes", "-A") + "` lists the volume's data as held in the trash. If it does not, restore the directory from a backup. If the data is lost, delete the claim and create it again.",
		})
	case volume.Provisioner(pv) == volume.SizedProvisioner:
		return append(found, d.checkSizedVolume(claim, pv, used)...)
	case request.CmpInt64(used.Bytes) < 0:
		return append(found, asNote(Finding{
			ID: "over-request", Cause: "The volume uses more space than its claim requests. The volume keeps working, because a directory volume has no size limit.",
			Evidence: evidencef("%s uses %s and requests %s.", key, text.Bytes(used.Bytes), request), Cure: "Delete some data, or increase the claim's storage request.",
		})...)
	}
	return found
}
