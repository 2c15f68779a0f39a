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
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// checkSharedRoot names the nodes that cannot use the shared root, and notes what its filesystem lacks.
func (d *diagnosis) checkSharedRoot() (found []Finding) {
	for _, agent := range d.agents {
		if problem := agent.Inventory.SharedProblem; problem.Code != "" && !agent.Away {
			found = append(found, Finding{ID: "shared-root-unusable", Cause: problem.Cause, Cure: problem.Cure, Evidence: reportedBy(agent.Node)})
		}
		for _, disk := range agent.Inventory.Disks {
			f := Finding{ID: "shared-root-limits", Cause: fmt.Sprintf("The filesystem of the shared root %s lacks some features.", disk.Root), Cure: "No action is needed unless you rely on those features. See docs/shared.md for details."}
			for feature := range strings.FieldsSeq(disk.Lacks) {
				if effect := withoutFeature[feature]; effect != "" {
					f.Evidence = append(f.Evidence, effect)
				}
			}
			if f.Evidence != nil {
				found = append(found, asNote(f)...)
			}
		}
	}
	return found
}

// checkSharedMount finds a node whose storage was unmounted after its agent started. That agent's container keeps its own mount.
func (d *diagnosis) checkSharedMount(pod *v1.Pod) (found []Finding) {
	manager, node := d.agents.Manager(), pod.Spec.NodeName
	failure := last(d.events.withReason(pod.UID, "FailedMount"))
	if pod.Status.Phase != v1.PodPending || failure == nil || manager == nil || d.agents.On(node).Inventory.SharedProblem.Code != "" || !strings.Contains(failure.Message, "does not exist") {
		return nil
	}
	for _, key := range placement.Claims(pod) {
		pv := d.volumes[cmp.Or(d.claims[key], &v1.PersistentVolumeClaim{}).Spec.VolumeName]
		if pv != nil && d.Setup.IsSharedPV(pv) && strings.Contains(failure.Message, volume.Dir(pv)) && manager.Inventory.Volumes[pv.Name].Known() {
			found = append(found, forClaim(key, asList(Finding{
				ID: "shared-root-unusable", Cause: fmt.Sprintf("Node %s cannot find a volume that exists in the shared root %q. The shared storage is probably not mounted on that node.", node, d.Setup.SharedRoot),
				Evidence: evidencef("Pod %s: %s", cluster.Key(pod), messageOf(failure)), Cure: "Mount the shared storage on that node, and the pod starts automatically. A new volume can take a minute to appear on an NFS client. If the storage is mounted, the kubelet may be unable to see it. " + kubeletMountCure(d.Setup.SharedRoot),
			}))...)
		}
	}
	return found
}

// withoutFeature leaves out reflinks, without which a clone is only slower.
var withoutFeature = map[string]string{
	"locks":     "The filesystem has no file locks, so only the Lease stops two agents from changing the shared root at the same time.",
	"exchange":  "The filesystem cannot swap two directories atomically, so a volume's path is missing for a moment when its contents are replaced.",
	"owners":    "The agent cannot change a file's owner, for example because of root_squash. The agent therefore refuses a class's uid and gid, and refuses to copy another user's files. The agent may also be unable to delete such files.",
	"modes":     "The filesystem does not store file modes, so the agent refuses a class's mode.",
	"coherence": "Other nodes may cache file names and timestamps. Replacing a volume's contents therefore takes a minute, and a snapshot of a volume that is in use needs --live.",
	"xattrs":    "The filesystem has no extended attributes, so the agent refuses an archive that contains them.",
}

// requireManager is for the provisioner name of the class shared, which only one agent serves.
func (d *diagnosis) requireManager(p *provisioner) {
	if p.state != Serving || p.addon && (!d.Sees(cluster.Reports, "") || !d.Sees(cluster.Leases, protocol.LockNamespace)) {
		return
	}
	if d.Held(d.SharedLock()) {
		p.servers = slices.DeleteFunc(p.servers, func(s Server) bool { return s.Node != d.SharedManager() })
		return
	}
	problem := protocol.NoManager(d.Setup)
	f := Finding{ID: "provisioner-no-manager", Cause: problem.Cause, Cure: problem.Cure, Evidence: evidencef("No agent holds the Lease %s.", protocol.SharedLeaseName)}
	if d.Setup.SharedRoot == "" {
		f.ID, f.Evidence, f.advisesInstall = "provisioner-lacks-flag", evidencef("No agent runs with --shared-root."), true
	} else {
		f.Cure = "Fix the other problems that doctor reports for the shared root. If the agents have just started, wait half a minute."
	}
	p.state, p.servers, p.suspectedCause = Down, nil, &f
}
