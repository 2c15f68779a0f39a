package doctor

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// volumeConflict matches the scheduler's message about a PV's node affinity, whose wording has changed between
// releases.
var volumeConflict = regexp.MustCompile(`(?i)volume('s)? node affinity|no available volume zone`)

// checkPod checks that a Pending pod's claims exist, and that some node can run the pod with all of its volumes.
func (d *diagnosis) checkPod(pod *v1.Pod) (found []Finding) {
	if pod.Status.Phase != v1.PodPending || pod.DeletionTimestamp != nil {
		return nil
	}
	usable := d.Nodes
	var pinned, places []string
	for _, key := range placement.Claims(pod) {
		claim := d.claims[key]
		if claim == nil {
			found = append(found, forClaim(key, d.checkMissingClaim(pod, key))...)
		} else if claim.Status.Phase == v1.ClaimBound && !d.Sees(cluster.Volumes, "") {
			found = append(found, forClaim(key, checkPlacementByStatus(pod))...)
		} else if pv := d.volumes[claim.Spec.VolumeName]; pv != nil && claim.Status.Phase == v1.ClaimBound && pv.Spec.NodeAffinity != nil {
			nodes := placement.NodesMatchingPV(pv, d.Nodes)
			if len(nodes) == 0 {
				return found // checkNodeGone reports this for the claim
			}
			if d.Setup.IsSharedPV(pv) && len(nodes) == len(d.Nodes) {
				continue
			}
			pinned, usable = append(pinned, key), placement.NodesMatchingPV(pv, usable)
			places = append(places, fmt.Sprintf("%s on %s", claim.Name, text.Some(objectNames(nodes), " or ")))
		}
	}
	evidence := evidencef("Pod %s uses %s.", cluster.Key(pod), strings.Join(places, ", and "))
	mayRun := func(node *v1.Node) bool {
		return placement.SelectsNode(pod, node) && len(placement.UntoleratedTaints(node, pod)) == 0
	}
	var f Finding
	switch podFailure := placement.FailureOf(pod); {
	case len(pinned) == 0:
		return found
	case len(usable) == 0:
		f = Finding{
			ID: "volumes-on-different-nodes", Cause: "A pod's volumes are on different nodes, so no node can run the pod.", Evidence: evidence,
			Cure: "Create a new claim in a class with volumeBindingMode WaitForFirstConsumer, and copy the data of one volume into the new claim. Or use a separate pod for each volume.",
		}
		if commands := d.commandsToJoin(pinned); commands != nil {
			f.Cure, f.Commands = "Move the volumes to one node.", commands
		}
	case pod.Spec.NodeName != "" && !slices.Contains(objectNames(usable), pod.Spec.NodeName):
		f = Finding{
			ID: "pod-on-wrong-node", Cause: "A pod's nodeName is not the node that has the pod's volume.",
			Evidence: append(evidence, evidencef("Pod %s has nodeName %s.", cluster.Key(pod), pod.Spec.NodeName)...),
			Cure:     "Recreate the pod without nodeName. The scheduler then chooses the node that has the volume.",
		}
	case podFailure.Kind == placement.Unschedulable && (volumeConflict.MatchString(podFailure.Detail) || !slices.ContainsFunc(usable, mayRun)):
		f = volumeNodeUnusable(evidence, podFailure)
		f.Cure, f.Commands = d.schedulingCure(pod, usable)
		if d.canMove(pinned) {
			f.Cure = addAlternative(f.Cure, "Move the pod's volumes to another node with `"+d.ownCommand("move", pinned[0])+"`.")
		}
	default:
		return found
	}
	for _, key := range pinned {
		found = append(found, forClaim(key, asList(f))...)
	}
	return found
}

func volumeNodeUnusable(evidence []string, failure placement.Failure) Finding {
	return Finding{ID: "volume-node-unusable", Cause: "A pod cannot run on the node that has its volume.", Evidence: append(evidence, "The scheduler says: "+failure.Detail)}
}

func (d *diagnosis) checkNodeGone(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) []Finding {
	if pv.Spec.NodeAffinity == nil || !d.Sees(cluster.Nodes, "") || len(placement.NodesMatchingPV(pv, d.Nodes)) > 0 {
		return nil
	}
	if !placement.IsOnOneNode(pv) || d.Setup.IsSharedPV(pv) {
		// An autoscaler may leave a zone without nodes, which does not affect the data.
		return asList(Finding{
			ID: "no-node-in-reach", Cause: "No node is in the zone or group where the volume can be used. The volume's data is not affected.",
			Evidence: evidencef("PV %s needs a node with %s.", pv.Name, toJSON(pv.Spec.NodeAffinity.Required.NodeSelectorTerms)),
			Cure:     "Add a node that matches the PV's node affinity.", isNote: len(d.activePods(claim)) == 0,
		})
	}
	f, holders := d.missingNode(pv)
	if holders == nil {
		f.Cure += " If you do not need the data, delete the claim and its pods, and create the claim again. The new claim gets an empty volume."
		return asList(f)
	}
	f.Cure += " Otherwise use the command `move`, which points the PV at the node that has the data and copies nothing."
	switch key := cluster.Key(claim); {
	case d.agents.On(holders[0]).Stock:
		f.Cure += " That command needs the full addon, because minikube's built-in permissions do not allow changing a PV. " + d.installAdvice()
	case len(holders) == 1:
		f.Commands = []string{d.ownCommand("move", key, "--to", holders[0])}
	default:
		f.Cure += " Choose the node with `" + d.ownCommand("move", key, "--to", "NODE") + "`."
	}
	return asList(f)
}

// missingNode describes a PV whose node is not in the cluster. It also returns the nodes that have the PV's root.
func (d *diagnosis) missingNode(pv *v1.PersistentVolume) (f Finding, holders []string) {
	f = Finding{ID: "node-gone", Evidence: evidencef("No node matches the node affinity of PV %s.", pv.Name)}
	location := volume.LocationOf(pv)
	if d.nodes[location.Name] != nil {
		f.Cause = fmt.Sprintf("The labels of node %s no longer match the volume's node affinity, so no pod can use the volume.", location.Name)
		f.Cure = "Restore the node's labels."
		return f, nil
	} else if location.Unknown() || !d.Setup.ServesPV(pv) {
		f.Cause = fmt.Sprintf("The volume's node (%s) is not in the cluster, so no pod can use the volume.", cmp.Or(location.String(), "as given by the PV's node affinity"))
		f.Cure = "If the node is restarting, wait for it. Otherwise add the node to the cluster again, with the same name, labels and disk."
		return f, nil
	}
	for _, agent := range d.agents {
		if d.nodes[agent.Node] != nil && agent.Inventory.HasRoot(volume.RootID(pv)) && !slices.Contains(holders, agent.Node) {
			holders = append(holders, agent.Node)
		}
	}
	problem := protocol.MissingNode(location.String(), holders)
	f.Cause, f.Cure = problem.Cause, problem.Cure
	return f, holders
}

// checkUnclaimedNodeGone is checkNodeGone for a PV of ours that has no claim. That blocks no pod, so it is a note.
func (d *diagnosis) checkUnclaimedNodeGone(pv *v1.PersistentVolume) []Finding {
	location := volume.LocationOf(pv)
	if pv.Status.Phase == v1.VolumeBound || !d.Setup.ServesPV(pv) || location.Unknown() || !d.Sees(cluster.Nodes, "") ||
		slices.ContainsFunc(d.Nodes, func(node *v1.Node) bool { return location.Is(volume.Node{Name: node.Name, Labels: node.Labels}) }) {
		return nil
	}
	f, _ := d.missingNode(pv)
	f.Cure += " If the PV is Released and its reclaim policy is Delete, the addon deletes the PV after two minutes. Any other PV stays until you delete it. The data stays on the disk as an orphan, which you can restore."
	if f.Volumes = []string{pv.Name}; pv.Spec.ClaimRef != nil {
		f.claim = pv.Spec.ClaimRef.Namespace + "/" + pv.Spec.ClaimRef.Name
	}
	return asNote(f)
}
