package doctor

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
)

func names(nodes []*v1.Node) (all []string) {
	for _, node := range nodes {
		all = append(all, node.Name)
	}
	return all
}

func nodesFor(pv *v1.PersistentVolume, nodes []*v1.Node) []*v1.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(node *v1.Node) bool { return !admits(pv, node) })
}

func admits(pv *v1.PersistentVolume, node *v1.Node) bool {
	return pv.Spec.NodeAffinity == nil || matches(pv.Spec.NodeAffinity.Required, node)
}

func wants(pod *v1.Pod, node *v1.Node) bool {
	affinity := ptr.Deref(ptr.Deref(pod.Spec.Affinity, v1.Affinity{}).NodeAffinity, v1.NodeAffinity{})
	return labels.SelectorFromSet(pod.Spec.NodeSelector).Matches(labels.Set(node.Labels)) && matches(affinity.RequiredDuringSchedulingIgnoredDuringExecution, node)
}

// matches takes a comparison of numbers to hold if the label is there.
func matches(selector *v1.NodeSelector, node *v1.Node) bool {
	fails := func(r v1.NodeSelectorRequirement) bool {
		value, has := node.Labels[r.Key]
		if r.Key == metav1.ObjectNameField {
			value, has = node.Name, true
		}
		switch listed := has && slices.Contains(r.Values, value); r.Operator {
		case v1.NodeSelectorOpIn:
			return !listed
		case v1.NodeSelectorOpNotIn:
			return listed
		case v1.NodeSelectorOpDoesNotExist:
			return has
		default:
			return !has
		}
	}
	return selector == nil || slices.ContainsFunc(selector.NodeSelectorTerms, func(term v1.NodeSelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchExpressions, fails) && !slices.ContainsFunc(term.MatchFields, fails)
	})
}

// makeRoom cures a pod that is unschedulable. It gives commands only when cordons and chosen taints
// are what keeps the pod off every node: a master is not to be opened because a worker is down.
func (e *exam) makeRoom(pod *v1.Pod, nodes []*v1.Node) (cure string, commands []string) {
	const general = "Change the pod or a node so that what the scheduler names no longer holds."
	var chosen *v1.Node
	for _, node := range nodes {
		if !wants(pod, node) {
			continue
		}
		opening := e.open(node, pod)
		if len(opening) == 0 {
			return general, nil
		}
		if chosen == nil || nodeapi.SchedulabilityOf(node) < nodeapi.SchedulabilityOf(chosen) {
			chosen, commands = node, opening
		}
	}
	if chosen == nil {
		return general, nil
	}
	return "Every node that the pod could use is tainted or cordoned. Give the pod a toleration, or open a node to all pods, as is usual after maintenance or when a cluster has only a master.", commands
}

// barriers returns the taints that keep a pod off a node, with a cordon as one of them.
func barriers(node *v1.Node, pod *v1.Pod) []v1.Taint {
	taints := slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint v1.Taint) bool { return taint.Key == v1.TaintNodeUnschedulable })
	if node.Spec.Unschedulable {
		taints = append(taints, v1.Taint{Key: v1.TaintNodeUnschedulable, Effect: v1.TaintEffectNoSchedule})
	}
	return slices.DeleteFunc(taints, func(taint v1.Taint) bool {
		return taint.Effect == v1.TaintEffectPreferNoSchedule || tolerates(pod, taint)
	})
}

// open returns nothing for a node that is open already, or whose taint only its own recovery can lift.
func (e *exam) open(node *v1.Node, pod *v1.Pod) (commands []string) {
	for _, taint := range barriers(node, pod) {
		switch {
		case taint.Key == v1.TaintNodeUnschedulable:
			commands = append(commands, e.kubectl("uncordon", node.Name))
		case nodeapi.IsConditionTaint(taint):
			return nil
		default:
			commands = append(commands, e.kubectl("taint", "node", node.Name, taint.Key+":"+string(taint.Effect)+"-"))
		}
	}
	return commands
}

func tolerates(pod *v1.Pod, taint v1.Taint) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t v1.Toleration) bool { return t.ToleratesTaint(klog.Background(), &taint, true) })
}
