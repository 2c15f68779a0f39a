package install

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const pollPeriod = 250 * time.Millisecond

// waitUntilServing polls until every reporting node has a Ready agent. It gives up before the timeout if a fault
// outlasts timers.PodFaultGrace.
func (c *Cluster) waitUntilServing(ctx context.Context, templateHash string, timeout time.Duration) error {
	c.printf("Waiting until the agents are serving")
	start, printed := time.Now(), map[string]bool{}
	lastWithoutFault := start
	err := wait.PollUntilContextCancel(ctx, pollPeriod, true, func(ctx context.Context) (bool, error) {
		r, err := c.readRollout(ctx)
		if err != nil {
			return false, err
		}
		p := r.progress(templateHash)
		for _, line := range p.done {
			if !printed[line] {
				c.printf("  %s", line)
			}
			printed[line] = true
		}
		if len(p.faults) == 0 {
			lastWithoutFault = time.Now()
		}
		switch timedOut := time.Since(start) > timeout; {
		case len(p.faults)+len(p.delays) == 0:
			c.printf("storage-provisioner is serving.")
			return true, nil
		case len(p.faults) > 0 && (timedOut || time.Since(lastWithoutFault) > timers.PodFaultGrace):
			return false, fmt.Errorf("the addon is applied but cannot start: %s", text.Some(p.faults, "; "))
		case timedOut:
			return false, fmt.Errorf("the addon is applied but not serving after %v: %s; to wait longer, install again with --timeout", timeout, text.Some(p.delays, "; "))
		}
		return false, nil
	})
	if err != nil && ctx.Err() != nil {
		return errInterrupted
	}
	return err
}

type rollout struct {
	daemonSet appsv1.DaemonSet
	pods      []*v1.Pod
	nodes     []*v1.Node
	warnings  []*v1.Event
}

func (c *Cluster) readRollout(ctx context.Context) (r rollout, err error) {
	if _, err = c.read(ctx, c.daemonSetPath(), &r.daemonSet); err != nil {
		return r, err
	}
	if r.pods, err = list[v1.Pod](ctx, c, c.agentsPath("pods"), &v1.PodList{}, metav1.ListOptions{LabelSelector: protocol.Selector}); err != nil {
		return r, err
	}
	if r.nodes, err = list[v1.Node](ctx, c, nodesPath, &v1.NodeList{}, metav1.ListOptions{}); err != nil {
		return r, err
	}
	r.warnings, err = list[v1.Event](ctx, c, c.agentsPath("events"), &v1.EventList{}, metav1.ListOptions{FieldSelector: "type=Warning"})
	return r, err
}

// progress describes the rollout with one line for each node. A delay may end without help, and a fault is unlikely to.
type progress struct{ done, delays, faults []string }

func (r rollout) progress(templateHash string) (p progress) {
	status := r.daemonSet.Status
	if status.ObservedGeneration < max(r.daemonSet.Generation, 1) {
		return progress{delays: []string{"the controller manager has not acted on the DaemonSet"}}
	}
	current := map[string]*v1.Pod{} // by node; nil if the node has only a pod of an earlier installation
	for _, pod := range r.pods {
		if node := placement.Node(pod); pod.Annotations[annTemplateHash] == templateHash && pod.DeletionTimestamp == nil {
			current[node] = pod
		} else if current[node] == nil {
			current[node] = nil
		}
	}
	serving := 0
	for _, node := range slices.Sorted(maps.Keys(current)) {
		switch pod := current[node]; {
		case pod != nil && placement.Ready(pod):
			p.done = append(p.done, "node "+node+": serving")
			serving++
		case !r.isReporting(node):
			p.done = append(p.done, "node "+node+": not reporting, so not waited for")
		case pod == nil:
			p.delays = append(p.delays, "the earlier pod on node "+node+" is still terminating")
		case describeFault(pod) != "":
			p.faults = append(p.faults, fmt.Sprintf("pod %s on node %s %s", pod.Name, node, describeFault(pod)))
		default:
			p.delays = append(p.delays, fmt.Sprintf("pod %s on node %s %s", pod.Name, node, r.describeDelay(pod)))
		}
	}
	switch warning := r.lastWarning(r.daemonSet.UID); {
	case len(current) < int(status.DesiredNumberScheduled) && warning != "":
		p.faults = append(p.faults, "its pods cannot be created ("+warning+")")
	case len(current) < int(status.DesiredNumberScheduled):
		p.delays = append(p.delays, "not every node has its pod yet")
	case serving+len(p.delays)+len(p.faults) == 0:
		p.faults = append(p.faults, "no Linux node is reporting to the cluster; see `kubectl get nodes`")
	}
	return p
}

func (r rollout) isReporting(name string) bool {
	return slices.ContainsFunc(r.nodes, func(node *v1.Node) bool { return node.Name == name && placement.Readiness(node) != v1.ConditionUnknown })
}

func describeFault(pod *v1.Pod) string {
	switch failure := placement.FailureOf(pod); failure.Kind {
	case placement.None:
		return ""
	case placement.Unschedulable:
		return fmt.Sprintf("is unschedulable (%s); free some CPU or memory on the node", failure.Detail)
	case placement.ImagePullFailed:
		return fmt.Sprintf("cannot get the image %s (%s); load the image on that node (`minikube image load` does not reach nodes that were added later), push it to a registry, or correct --image, and install again", failure.Image, failure.Detail)
	default:
		return fmt.Sprintf("does not run (%s); %s", failure.Detail, logsAdvice(pod))
	}
}

func (r rollout) describeDelay(pod *v1.Pod) string {
	if pod.Status.Phase == v1.PodRunning {
		return "runs but is not Ready; " + logsAdvice(pod)
	}
	return "has not started (" + cmp.Or(r.lastWarning(pod.UID), "the node's kubelet has not said why") + ")"
}

func logsAdvice(pod *v1.Pod) string {
	return "see `kubectl -n " + pod.Namespace + " logs " + pod.Name + "`"
}

func (r rollout) lastWarning(object types.UID) string {
	var last v1.Event
	for _, event := range r.warnings {
		if event.InvolvedObject.UID == object && !cluster.LastSeen(event).Before(cluster.LastSeen(&last)) {
			last = *event
		}
	}
	return fmt.Sprintf("%.500s", last.Message)
}
