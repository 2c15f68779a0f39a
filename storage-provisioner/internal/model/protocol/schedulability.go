package protocol

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// Schedulability says how likely it is that a future pod can be scheduled to a node.
type Schedulability int

// From best to worst.
const (
	Schedulable Schedulability = iota // ordinary pods can use it
	Cordoned                          // ordinary pods can use it once it is uncordoned, or a condition has cleared
	Tainted                           // it has a taint that somebody chose, as a control-plane node does
)

// SchedulabilityOf does not look at whether the node is ready.
func SchedulabilityOf(node *v1.Node) Schedulability {
	result := Schedulable
	if node.Spec.Unschedulable {
		result = Cordoned
	}
	for _, taint := range node.Spec.Taints {
		switch {
		case taint.Effect == v1.TaintEffectPreferNoSchedule:
		case IsConditionTaint(taint):
			result = Cordoned
		default:
			return Tainted
		}
	}
	return result
}

// IsConditionTaint reports whether Kubernetes sets and lifts a taint by itself.
func IsConditionTaint(taint v1.Taint) bool {
	return strings.HasPrefix(taint.Key, "node.kubernetes.io/") || strings.HasPrefix(taint.Key, "node.cloudprovider.kubernetes.io/")
}

// Readiness is Unknown for a node whose kubelet has gone silent, and False also for one that only
// lacks a pod network.
func Readiness(node *v1.Node) v1.ConditionStatus {
	if i := slices.IndexFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == v1.NodeReady }); i >= 0 {
		return node.Status.Conditions[i].Status
	}
	return v1.ConditionUnknown
}

// MayBeHome reports whether a node may be the home node, whose agent takes claims without being sent each one.
func MayBeHome(node *v1.Node) bool {
	return SchedulabilityOf(node) == Schedulable && Readiness(node) == v1.ConditionTrue
}

// TrimNode drops the bulk of a Node that is to be cached.
func TrimNode(node *v1.Node) *v1.Node {
	node.Annotations, node.Status = nil, v1.NodeStatus{Conditions: node.Status.Conditions}
	return node
}
