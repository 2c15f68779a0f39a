package doctor

import (
	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
)

// schedulingCure returns the cure for an unschedulable pod. It suggests commands only if cordons and an administrator's
// taints keep the pod off every node, so that a control-plane node is not untainted just because a worker is down.
func (d *diagnosis) schedulingCure(pod *v1.Pod, nodes []*v1.Node) (cure string, commands []string) {
	const general = "The scheduler's message says why each node was rejected. Change the matching field of the pod (nodeSelector, affinity, tolerations or resources.requests), or add or repair a node."
	var chosen *v1.Node
	for _, node := range nodes {
		if !placement.SelectsNode(pod, node) {
			continue
		}
		needed := d.commandsToAdmit(node, pod)
		if len(needed) == 0 {
			return general, nil
		}
		if chosen == nil || placement.SchedulabilityOf(node) < placement.SchedulabilityOf(chosen) {
			chosen, commands = node, needed
		}
	}
	if chosen == nil {
		return general, nil
	}
	return "Every node that the pod could use is tainted or cordoned. Add a toleration to the pod, or allow all pods on a node as shown below. Allowing all pods is usual after maintenance, or when the cluster has only a control-plane node.", commands
}

// commandsToAdmit returns the commands that uncordon and untaint a node for a pod. It returns nil if no taint blocks
// the pod, or if a taint comes from a node condition and so cannot be removed by hand.
func (d *diagnosis) commandsToAdmit(node *v1.Node, pod *v1.Pod) (commands []string) {
	for _, taint := range placement.UntoleratedTaints(node, pod) {
		switch {
		case taint.Key == v1.TaintNodeUnschedulable:
			commands = append(commands, d.kubectl("uncordon", node.Name))
		case placement.IsConditionTaint(taint):
			return nil
		default:
			commands = append(commands, d.kubectl("taint", "node", node.Name, taint.Key+":"+string(taint.Effect)+"-"))
		}
	}
	return commands
}
