package doctor

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
)

// nodesMatchingPV returns the nodes that satisfy a PV's node affinity.
func nodesMatchingPV(pv *v1.PersistentVolume, nodes []*v1.Node) []*v1.Node {
	if pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return nodes
	}
	selector := nodeaffinity.NewLazyErrorNodeSelector(pv.Spec.NodeAffinity.Required)
	return slices.DeleteFunc(slices.Clone(nodes), func(node *v1.Node) bool {
		matches, _ := selector.Match(node) // as in the scheduler, an invalid term matches no node
		return !matches
	})
}

// podSelectsNode reports whether a node satisfies a pod's nodeSelector and required node affinity.
func podSelectsNode(pod *v1.Pod, node *v1.Node) bool {
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return matches
}

// schedulingCure returns the cure for an unschedulable pod. It suggests commands only if cordons and an administrator's
// taints keep the pod off every node, so that a control-plane node is not untainted just because a worker is down.
func (d *diagnosis) schedulingCure(pod *v1.Pod, nodes []*v1.Node) (cure string, commands []string) {
	const general = "Change the pod or a node so that what the scheduler names no longer holds."
	var chosen *v1.Node
	for _, node := range nodes {
		if !podSelectsNode(pod, node) {
			continue
		}
		needed := d.commandsToAdmit(node, pod)
		if len(needed) == 0 {
			return general, nil
		}
		if chosen == nil || nodeapi.SchedulabilityOf(node) < nodeapi.SchedulabilityOf(chosen) {
			chosen, commands = node, needed
		}
	}
	if chosen == nil {
		return general, nil
	}
	return "Every node that the pod could use is tainted or cordoned. Give the pod a toleration, or open a node to all pods, as is usual after maintenance or when a cluster has only a master.", commands
}

// untoleratedTaints returns the taints that keep a pod off a node. A cordon counts as a taint.
func untoleratedTaints(node *v1.Node, pod *v1.Pod) []v1.Taint {
	taints := slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint v1.Taint) bool { return taint.Key == v1.TaintNodeUnschedulable })
	if node.Spec.Unschedulable {
		taints = append(taints, v1.Taint{Key: v1.TaintNodeUnschedulable, Effect: v1.TaintEffectNoSchedule})
	}
	return slices.DeleteFunc(taints, func(taint v1.Taint) bool {
		return taint.Effect == v1.TaintEffectPreferNoSchedule || corev1helpers.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, &taint, true)
	})
}

// commandsToAdmit returns the commands that uncordon and untaint a node for a pod. It returns nil if no taint blocks
// the pod, or if a taint comes from a node condition and so cannot be removed by hand.
func (d *diagnosis) commandsToAdmit(node *v1.Node, pod *v1.Pod) (commands []string) {
	for _, taint := range untoleratedTaints(node, pod) {
		switch {
		case taint.Key == v1.TaintNodeUnschedulable:
			commands = append(commands, d.kubectl("uncordon", node.Name))
		case nodeapi.IsConditionTaint(taint):
			return nil
		default:
			commands = append(commands, d.kubectl("taint", "node", node.Name, taint.Key+":"+string(taint.Effect)+"-"))
		}
	}
	return commands
}
