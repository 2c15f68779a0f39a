package doctor

import (
	"cmp"
	"regexp"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
)

var (
	// These match the kubelet's messages about a missing ConfigMap key, in an environment variable and in a volume.
	keyForVariable = regexp.MustCompile(`couldn't find key (\S+) in ConfigMap \S+/(\S+)`)
	keyForVolume   = regexp.MustCompile(`for volume "([^"]+)" : configmap references non-existent config key: (\S+)`)
)

const imageCure = "Correct the image's name, give the node access to the image's registry, or load the image onto the node. " +
	"On minikube, `minikube image load` does not reach nodes that were added later, so run it again after you add a node."

// podProblem is the reason why a provisioner's pod, or a helper pod, does not work.
type podProblem struct {
	id, summary, detail, cure string
	commands                  []string
}

func (d *diagnosis) podProblemOf(pod *v1.Pod) *podProblem {
	switch failure, node := placement.FailureOf(pod), d.nodes[placement.Node(pod)]; {
	case node != nil && placement.Readiness(node) == v1.ConditionUnknown:
		return &podProblem{id: "node-down", summary: "is on a node that does not respond", detail: "the kubelet of " + node.Name + " has stopped reporting", cure: "Start the node. If the node will not return, delete it with `kubectl delete node`."}
	case failure.Kind == placement.Unschedulable:
		cure, commands := d.schedulingCure(pod, d.Nodes)
		return &podProblem{id: "unschedulable", summary: "cannot be scheduled", detail: failure.Detail, cure: cure, commands: commands}
	case failure.Kind == placement.ImagePullFailed:
		return &podProblem{id: "image", summary: "cannot pull the image " + failure.Image, detail: failure.Detail, cure: imageCure}
	case failure.Kind == placement.Crashing:
		return &podProblem{id: "crashing", summary: "keeps crashing", detail: failure.Detail, cure: "Fix the error in the container's log, which you can read with " + d.logsCommand(pod, "-c", failure.Container, "--previous") + "."}
	case failure.Kind == placement.CannotStart:
		return d.cannotStart(pod, failure.Detail)
	}
	// A failure to mount a volume appears only in events, and not in the pod's status.
	if event := last(d.events.withReason(pod.UID, "FailedMount", "FailedCreatePodSandBox")); event != nil && pod.Status.Phase == v1.PodPending {
		return d.cannotStart(pod, messageOf(event))
	}
	return nil
}

func (d *diagnosis) cannotStart(pod *v1.Pod, detail string) *podProblem {
	var key, configMap string
	if match := keyForVariable.FindStringSubmatch(detail); match != nil {
		key, configMap = match[1], match[2]
	} else if match := keyForVolume.FindStringSubmatch(detail); match != nil {
		key = match[2]
		for _, source := range pod.Spec.Volumes {
			if source.Name == match[1] && source.ConfigMap != nil {
				configMap = source.ConfigMap.Name
			}
		}
	}
	problem := &podProblem{id: "cannot-start", summary: "cannot start", detail: detail, cure: "Fix the error that the kubelet reports. The kubelet retries automatically."}
	if key != "" {
		problem.summary = "cannot start because a ConfigMap lacks the key " + key
		problem.cure = "Copy the key from the provisioner's own manifest into the ConfigMap with `" + d.kubectl("-n", pod.Namespace, "edit", "configmap", cmp.Or(configMap, "NAME")) + "`."
	}
	return problem
}

// checkProvisionerPod returns nil for a pod that works or may still be starting.
func (d *diagnosis) checkProvisionerPod(p *provisioner, pod *v1.Pod) *Finding {
	if problem := d.podProblemOf(pod); problem != nil {
		return &Finding{
			ID: "provisioner-" + problem.id, Cause: p.displayName() + " has a pod that " + problem.summary + ".",
			Evidence: evidencef("Pod %s: %s", cluster.Key(pod), problem.detail), Cure: problem.cure, Commands: problem.commands,
		}
	}
	if ready := placement.Condition(pod, v1.PodReady); pod.Status.Phase == v1.PodRunning && ready.Status == v1.ConditionFalse && !d.isRecent(ready.LastTransitionTime.Time) {
		f := d.notServing(p, pod)
		f.Evidence = evidencef("Pod %s is running, but has not been Ready for %s.", cluster.Key(pod), d.Age(ready.LastTransitionTime.Time))
		return &f
	}
	return nil
}
