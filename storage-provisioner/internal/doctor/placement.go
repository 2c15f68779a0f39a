package doctor

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/workload"
)

// The scheduler's words for it have changed between releases.
var volumeConflict = regexp.MustCompile(`(?i)volume('s)? node affinity|no available volume zone`)

// checkPod finds what is wrong with a pod's claims taken together.
func (e *exam) checkPod(pod *v1.Pod) (found []Finding) {
	if pod.Status.Phase != v1.PodPending || pod.DeletionTimestamp != nil {
		return nil
	}
	usable := e.Nodes
	var pinned, places []string
	for _, key := range workload.Claims(pod) {
		claim := e.claims[key]
		if claim == nil {
			found = append(found, about(key, e.checkMissingClaim(pod, key))...)
		} else if pv := e.volumes[claim.Spec.VolumeName]; pv != nil && claim.Status.Phase == v1.ClaimBound && pv.Spec.NodeAffinity != nil {
			nodes := nodesFor(pv, e.Nodes)
			if len(nodes) == 0 {
				return found // its claim says so
			}
			pinned, usable = append(pinned, key), nodesFor(pv, usable)
			places = append(places, fmt.Sprintf("%s on %s", claim.Name, text.Some(names(nodes), " or ")))
		}
	}
	evidence := say("Pod %s uses %s.", clusterstate.Key(pod), strings.Join(places, ", and "))
	mayRun := func(node *v1.Node) bool { return wants(pod, node) && len(barriers(node, pod)) == 0 }
	var f Finding
	switch trouble := workload.TroubleOf(pod); {
	case len(pinned) == 0:
		return found
	case len(usable) == 0:
		f = Finding{
			ID: "volumes-on-different-nodes", Cause: "A pod's volumes are on different nodes, so no node can run it.", Evidence: evidence,
			Cure: "Make a new claim in a class that waits for its pod, and copy the data of one volume into it. Or give each volume a pod of its own.",
		}
	case pod.Spec.NodeName != "" && !slices.Contains(names(usable), pod.Spec.NodeName):
		f = Finding{
			ID: "pod-on-wrong-node", Cause: "A pod has a nodeName that is not the node of its volume.",
			Evidence: append(evidence, say("Pod %s has nodeName %s.", clusterstate.Key(pod), pod.Spec.NodeName)...),
			Cure:     "Make the pod again without nodeName. The scheduler then sends it to its volume.",
		}
	case trouble.Kind == workload.Unschedulable && (volumeConflict.MatchString(trouble.Detail) || !slices.ContainsFunc(usable, mayRun)):
		f = Finding{ID: "volume-node-unusable", Cause: "A pod cannot run on the node that has its volume.", Evidence: append(evidence, "The scheduler says: "+trouble.Detail)}
		f.Cure, f.Commands = e.makeRoom(pod, usable)
	default:
		return found
	}
	for _, key := range pinned {
		found = append(found, about(key, one(f))...)
	}
	return found
}

func (e *exam) checkMissingClaim(pod *v1.Pod, key string) []Finding {
	// A pod's claim is often applied just after it.
	if !e.Sees(clusterstate.Claims, pod.Namespace) || e.young(pod.CreationTimestamp.Time) && !strings.Contains(workload.TroubleOf(pod).Detail, "not found") {
		return nil
	}
	return one(Finding{
		ID: "claim-missing", Cause: "A pod uses a claim that does not exist.", Evidence: say("Pod %s uses %s.", clusterstate.Key(pod), key),
		Cure: "Create the claim in the pod's namespace, or put the pod's claimName right.",
	})
}

func (e *exam) checkNodeGone(claim *v1.PersistentVolumeClaim, pv *v1.PersistentVolume) []Finding {
	if pv.Spec.NodeAffinity == nil || !e.Sees(clusterstate.Nodes, "") || slices.ContainsFunc(e.Nodes, func(node *v1.Node) bool { return admits(pv, node) }) {
		return nil
	}
	if !isOnOneNode(pv) {
		// An autoscaler may leave a zone with no node, and the data is none the worse.
		return one(Finding{
			ID: "no-node-in-reach", Cause: "No node is in the zone or group where the volume can be used. Its data is not affected.",
			Evidence: say("PV %s needs a node with %s.", pv.Name, compact(pv.Spec.NodeAffinity.Required.NodeSelectorTerms)),
			Cure:     "Add such a node.", note: len(e.liveUsers(claim)) == 0,
		})
	}
	return one(Finding{
		ID: "node-gone", Cause: fmt.Sprintf("The volume is on a node that is gone (%s), so no pod can use it.", cmp.Or(volume.LocationOf(pv).String(), "by its node affinity")),
		Evidence: say("No node matches the node affinity of PV %s.", pv.Name),
		Cure:     "Join the node again, with its name, labels and disk. If its data is lost, delete the claim and its pods and make the claim again, empty.",
	})
}

// nodeLabel fits kubernetes.io/hostname, and the labels by which CSI drivers of local disks name a node.
var nodeLabel = regexp.MustCompile(`/(hostname|node|nodename|nodeid)$`)

func isOnOneNode(pv *v1.PersistentVolume) bool {
	return volume.Dir(pv) != "" || slices.ContainsFunc(pv.Spec.NodeAffinity.Required.NodeSelectorTerms, func(term v1.NodeSelectorTerm) bool {
		return slices.ContainsFunc(term.MatchExpressions, func(r v1.NodeSelectorRequirement) bool { return nodeLabel.MatchString(r.Key) })
	})
}
