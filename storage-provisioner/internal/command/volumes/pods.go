package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// mayHaveMounted reports whether a pod may have a volume of a node. With "" for the node, any node counts.
func mayHaveMounted(pod *v1.Pod, node string) bool {
	return pod.Spec.NodeName != "" && (node == "" || pod.Spec.NodeName == node) && !placement.Finished(pod)
}

// users returns the pods that may have the volume of the claim with a key.
func (s state) users(key, node string) []*v1.Pod {
	return placement.Filter(s.PodsByClaim[key], func(pod *v1.Pod) bool { return mayHaveMounted(pod, node) })
}

// currentUsers is state.users from a list that no cache answers.
func (c *Cluster) currentUsers(ctx context.Context, claim boundClaim, node string) (users []*v1.Pod, err error) {
	pods, err := c.Core.Pods(claim.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot list the pods: %w", err)
	}
	for _, pod := range pods.Items {
		if mayHaveMounted(&pod, node) && slices.Contains(placement.Claims(&pod), claim.key) {
			users = append(users, &pod)
		}
	}
	return users, nil
}

func listPods(pods []*v1.Pod) string { return text.Some(cluster.Names(pods), ", ") }

// inUse returns nil if there are no pods. otherwise is another cure, as a clause.
func inUse(claim boundClaim, pods []*v1.Pod, otherwise string) error {
	if len(pods) == 0 {
		return nil
	}
	commands := sets.New[string]()
	for _, pod := range pods {
		commands.Insert("`" + stopCommand(pod) + "`")
	}
	return fmt.Errorf("claim %s is in use by %s (%s); run %s and wait until the pods have stopped, or %s",
		claim.key, text.Count(len(pods), "pod"), listPods(pods), text.Some(sets.List(commands), " and "),
		otherwise)
}

// stopCommand returns the command that ends a pod and keeps its controller from replacing it.
func stopCommand(pod *v1.Pod) string {
	kubectl := "kubectl -n " + pod.Namespace + " "
	owner := cmp.Or(metav1.GetControllerOf(pod), &metav1.OwnerReference{})
	switch deployment := placement.DeploymentOf(pod); {
	case len(validation.IsDNS1123Subdomain(owner.Name)) > 0: // there is no owner, or its name is not safe in a shell
	case deployment != "":
		return kubectl + "scale deployment/" + deployment + " --replicas=0"
	case owner.Kind == "StatefulSet": // with whenScaled: Delete, `kubectl scale` would delete the claims
		return kubectl + "patch statefulset/" + owner.Name +
			` -p '{"spec":{"replicas":0,"persistentVolumeClaimRetentionPolicy":{"whenScaled":"Retain"}}}'`
	case owner.Kind == "ReplicaSet", owner.Kind == "ReplicationController":
		return kubectl + "scale " + strings.ToLower(owner.Kind) + "/" + owner.Name + " --replicas=0"
	case owner.Kind == "Job":
		return kubectl + "patch job/" + owner.Name + ` -p '{"spec":{"suspend":true}}'`
	}
	return kubectl + "delete pod " + pod.Name
}

// checkReplaceable returns why a claim cannot be fenced while these pods use it, or nil.
func checkReplaceable(claim boundClaim, pods []*v1.Pod, restart bool) error {
	bare := placement.Filter(pods, func(pod *v1.Pod) bool {
		owner := metav1.GetControllerOf(pod)
		return owner == nil || owner.Kind == "Job" // which counts a deleted pod as a failure
	})
	switch {
	case len(pods) == 0:
		return nil
	case !restart:
		return inUse(claim, pods, "add --restart-pods")
	case claim.pv.IsHostPath:
		return inUse(claim, pods,
			"clone the claim and use the clone; --restart-pods is not safe for a hostPath PV, because a restarting container mounts whatever is at the path at that moment")
	case claim.DeletionTimestamp != nil, belongsToPod(claim):
		return fmt.Errorf(
			"claim %s is being deleted, or would be with the pod that owns it, so its pods would start again on an empty volume; to save its data, use export without --restart-pods",
			claim.key)
	case len(bare) > 0:
		return fmt.Errorf(
			"--restart-pods could end pod %s of claim %s for good, because it has no controller, or is a Job's; wait until it has finished, or delete it yourself and apply it again afterwards",
			listPods(bare), claim.key)
	}
	return nil
}

// deletePods waits until the pods are gone. Their replacements cannot mount the volume, which is fenced.
func (c *Cluster) deletePods(ctx context.Context, pods []*v1.Pod) error {
	for _, pod := range pods {
		c.Say("Deleting pod %s.", cluster.Key(pod))
		if err := c.Core.Pods(pod.Namespace).Delete(ctx, pod.Name,
			*metav1.NewPreconditionDeleteOptions(string(pod.UID))); err != nil && !kube.IsStaleWrite(err) {
			return fmt.Errorf("cannot delete pod %s: %w", pod.Name, err)
		}
	}
	return c.poll(ctx, func() (bool, error) {
		pods = slices.DeleteFunc(pods, func(pod *v1.Pod) bool {
			current, err := c.Core.Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
			return apierrors.IsNotFound(err) || err == nil && (current.UID != pod.UID || placement.Finished(current))
		})
		if len(pods) == 0 {
			return true, nil
		}
		return false, fmt.Errorf("the pods (%s) did not stop within %v; find out why, or raise --timeout",
			listPods(pods), c.Timeout)
	})
}

// sayWhoMayHaveTheFence is for the end of a move or a replacement. The kubelet does not check a hostPath that has no
// type, as minikube's has not, so it gives a new pod the fence's file. No pod had such a volume at the beginning.
func (c *Cluster) sayWhoMayHaveTheFence(ctx context.Context, claim boundClaim, node string) {
	if !claim.pv.TakesAFile {
		return
	}
	pods, err := c.currentUsers(context.WithoutCancel(ctx), claim, node)
	const effect = "may have an empty file in place of the volume of claim "
	if err != nil {
		c.Say("Warning: a pod that has just started %s%s, and has to be deleted; %v", effect, claim.key, err)
	}
	for _, pod := range pods {
		c.Say("Warning: pod %s has just started, and %s%s. To delete the pod, run: kubectl -n %s delete pod %[1]s",
			pod.Name, effect, claim.key, pod.Namespace)
	}
}
