package volumes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// demand is a volume that needs a node.
type demand struct {
	claim *v1.PersistentVolumeClaim
	class *storagev1.StorageClass // empty if it has been deleted
	bytes int64                   // what its data takes, or 0 if that is unknown
	sized bool
}

// placer chooses nodes, and counts its earlier choices. It does no I/O.
type placer struct {
	state
	taken    map[string]int64   // by node
	planned  map[*v1.Pod]string // the node that a pod will have to run on
	root     string             // that the user has named in place of the classes' own
	planning sync.Mutex         // for imports that run side by side; it also guards the maps of their ImportOptions
}

func (s state) newPlacer() *placer {
	return &placer{state: s, taken: map[string]int64{}, planned: map[*v1.Pod]string{}}
}

// podsOf returns the pods that will want one of the volumes.
func (s state) podsOf(group []demand) (pods []*v1.Pod) {
	for _, d := range group {
		for _, pod := range s.PodsByClaim[cluster.Key(d.claim)] {
			if !placement.Finished(pod) && pod.DeletionTimestamp == nil && !slices.Contains(pods, pod) {
				pods = append(pods, pod)
			}
		}
	}
	return pods
}

func (p *placer) placeImport(group []demand, chosen string, preference placement.Preference) (string, error) {
	d := group[0]
	switch shared, manager, only := p.Setup.IsSharedClass(d.class), p.Agents.Manager(), p.OnlyAgent(); {
	case shared && chosen != "":
		return "", fmt.Errorf(
			"the volumes of the class %s are in the shared root and do not belong to a node; omit --node", d.class.Name)
	case shared && manager == nil:
		return "", protocol.NoManager(p.Setup)
	case shared:
		return manager.Node, nil
	case chosen != "":
		return chosen, p.checkChosen(chosen, d)
	case only != nil:
		return only.Node, nil // which refuses what it cannot serve
	}
	return p.choose(group, "", preference)
}

// checkChosen is for a node that the user has named. Its agent judges whether there is room.
func (p *placer) checkChosen(name string, group ...demand) error {
	node := p.NodesByName[name]
	if node == nil {
		return p.checkNode(name)
	}
	for _, d := range group {
		if _, why := p.room(node, d); why != "" {
			return fmt.Errorf("claim %s cannot be placed on node %s, which %s", cluster.Key(d.claim), name, why)
		}
	}
	return nil
}

// choose returns the node for volumes that belong together. from is the node that they leave, or "" for an import.
// Among the nodes that will do, preference counts for more than room.
func (p *placer) choose(group []demand, from string, preference placement.Preference) (string, error) {
	var usable []placement.Candidate
	var refusals []string
	pods, shortfall := p.podsOf(group), placement.Preference{}
	for _, node := range p.Nodes {
		if node.Name == from {
			continue
		}
		short, why := p.shortfall(node, group)
		if why == "" {
			why = p.whyNoPod(node, pods, group)
		}
		if why == "" && pods == nil && from != "" && placement.SchedulabilityOf(node) != placement.Schedulable {
			why = "is cordoned or tainted"
		}
		if why == "" {
			usable, shortfall[node.Name] = append(usable, placement.Candidate{Node: node}), short
		} else {
			refusals = append(refusals, node.Name+" "+why)
		}
	}
	if usable == nil {
		return "", fmt.Errorf(
			"no node is suitable for claim %s: %s; fix one of these problems, or name a node yourself",
			cluster.Key(group[0].claim), cmp.Or(text.Some(refusals, "; "), "there is no other node"))
	}
	best := placement.Shortlist(usable, preference, shortfall)[0].Name
	for _, d := range group {
		p.taken[best] += d.need()
	}
	for _, pod := range pods {
		p.planned[pod] = best
	}
	return best, nil
}

// shortfall returns how many bytes a node lacks for the volumes, which is negative if it has some to spare. why is a
// predicate that says why the node cannot take them, or "".
func (p *placer) shortfall(node *v1.Node, group []demand) (short int64, why string) {
	needed := p.taken[node.Name]
	for _, d := range group {
		room, why := p.room(node, d)
		if needed += d.need(); why != "" {
			return 0, why
		} else if short = needed - room; short > 0 {
			return short, fmt.Sprintf("has %s of usable free space, but needs %s",
				text.Bytes(max(0, room)), text.Bytes(needed))
		}
	}
	if placement.Readiness(node) != v1.ConditionTrue {
		return 0, "is not Ready"
	}
	return short, ""
}

// need returns what a volume takes of its node's room.
func (d demand) need() int64 {
	if image := volume.ImageFor(d.claim, d.class); !image.Sparse {
		return max(d.bytes, image.Size)
	}
	return d.bytes
}

func (p *placer) room(node *v1.Node, d demand) (bytes int64, why string) {
	agent, class := p.Agents.On(node.Name), d.class
	described := placement.Candidate{Node: node, Report: agent.Report}.AsVolumeNode()
	disk, listed := agent.Inventory.DiskOf(cmp.Or(p.root, described.RootFor(class)) + "/volume")
	switch offer, offered := agent.Offers[class.Name]; {
	case agent.Away || agent.Inventory.Disks == nil:
		return 0, "has no running agent"
	case !described.IsIn(class.AllowedTopologies):
		return 0, "is not in the allowedTopologies of class " + class.Name
	case !listed:
		return 0, "does not have the root of class " + class.Name
	case d.sized && agent.Offers == nil:
		return 0, "has an agent that runs without --sized-volumes"
	case d.sized && p.root == "" && offer.IsWithdrawn():
		return 0, "cannot create the volume (" + strings.TrimSuffix(offer.Problem.Cause, ".") + ")"
	case d.sized && offered && !volume.ImageFor(d.claim, class).Sparse:
		return offer.Largest, ""
	case disk.Problem.Code != "":
		return 0, "has a root in which new volumes cannot be created"
	}
	return disk.Free, ""
}

// whyNoPod returns a predicate that says why one of the pods could not run on a node, or "". It does not count
// processors or memory.
func (p *placer) whyNoPod(node *v1.Node, pods []*v1.Pod, group []demand) string {
	for _, pod := range pods {
		switch taints := placement.UntoleratedTaints(node, pod); {
		case !placement.SelectsNode(pod, node):
			return "does not match the node selector or affinity of pod " + pod.Name
		case len(taints) > 0:
			return fmt.Sprintf("has the taint %s, which pod %s does not tolerate", taints[0].Key, pod.Name)
		case p.breaksAntiAffinity(pod, node):
			return "would violate the anti-affinity of pod " + pod.Name
		}
		for _, key := range placement.Claims(pod) {
			other := p.ClaimsByKey[key]
			if other == nil || slices.ContainsFunc(group, func(d demand) bool { return d.claim == other }) {
				continue
			}
			if pv := p.PVsByName[other.Spec.VolumeName]; pv != nil &&
				len(placement.NodesMatchingPV(pv, []*v1.Node{node})) == 0 {
				return fmt.Sprintf("cannot access claim %s, which pod %s also uses", other.Name, pod.Name)
			}
		}
		if cmp.Or(p.planned[pod], node.Name) != node.Name { // the state may lack a claim that has just been placed
			return "cannot access the other claims of pod " + pod.Name
		}
	}
	return ""
}

func (p *placer) breaksAntiAffinity(pod *v1.Pod, node *v1.Node) bool {
	if pod.Spec.Affinity == nil || pod.Spec.Affinity.PodAntiAffinity == nil {
		return false
	}
	for _, term := range pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		domain, hasDomain := node.Labels[term.TopologyKey]
		if err != nil || !hasDomain {
			continue
		}
		for _, other := range p.Pods {
			inScope := term.NamespaceSelector != nil || slices.Contains(term.Namespaces, other.Namespace) ||
				term.Namespaces == nil && other.Namespace == pod.Namespace
			at := p.NodesByName[cmp.Or(p.planned[other], other.Spec.NodeName)]
			isNear := at != nil && at.Labels[term.TopologyKey] == domain && !placement.Finished(other)
			if other != pod && inScope && isNear && selector.Matches(labels.Set(other.Labels)) {
				return true
			}
		}
	}
	return false
}
