package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/workload"
)

// checkDisks checks every agent's roots, including roots that hold no volume yet.
func (d *diagnosis) checkDisks() (found []Finding) {
	for _, agent := range d.agents {
		for _, disk := range agent.Inventory.Disks {
			found = append(found, d.checkDisk(&agent, disk)...)
			problem := cmp.Or(disk.Problem, volume.Problem{Cause: disk.Fault})
			if problem.Cause != "" && !disk.NearlyFull() && !disk.Hangs() && !agent.Away {
				found = append(found, Finding{
					ID: "root-fault", Cause: "No volume can be made: " + problem.Cause,
					Evidence: evidencef("The agent on node %s says so.", agent.Node), Cure: cmp.Or(problem.Cure, genericCure),
				})
			}
			// Nothing closes minikube's root, which is inside a machine that has only one user.
			// With root_squash, closing the shared root could lock the kubelet out.
			if disk.OpenToAll && !disk.Shared && disk.Root != volume.MinikubeRoot && !agent.Away {
				found = append(found, asNote(Finding{
					ID: "root-open", Cause: fmt.Sprintf("Every user of the node can enter the root %s, and so read and change the volumes in it.", disk.Root),
					Evidence: evidencef("The agent on node %s says so.", agent.Node),
					Cure:     fmt.Sprintf("Run `%s` on the node. Pods are not affected, since the kubelet mounts each volume for them.", shellQuote("chmod", "700", disk.Root)),
				})...)
			}
		}
	}
	return found
}

func (d *diagnosis) checkDisk(agent *clusterstate.Agent, disk nodeapi.Disk) (found []Finding) {
	if agent.Away {
		return nil
	}
	where := fmt.Sprintf("%s on node %s", disk.Root, agent.Node)
	if disk.Hangs() {
		return asList(Finding{ID: "root-unresponsive", Cause: disk.Problem.Cause, Evidence: evidencef("The agent on node %s says so.", agent.Node), Cure: disk.Problem.Cure})
	}
	if disk.NearlyFull() {
		found = asList(Finding{
			ID: "disk-nearly-full", Cause: "The disk of " + where + " is nearly full, and writes fail when it is full.", Evidence: evidencef("%s.", disk.Left()),
			Cure: "Free some space there, or make the disk larger. `" + d.ownCommand("volumes", "-A") + "` shows what each volume takes.",
		})
		if len(d.Nodes) > 1 && !agent.Stock && !disk.Shared {
			found[0].Cure += " `" + d.ownCommand("move", "CLAIM") + "` takes a volume to a node that has room."
		}
	}
	var on, lostWhen string
	switch {
	case disk.Volatile == nodeapi.InContainer:
		on, lostWhen = "the container's own filesystem", "the container restarts, and other pods cannot see it at all"
	case disk.Volatile == nodeapi.InMemory:
		on, lostWhen = "tmpfs", "the node restarts"
	case d.inEmptyDir(agent, disk.Root):
		on, lostWhen = "an emptyDir", "the pod is replaced, and other pods cannot see it at all"
	default:
		return found
	}
	return append(found, Finding{
		ID: "root-volatile", Cause: fmt.Sprintf("The root %s is on %s, where data does not last.", where, on), Evidence: evidencef("All that is there is lost when %s.", lostWhen),
		Cure: "Copy out what you need. Then mount a real disk at that path, on the node and by hostPath in the pod, or install again with a --root that is on one.",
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
func (d *diagnosis) checkOutsideRoots(agent *clusterstate.Agent, claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) []Finding {
	// Under the addon, a PV that names no node may be on any node, so it is no agent's.
	if len(agent.Inventory.Disks) == 0 || volume.Dir(pv) == "" || volume.LocationOf(pv).Unknown() && !agent.Stock {
		return nil
	}
	var roots []string
	for _, disk := range agent.Inventory.Disks {
		roots = append(roots, disk.Root)
	}
	return asList(Finding{
		ID: "outside-roots", Cause: fmt.Sprintf("The volume is in none of the roots of the agent on node %s. Pods can still use it, but it is not measured, cannot be cloned, and is not removed with its claim.", agent.Node),
		Evidence: evidencef("%s is at %s, and the roots are %s.", clusterstate.Key(claim), volume.Dir(pv), strings.Join(roots, ", ")),
		Cure:     "Give the agent the root that holds the volume as a further --root, after its present ones. `install` and `manifests` take that flag too.",
	})
}

// inEmptyDir reports whether a root is in an emptyDir. The agent cannot detect this, because from inside the pod an
// emptyDir looks like a mount of the node's disk.
func (d *diagnosis) inEmptyDir(agent *clusterstate.Agent, root string) bool {
	for _, pod := range d.provisioner(volume.LocalProvisioner).pods {
		if workload.Node(pod) != agent.Node {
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
	key, request := clusterstate.Key(claim), claim.Spec.Resources.Requests.Storage()
	switch used := agent.Inventory.Volumes[pv.Name]; {
	case used.Problem == nodeapi.OtherRoot:
		return append(found, Finding{
			ID: "root-changed", Cause: fmt.Sprintf("The root on node %s is not the one that the volume was made on: a disk is not mounted, or the folder was wiped.", agent.Node),
			Evidence: evidencef("%s should be at %s.", key, volume.Dir(pv)), Cure: "Mount the disk. If the data is lost, delete the claim and its PV, and make the claim again.",
		})
	case used.Problem == nodeapi.Missing && slices.ContainsFunc(agent.Inventory.Leftovers, func(left nodeapi.Leftover) bool { return left.Volume == pv.Name }):
		// The data is in the trash, so the cure below would give up data that exists.
	case used.Problem == nodeapi.Missing:
		return append(found, Finding{
			ID: "directory-missing", Cause: fmt.Sprintf("The volume's directory is not on node %s.", agent.Node),
			Evidence: evidencef("%s should be at %s.", key, volume.Dir(pv)),
			Cure:     "Check whether `" + d.ownCommand("volumes", "-A") + "` lists its data as held. If not, put it back from a backup. If the data is lost, delete the claim and make it again.",
		})
	case volume.Provisioner(pv) == volume.SizedProvisioner:
		return append(found, d.checkSizedVolume(claim, pv, used)...)
	case request.CmpInt64(used.Bytes) < 0:
		return append(found, asNote(Finding{
			ID: "over-request", Cause: "The volume holds more than its claim asks for. It goes on working, since a directory volume has no limit.",
			Evidence: evidencef("%s holds %s and asks for %s.", key, text.Bytes(used.Bytes), request), Cure: "Remove some data, or raise the claim's request.",
		})...)
	}
	return found
}
