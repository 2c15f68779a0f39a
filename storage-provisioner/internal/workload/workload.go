// Package workload answers questions about pods. It does no I/O.
package workload

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// Claims returns the claims that a pod uses, each as namespace/name.
func Claims(pod *v1.Pod) (keys []string) {
	for _, used := range pod.Spec.Volumes {
		switch {
		case used.PersistentVolumeClaim != nil:
			keys = append(keys, pod.Namespace+"/"+used.PersistentVolumeClaim.ClaimName)
		case used.Ephemeral != nil:
			keys = append(keys, pod.Namespace+"/"+pod.Name+"-"+used.Name)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// Node also knows the node of a DaemonSet's pod that has not been scheduled.
func Node(pod *v1.Pod) string {
	if affinity := pod.Spec.Affinity; pod.Spec.NodeName == "" && affinity != nil && affinity.NodeAffinity != nil {
		for _, term := range ptr.Deref(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, v1.NodeSelector{}).NodeSelectorTerms {
			for _, field := range term.MatchFields {
				return cmp.Or(field.Values...)
			}
		}
	}
	return pod.Spec.NodeName
}

// Condition returns an empty one if the pod has none of that type.
func Condition(pod *v1.Pod, kind v1.PodConditionType) v1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return v1.PodCondition{}
}

// Ready is the kubelet's last word on a pod.
func Ready(pod *v1.Pod) bool { return Condition(pod, v1.PodReady).Status == v1.ConditionTrue }

// Finished reports whether a pod will never run again.
func Finished(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// Kind sorts the troubles that are unlikely to pass by themselves.
type Kind int

// The kinds of Trouble.
const (
	None Kind = iota
	Unschedulable
	NoImage
	Crashing
	CannotStart
)

// Trouble is what a pod's status says is wrong, in Kubernetes' words.
type Trouble struct {
	Kind                     Kind
	Container, Image, Detail string
}

// TroubleOf returns the first, since the rest tend to follow from it.
func TroubleOf(pod *v1.Pod) Trouble {
	// With a nominated node, another pod is already making room for it.
	if c := Condition(pod, v1.PodScheduled); c.Reason == v1.PodReasonUnschedulable && pod.Spec.NodeName+pod.Status.NominatedNodeName == "" {
		return Trouble{Kind: Unschedulable, Detail: fmt.Sprintf("%.500s", c.Message)}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting := ptr.Deref(status.State.Waiting, v1.ContainerStateWaiting{})
		t := Trouble{Container: status.Name, Image: imageOf(pod, status), Detail: fmt.Sprintf("%s: %.500s", waiting.Reason, waiting.Message)}
		switch ended := status.State.Terminated; {
		case strings.Contains(waiting.Reason, "Image"):
			t.Kind = NoImage
		case waiting.Reason == "CrashLoopBackOff":
			t.Kind, t.Detail = Crashing, t.Detail+ending(status.LastTerminationState.Terminated)
		case ended != nil && ended.ExitCode != 0:
			t.Kind, t.Detail = Crashing, "container "+status.Name+" has stopped"+ending(ended)
		case waiting.Reason != "" && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing":
			t.Kind = CannotStart
		default:
			continue
		}
		return t
	}
	return Trouble{}
}

func imageOf(pod *v1.Pod, status v1.ContainerStatus) string {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if container.Name == status.Name {
			return container.Image
		}
	}
	return status.Image
}

func ending(run *v1.ContainerStateTerminated) string {
	if run == nil {
		return ""
	}
	return strings.TrimSpace(fmt.Sprintf("; its last run ended with code %d %s %.300s", run.ExitCode, run.Reason, run.Message))
}
