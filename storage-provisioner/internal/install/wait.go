package install

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/roster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

const (
	pollPeriod = 250 * time.Millisecond
	// faultGrace lets the kubelet try once more, such as for an image that has just been loaded.
	faultGrace = 12 * time.Second
)

// awaitServing gives up early on a fault that lasts.
func (c *Cluster) awaitServing(ctx context.Context, template string, timeout time.Duration) error {
	c.say("Waiting until the agents are serving")
	began, said := time.Now(), map[string]bool{}
	faultless := began
	for {
		r, err := c.lookAtRollout(ctx)
		if err != nil {
			return err
		}
		p := r.progress(template)
		for _, line := range p.settled {
			if !said[line] {
				c.say("  %s", line)
			}
			said[line] = true
		}
		if len(p.faults) == 0 {
			faultless = time.Now()
		}
		switch late := time.Since(began) > timeout; {
		case len(p.faults)+len(p.delays) == 0:
			c.say("storage-provisioner is serving.")
			return nil
		case len(p.faults) > 0 && (late || time.Since(faultless) > faultGrace):
			return fmt.Errorf("the addon is applied but cannot start: %s", text.Some(p.faults, "; "))
		case late:
			return fmt.Errorf("the addon is applied but not serving after %v: %s; to wait longer, install again with --timeout", timeout, text.Some(p.delays, "; "))
		}
		select {
		case <-ctx.Done():
			return errInterrupted
		case <-time.After(pollPeriod):
		}
	}
}

type rollout struct {
	daemonSet appsv1.DaemonSet
	pods      []*v1.Pod
	nodes     []*v1.Node
	warnings  []*v1.Event
}

func (c *Cluster) lookAtRollout(ctx context.Context) (r rollout, err error) {
	if _, err = c.read(ctx, daemonSetPath, &r.daemonSet); err != nil {
		return r, err
	}
	if r.pods, err = list[v1.Pod](ctx, c, systemPath+"/pods", "labelSelector", manifest.Selector); err != nil {
		return r, err
	}
	if r.nodes, err = list[v1.Node](ctx, c, nodesPath); err != nil {
		return r, err
	}
	r.warnings, err = list[v1.Event](ctx, c, systemPath+"/events", "fieldSelector", "type=Warning")
	return r, err
}

// progress has a line for each node. A fault is unlikely to pass by itself, and a delay may.
type progress struct{ settled, delays, faults []string }

func (r rollout) progress(template string) (p progress) {
	status := r.daemonSet.Status
	if status.ObservedGeneration < max(r.daemonSet.Generation, 1) {
		return progress{delays: []string{"the controller manager has not acted on the DaemonSet"}}
	}
	current := map[string]*v1.Pod{} // nil for a node that has only an earlier pod
	for _, pod := range r.pods {
		if node := nodeOf(pod); pod.Annotations[annTemplate] == template && pod.DeletionTimestamp == nil {
			current[node] = pod
		} else if current[node] == nil {
			current[node] = nil
		}
	}
	serving := 0
	for _, node := range slices.Sorted(maps.Keys(current)) {
		switch pod := current[node]; {
		case pod != nil && isReady(pod):
			p.settled = append(p.settled, "node "+node+": serving")
			serving++
		case !r.isAlive(node):
			p.settled = append(p.settled, "node "+node+": not reporting, so not waited for")
		case pod == nil:
			p.delays = append(p.delays, "the earlier pod on node "+node+" has not gone")
		case faultOf(pod) != "":
			p.faults = append(p.faults, fmt.Sprintf("pod %s on node %s %s", pod.Name, node, faultOf(pod)))
		default:
			p.delays = append(p.delays, fmt.Sprintf("pod %s on node %s %s", pod.Name, node, r.delayOf(pod)))
		}
	}
	switch refusal := r.lastWarning(r.daemonSet.UID); {
	case len(current) < int(status.DesiredNumberScheduled) && refusal != "":
		p.faults = append(p.faults, "its pods cannot be created ("+refusal+")")
	case len(current) < int(status.DesiredNumberScheduled):
		p.delays = append(p.delays, "not every node has its pod yet")
	case serving+len(p.delays)+len(p.faults) == 0:
		p.faults = append(p.faults, "no Linux node is reporting to the cluster; see `kubectl get nodes`")
	}
	return p
}

// nodeOf also knows the node of a DaemonSet's pod that has not been scheduled.
func nodeOf(pod *v1.Pod) string {
	if affinity := pod.Spec.Affinity; pod.Spec.NodeName == "" && affinity != nil && affinity.NodeAffinity != nil {
		for _, term := range ptr.Deref(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, v1.NodeSelector{}).NodeSelectorTerms {
			for _, field := range term.MatchFields {
				return cmp.Or(field.Values...)
			}
		}
	}
	return pod.Spec.NodeName
}

func (r rollout) isAlive(name string) bool {
	return slices.ContainsFunc(r.nodes, func(node *v1.Node) bool { return node.Name == name && roster.Readiness(node) != v1.ConditionUnknown })
}

func isReady(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == v1.ConditionTrue })
}

func faultOf(pod *v1.Pod) string {
	for _, c := range pod.Status.Conditions {
		// With a nominated node, another pod is already making room for it.
		if c.Type == v1.PodScheduled && c.Reason == v1.PodReasonUnschedulable && pod.Status.NominatedNodeName == "" {
			return fmt.Sprintf("is unschedulable (%.300s); make room on the node", c.Message)
		}
	}
	for _, container := range pod.Status.ContainerStatuses {
		waiting := ptr.Deref(container.State.Waiting, v1.ContainerStateWaiting{})
		switch {
		case strings.Contains(waiting.Reason, "Image"):
			return fmt.Sprintf("cannot get the image %s (%s: %.300s); load it on the node or push it to a registry, or put --image right, and install again",
				pod.Spec.Containers[0].Image, waiting.Reason, waiting.Message)
		case waiting.Reason != "" && waiting.Reason != "ContainerCreating":
			return fmt.Sprintf("does not run (%s: %.300s); %s", waiting.Reason, waiting.Message, seeLog(pod))
		}
	}
	return ""
}

func (r rollout) delayOf(pod *v1.Pod) string {
	if pod.Status.Phase == v1.PodRunning {
		return "runs but is not Ready; " + seeLog(pod)
	}
	return "has not started (" + cmp.Or(r.lastWarning(pod.UID), "the node's kubelet has not said why") + ")"
}

func seeLog(pod *v1.Pod) string {
	return "see `kubectl -n " + pod.Namespace + " logs " + pod.Name + "`"
}

func (r rollout) lastWarning(object types.UID) string {
	var last v1.Event
	for _, event := range r.warnings {
		if event.InvolvedObject.UID == object && !event.LastTimestamp.Before(&last.LastTimestamp) {
			last = *event
		}
	}
	return fmt.Sprintf("%.500s", last.Message)
}
