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
	"k8s.io/apimachinery/pkg/types"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/workload"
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
		if !kube.Sleep(ctx, pollPeriod) {
			return errInterrupted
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
		if node := workload.Node(pod); pod.Annotations[annTemplate] == template && pod.DeletionTimestamp == nil {
			current[node] = pod
		} else if current[node] == nil {
			current[node] = nil
		}
	}
	serving := 0
	for _, node := range slices.Sorted(maps.Keys(current)) {
		switch pod := current[node]; {
		case pod != nil && workload.Ready(pod):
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

func (r rollout) isAlive(name string) bool {
	return slices.ContainsFunc(r.nodes, func(node *v1.Node) bool { return node.Name == name && nodeapi.Readiness(node) != v1.ConditionUnknown })
}

func faultOf(pod *v1.Pod) string {
	switch t := workload.TroubleOf(pod); t.Kind {
	case workload.None:
		return ""
	case workload.Unschedulable:
		return fmt.Sprintf("is unschedulable (%s); make room on the node", t.Detail)
	case workload.NoImage:
		return fmt.Sprintf("cannot get the image %s (%s); load it on the node or push it to a registry, or put --image right, and install again", t.Image, t.Detail)
	default:
		return fmt.Sprintf("does not run (%s); %s", t.Detail, seeLog(pod))
	}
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
