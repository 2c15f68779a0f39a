package doctor

import (
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// This file has the checks of the shared root.

const idSharedRootUnusable = "shared-root-unusable"

// withoutFeature leaves out reflinks, without which a clone is only slower.
var withoutFeature = map[string]string{
	"locks":     "The filesystem has no file locks, so only the Lease stops two agents from changing the shared root at the same time.",
	"exchange":  "The filesystem cannot swap two directories atomically, so a volume's path is missing for a moment when its contents are replaced.",
	"owners":    "The agent cannot change a file's owner, for example because of root_squash. The agent therefore refuses a class's uid and gid, and refuses to copy another user's files. The agent may also be unable to delete such files.",
	"modes":     "The filesystem does not store file modes, so the agent refuses a class's mode.",
	"coherence": "Other nodes may cache file names and timestamps. Replacing a volume's contents therefore takes a minute, and a snapshot of a volume that is in use needs --live.",
	"xattrs":    "The filesystem has no extended attributes, so the agent refuses an archive that contains them.",
}

// checkSharedRoot reports a node that cannot use the shared root, and notes what the root's filesystem lacks.
func checkSharedRoot(agent cluster.Agent) (found findings) {
	if p := agent.Inventory.SharedProblem; p.Code != "" && !agent.Away {
		found = reported(idSharedRootUnusable, p).evidence(reportedByAgent, agent.Node)
	}
	disk, _ := agent.Inventory.SharedDisk()
	for feature := range strings.FieldsSeq(disk.Lacks) {
		if effect := withoutFeature[feature]; effect != "" {
			found.add(
				note("shared-root-limits", "The filesystem of the shared root %s lacks some features.",
					disk.Root).evidenceLines(effect).
					cure("No action is needed unless you rely on those features. See docs/volumes.md#shared-volumes for details."))
		}
	}
	return found
}

// checkSharedMount finds a node whose storage was unmounted after its agent started. If that agent's container keeps
// its own mount, only the kubelet notices.
func (pv *pvCheck) checkSharedMount(node string) findings {
	if pv.Agents.On(node).Inventory.SharedProblem.Code != "" {
		return nil // checkSharedRoot reports it
	}
	return problem(idSharedRootUnusable,
		"Node %s cannot find a volume that exists in the shared root %q. The shared storage is probably not mounted on that node.",
		node, pv.Setup.SharedRoot).
		cure("Mount the shared storage on that node, and the pod starts automatically. A new volume can take a minute to appear on an NFS client. "+
			"If the storage is mounted, the kubelet may be unable to see it. "+kubeletMountCure, pv.Setup.SharedRoot)
}

// requireManager is for the provisioner name of the class shared, which only one agent serves.
func (p *provisioner) requireManager() {
	if p.addon && (!p.seesReports || !p.Sees(cluster.Leases, protocol.LockNamespace)) {
		return
	}
	if p.Held(p.SharedLock) {
		p.servers = filter(p.servers, func(s Server) bool { return s.Node == p.SharedManager() })
		return
	}
	p.state, p.servers = Down, nil
	if refusal := protocol.NoManager(p.Setup); p.Setup.SharedRoot == "" {
		p.suspected = reported(idLacksFlag, refusal).evidence("No agent runs with --shared-root.")
	} else {
		p.suspected = problem("provisioner-no-manager", "%s", refusal.Cause).evidence("No agent holds the Lease %s.",
			protocol.SharedLeaseName).
			cure("Fix the other problems that doctor reports for the shared root. If the agents have just started, wait half a minute.")
	}
}
