package doctor

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/roster"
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

// admits errs towards yes: a comparison of numbers, or a rule on fields, is taken to hold.
func admits(pv *v1.PersistentVolume, node *v1.Node) bool {
	if pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return true
	}
	fails := func(r v1.NodeSelectorRequirement) bool {
		value, has := node.Labels[r.Key]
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
	return slices.ContainsFunc(pv.Spec.NodeAffinity.Required.NodeSelectorTerms, func(term v1.NodeSelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchExpressions, fails)
	})
}

// makeRoom cures a pod that is unschedulable. It gives commands only when cordons and chosen taints
// are what keeps the pod off every node: a master is not to be opened because a worker is down.
func (e *exam) makeRoom(pod *v1.Pod, nodes []*v1.Node) (cure string, commands []string) {
	const general = "Change the pod or a node so that what the scheduler names no longer holds."
	var chosen *v1.Node
	for _, node := range nodes {
		if !labels.SelectorFromSet(pod.Spec.NodeSelector).Matches(labels.Set(node.Labels)) {
			continue
		}
		opening := e.open(node, pod)
		if len(opening) == 0 {
			return general, nil
		}
		if chosen == nil || roster.StandingOf(node) < roster.StandingOf(chosen) {
			chosen, commands = node, opening
		}
	}
	if chosen == nil {
		return general, nil
	}
	return "Every node that the pod could use is tainted or cordoned. Open one to all pods, as is usual when a cluster has only a master; or give the pod a toleration.", commands
}

// open returns nothing for a node that is open already, or whose taint only its own recovery can lift.
func (e *exam) open(node *v1.Node, pod *v1.Pod) (commands []string) {
	if node.Spec.Unschedulable && !tolerates(pod, v1.Taint{Key: v1.TaintNodeUnschedulable, Effect: v1.TaintEffectNoSchedule}) {
		commands = append(commands, e.kubectl("uncordon", node.Name))
	}
	for _, taint := range node.Spec.Taints {
		switch {
		case taint.Effect == v1.TaintEffectPreferNoSchedule, taint.Key == v1.TaintNodeUnschedulable, tolerates(pod, taint):
		case strings.HasPrefix(taint.Key, "node.kubernetes.io/"), strings.HasPrefix(taint.Key, "node.cloudprovider.kubernetes.io/"):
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
