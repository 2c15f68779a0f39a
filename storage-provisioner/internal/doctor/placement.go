package doctor

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/workload"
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
	for _, key := range workload.Claims(pod) {
		claim := d.claims[key]
		if claim == nil {
			found = append(found, forClaim(key, d.checkMissingClaim(pod, key))...)
		} else if pv := d.volumes[claim.Spec.VolumeName]; pv != nil && claim.Status.Phase == v1.ClaimBound && pv.Spec.NodeAffinity != nil {
			nodes := workload.NodesMatchingPV(pv, d.Nodes)
			if len(nodes) == 0 {
				return found // checkNodeGone reports this for the claim
			}
			if d.Setup.IsSharedPV(pv) && len(nodes) == len(d.Nodes) {
				continue
			}
			pinned, usable = append(pinned, key), workload.NodesMatchingPV(pv, usable)
			places = append(places, fmt.Sprintf("%s on %s", claim.Name, text.Some(objectNames(nodes), " or ")))
		}
	}
	evidence := evidencef("Pod %s uses %s.", clusterstate.Key(pod), strings.Join(places, ", and "))
	mayRun := func(node *v1.Node) bool {
		return workload.SelectsNode(pod, node) && len(workload.UntoleratedTaints(node, pod)) == 0
	}
	var f Finding
	switch podFailure := workload.FailureOf(pod); {
	case len(pinned) == 0:
		return found
	case len(usable) == 0:
		f = Finding{
			ID: "volumes-on-different-nodes", Cause: "A pod's volumes are on different nodes, so no node can run it.", Evidence: evidence,
			Cure: "Make a new claim in a class that waits for its pod, and copy the data of one volume into it. Or give each volume a pod of its own.",
		}
		if commands := d.commandsToJoin(pinned); commands != nil {
			f.Cure, f.Commands = "Move the volumes to one node.", commands
		}
	case pod.Spec.NodeName != "" && !slices.Contains(objectNames(usable), pod.Spec.NodeName):
		f = Finding{
			ID: "pod-on-wrong-node", Cause: "A pod has a nodeName that is not the node of its volume.",
			Evidence: append(evidence, evidencef("Pod %s has nodeName %s.", clusterstate.Key(pod), pod.Spec.NodeName)...),
			Cure:     "Make the pod again without nodeName. The scheduler then sends it to its volume.",
		}
	case podFailure.Kind == workload.Unschedulable && (volumeConflict.MatchString(podFailure.Detail) || !slices.ContainsFunc(usable, mayRun)):
		f = Finding{ID: "volume-node-unusable", Cause: "A pod cannot run on the node that has its volume.", Evidence: append(evidence, "The scheduler says: "+podFailure.Detail)}
		f.Cure, f.Commands = d.schedulingCure(pod, usable)
		if d.canMove(pinned) {
			f.Cure = addAlternative(f.Cure, "Move the pod's volumes to another node, with `"+d.ownCommand("move", pinned[0])+"`.")
		}
	default:
		return found
	}
	for _, key := range pinned {
		found = append(found, forClaim(key, asList(f))...)
	}
	return found
}

func (d *diagnosis) checkMissingClaim(pod *v1.Pod, key string) []Finding {
	// A claim is often applied just after its pod.
	if !d.Sees(clusterstate.Claims, pod.Namespace) || d.isRecent(pod.CreationTimestamp.Time) && !strings.Contains(workload.FailureOf(pod).Detail, "not found") {
		return nil
	}
	return asList(Finding{
		ID: "claim-missing", Cause: "A pod uses a claim that does not exist.", Evidence: evidencef("Pod %s uses %s.", clusterstate.Key(pod), key),
		Cure: "Create the claim in the pod's namespace, or put the pod's claimName right.",
	})
}

func (d *diagnosis) checkNodeGone(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) []Finding {
	if pv.Spec.NodeAffinity == nil || !d.Sees(clusterstate.Nodes, "") || len(workload.NodesMatchingPV(pv, d.Nodes)) > 0 {
		return nil
	}
	if !isOnOneNode(pv) || d.Setup.IsSharedPV(pv) {
		// An autoscaler may leave a zone without nodes, which does not affect the data.
		return asList(Finding{
			ID: "no-node-in-reach", Cause: "No node is in the zone or group where the volume can be used. Its data is not affected.",
			Evidence: evidencef("PV %s needs a node with %s.", pv.Name, toJSON(pv.Spec.NodeAffinity.Required.NodeSelectorTerms)),
			Cure:     "Add such a node.", isNote: len(d.activePods(claim)) == 0,
		})
	}
	f, holders := d.missingNode(pv)
	if holders == nil {
		f.Cure += " To give the data up, delete the claim and its pods, and create the claim again; it gets an empty volume."
		return asList(f)
	}
	f.Cure += " Otherwise `move` points the PV at the node that has the data, and copies nothing."
	switch key := clusterstate.Key(claim); {
	case d.agents.On(holders[0]).Stock:
		f.Cure += " That takes the full addon, since minikube's stock rights allow no change to a PV. " + d.installAdvice()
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
		f.Cause = fmt.Sprintf("The labels of node %s no longer match the volume's node affinity, so no pod can use it.", location.Name)
		f.Cure = "Put the node's labels back."
		return f, nil
	} else if location.Unknown() || !d.Setup.ServesPV(pv) {
		f.Cause = fmt.Sprintf("The volume's node (%s) is not in the cluster, so no pod can use it.", cmp.Or(location.String(), "by its node affinity"))
		f.Cure = "If the node is restarting, wait for it. Otherwise join it again, with its name, labels and disk."
		return f, nil
	}
	for _, agent := range d.agents {
		if d.nodes[agent.Node] != nil && agent.Inventory.HasRoot(volume.RootID(pv)) && !slices.Contains(holders, agent.Node) {
			holders = append(holders, agent.Node)
		}
	}
	problem := nodeapi.MissingNode(location.String(), holders)
	f.Cause, f.Cure = problem.Cause, problem.Cure
	return f, holders
}

// checkUnclaimedNodeGone is checkNodeGone for a PV of ours that has no claim. That blocks no pod, so it is a note.
func (d *diagnosis) checkUnclaimedNodeGone(pv *v1.PersistentVolume) []Finding {
	location := volume.LocationOf(pv)
	if pv.Status.Phase == v1.VolumeBound || !d.Setup.ServesPV(pv) || location.Unknown() || !d.Sees(clusterstate.Nodes, "") ||
		slices.ContainsFunc(d.Nodes, func(node *v1.Node) bool { return location.Is(volume.Node{Name: node.Name, Labels: node.Labels}) }) {
		return nil
	}
	f, _ := d.missingNode(pv)
	f.Cure += " A Released PV with the policy Delete is removed by the addon after two minutes, and any other when you delete it. Its data stays on the disk, as an orphan that can be restored."
	if f.Volumes = []string{pv.Name}; pv.Spec.ClaimRef != nil {
		f.claim = pv.Spec.ClaimRef.Namespace + "/" + pv.Spec.ClaimRef.Name
	}
	return asNote(f)
}

// nodeLabel matches kubernetes.io/hostname, and the labels by which CSI drivers for local disks identify a node.
var nodeLabel = regexp.MustCompile(`/(hostname|node|nodename|nodeid)$`)

func isOnOneNode(pv *v1.PersistentVolume) bool {
	return volume.Dir(pv) != "" || slices.ContainsFunc(pv.Spec.NodeAffinity.Required.NodeSelectorTerms, func(term v1.NodeSelectorTerm) bool {
		return slices.ContainsFunc(term.MatchExpressions, func(r v1.NodeSelectorRequirement) bool { return nodeLabel.MatchString(r.Key) })
	})
}
