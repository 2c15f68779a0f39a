package placement

import (
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// NodesMatchingPV returns the nodes that satisfy a PV's node affinity.
func NodesMatchingPV(pv *v1.PersistentVolume, nodes []*v1.Node) []*v1.Node {
	if pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return nodes
	}
	selector := nodeaffinity.NewLazyErrorNodeSelector(pv.Spec.NodeAffinity.Required)
	return Filter(nodes, func(node *v1.Node) bool {
		matches, _ := selector.Match(node) // as in the scheduler, an invalid term matches no node
		return matches
	})
}

// SelectsNode reports whether a node satisfies a pod's nodeSelector and required node affinity.
func SelectsNode(pod *v1.Pod, node *v1.Node) bool {
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return matches
}

// UntoleratedTaints returns the taints that keep a pod off a node. A cordon counts as a taint.
func UntoleratedTaints(node *v1.Node, pod *v1.Pod) []v1.Taint {
	taints := Filter(node.Spec.Taints, func(taint v1.Taint) bool { return taint.Key != v1.TaintNodeUnschedulable })
	if node.Spec.Unschedulable {
		taints = append(taints, v1.Taint{Key: v1.TaintNodeUnschedulable, Effect: v1.TaintEffectNoSchedule})
	}
	return slices.DeleteFunc(taints, func(taint v1.Taint) bool {
		return taint.Effect == v1.TaintEffectPreferNoSchedule ||
			corev1helpers.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, &taint, true)
	})
}

// nodeLabel matches kubernetes.io/hostname, and the labels by which CSI drivers for local disks identify a node.
var nodeLabel = regexp.MustCompile(`/(hostname|node|nodename|nodeid)$`)

// IsOnOneNode reports whether a PV that has node affinity is on a node's own disk, and not merely in a zone.
func IsOnOneNode(pv *v1.PersistentVolume) bool {
	for _, term := range pv.Spec.NodeAffinity.Required.NodeSelectorTerms {
		for _, needed := range term.MatchExpressions {
			if nodeLabel.MatchString(needed.Key) {
				return true
			}
		}
	}
	return volume.Dir(pv) != ""
}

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
	return strings.HasPrefix(taint.Key, "node.kubernetes.io/") ||
		strings.HasPrefix(taint.Key, "node.cloudprovider.kubernetes.io/")
}

// Readiness is Unknown for a node whose kubelet has gone silent, and False also for one that only
// lacks a pod network.
func Readiness(node *v1.Node) v1.ConditionStatus {
	for _, condition := range node.Status.Conditions {
		if condition.Type == v1.NodeReady {
			return condition.Status
		}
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
