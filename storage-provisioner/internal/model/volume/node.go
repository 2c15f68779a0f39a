package volume

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Node describes a node that has an agent. Under minikube's stock rights, its name and labels may be unknown.
type Node struct {
	Name   string
	Labels map[string]string
	Roots  []string // the first is for classes that name no root
	// DirectoriesOnly is set for an agent that runs without --sized-volumes, or under minikube's stock rights.
	DirectoriesOnly bool
	Setup

	guessed bool // the labels were not read from the Node
}

// NodeNamed describes a node whose object cannot be read. Its hostname label is taken to be its
// name, as it is on minikube.
func NodeNamed(name string) Node {
	if name == "" || validation.IsValidLabelValue(name) != nil {
		return Node{Name: name}
	}
	return Node{Name: name, Labels: map[string]string{v1.LabelHostname: name}, guessed: true}
}

// Hostname returns the label value that pins a PV to the node, or "" if it is unknown.
func (n Node) Hostname() string { return n.Labels[v1.LabelHostname] }

// MayHold reports whether a PV's path may be a path on this node. A wrong "no" would leave data
// unprotected, so the answer is always "yes" when the hostname is a guess.
func (n Node) MayHold(pv *PV) bool { return n.guessed || !n.ExcludedBy(pv) }

// ExcludedBy reports whether a PV's affinity rules out the node's hostname or its name.
func (n Node) ExcludedBy(pv *PV) bool {
	excludes := func(allowed []string, value string) bool {
		return value != "" && allowed != nil && !slices.Contains(allowed, value)
	}
	return excludes(pv.hostnames, n.Hostname()) || excludes(pv.nodeNames, n.Name)
}

// IsIn reports whether the node is known to be in a class's allowedTopologies.
func (n Node) IsIn(topologies []v1.TopologySelectorTerm) bool {
	fails := func(r v1.TopologySelectorLabelRequirement) bool {
		value, ok := n.Labels[r.Key]
		return !ok || !slices.Contains(r.Values, value)
	}
	return len(topologies) == 0 || slices.ContainsFunc(topologies, func(term v1.TopologySelectorTerm) bool {
		return len(term.MatchLabelExpressions) > 0 && !slices.ContainsFunc(term.MatchLabelExpressions, fails)
	})
}

// IsOutside reports whether the node is known not to be in a class's allowedTopologies. If its labels
// could not be read, only the hostname that its PVs are pinned by can rule it out.
func (n Node) IsOutside(topologies []v1.TopologySelectorTerm) bool {
	if n.Labels != nil && !n.guessed {
		return !n.IsIn(topologies)
	}
	excludes := func(r v1.TopologySelectorLabelRequirement) bool {
		return r.Key == v1.LabelHostname && n.Hostname() != "" && !slices.Contains(r.Values, n.Hostname())
	}
	return len(topologies) > 0 && !slices.ContainsFunc(topologies, func(term v1.TopologySelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchLabelExpressions, excludes)
	})
}

func (n Node) affinity() *v1.VolumeNodeAffinity {
	return &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
		MatchExpressions: []v1.NodeSelectorRequirement{{
			Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{n.Hostname()},
		}},
	}}}}
}
