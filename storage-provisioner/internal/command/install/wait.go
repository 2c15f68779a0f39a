package install

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const pollPeriod = 250 * time.Millisecond

// deleteFailedPods lets the DaemonSet replace them. The kubelet's back-off for image pulls and crashes grows to five
// minutes, but starts again for a new pod, which shows at once whether the user has fixed the cause.
func (i *installer) deleteFailedPods() {
	for _, pod := range i.podsIn(i.Namespaces.Agents(), protocol.Selector) {
		if placement.FailureOf(pod).Container != "" {
			i.remove(ref{"v1", "Pod", pod.Namespace, pod.Name}, "the failed pod/"+pod.Name)
		}
	}
}

// waitUntilServing polls until every reporting node has a Ready agent. It gives up before the timeout if a fault
// outlasts timers.PodFaultGrace. It returns true at once if a node refuses mount propagation, and the agents may do
// without that.
func (i *installer) waitUntilServing() (dropPropagation bool) {
	i.say("Waiting until the agents are serving")
	start, namespace := time.Now(), i.Namespaces.Agents()
	for lastWithoutFault := start; i.err == nil; time.Sleep(pollPeriod) {
		var daemonSet appsv1.DaemonSet
		i.get(i.daemonSetRef(), &daemonSet)
		r := rollout{State: i.read(cluster.Nodes)}
		r.Pods, r.Events = i.podsIn(namespace, protocol.Selector),
			list[v1.Event](i, ref{"v1", "Event", namespace, ""}, "", "type=Warning")
		r.judge(&daemonSet)
		if r.hasPrivateMount && !i.wanted.SizedVolumes && !i.wanted.Given["no-mount-propagation"] {
			return true
		}
		for _, line := range r.done {
			i.client.SayOnce("  %s", line)
		}
		if len(r.faults) == 0 {
			lastWithoutFault = time.Now()
		}
		if obstacles := slices.Concat(r.faults, r.delays); len(obstacles) == 0 {
			i.say("storage-provisioner is serving.")
			return false
		} else if time.Since(start) > i.wanted.Timeout || time.Since(lastWithoutFault) > timers.PodFaultGrace {
			i.failf("the addon is applied but not serving: %s; if it only needs longer, install again with --timeout",
				text.Some(obstacles, "; "))
		}
	}
	return false
}

func (i *installer) podsIn(namespace, labels string) []*v1.Pod {
	return list[v1.Pod](i, ref{"v1", "Pod", namespace, ""}, labels, "")
}

// rollout describes the agents' pods with one line for each node. A delay may end without help, and a fault is unlikely
// to.
type rollout struct {
	*cluster.State
	done, delays, faults []string
	hasPrivateMount      bool
}

func (r *rollout) judge(daemonSet *appsv1.DaemonSet) {
	if daemonSet.Status.ObservedGeneration < max(daemonSet.Generation, 1) {
		r.delays = []string{"the controller manager has not acted on the DaemonSet"}
		return
	}
	templateHash := daemonSet.Spec.Template.Annotations[annTemplateHash]
	current := map[string]*v1.Pod{} // by node; nil if the node has only a pod of an earlier installation
	for _, pod := range r.Pods {
		if node := placement.Node(pod); pod.Annotations[annTemplateHash] == templateHash &&
			pod.DeletionTimestamp == nil {
			current[node] = pod
		} else if current[node] == nil {
			current[node] = nil
		}
	}
	serving := 0
	for name, pod := range text.InOrder(current) {
		switch node := r.NodesByName[name]; {
		case pod != nil && placement.Ready(pod):
			r.done = append(r.done, "node "+name+": serving")
			serving++
		case node == nil, placement.Readiness(node) == v1.ConditionUnknown:
			r.done = append(r.done, "node "+name+": not reporting, so not waited for")
		case pod == nil:
			r.delays = append(r.delays, "the earlier pod on node "+name+" is still terminating")
		default:
			r.judgeUnready(pod, "pod "+pod.Name+" on node "+name)
		}
	}
	lacksPods := len(current) < int(daemonSet.Status.DesiredNumberScheduled)
	switch warning := r.lastWarning(daemonSet.UID); {
	case lacksPods && warning != "":
		r.faults = append(r.faults, "its pods cannot be created ("+warning+")")
	case lacksPods:
		r.delays = append(r.delays, "not every node has its pod yet")
	case serving+len(r.delays)+len(r.faults) == 0:
		r.faults = []string{"no Linux node is reporting to the cluster; see `kubectl get nodes`"}
	}
}

func (r *rollout) judgeUnready(pod *v1.Pod, subject string) {
	failure := placement.FailureOf(pod)
	fault, cure := "does not run", "see `kubectl -n "+pod.Namespace+" logs "+pod.Name+"`"
	switch failure.Kind {
	case placement.None:
		r.delays = append(r.delays,
			subject+" is not Ready ("+cmp.Or(r.lastWarning(pod.UID), "it has no Warning")+"); "+cure)
		return
	case placement.Unschedulable:
		fault, cure = "is unschedulable", "free some CPU or memory on the node"
	case placement.ImagePullFailed:
		fault = "cannot get the image " + failure.Image
		cure = "load the image on that node (`minikube image load` does not reach nodes that were added later), push it to a registry, or correct --image, and install again"
	case placement.NeedsPropagation:
		r.hasPrivateMount = true
		cure = "run `mount --make-rshared /` on that node, now and at each boot, and install again, or install with --sized-volumes=false --no-mount-propagation"
	}
	r.faults = append(r.faults, fmt.Sprintf("%s %s (%s); %s", subject, fault, failure.Detail, cure))
}

// lastWarning relies on the order of the list, in which the name of an object's event ends with its time.
func (r *rollout) lastWarning(object types.UID) (message string) {
	for _, event := range r.Events {
		if event.InvolvedObject.UID == object {
			message = fmt.Sprintf("%.500s", event.Message)
		}
	}
	return message
}
