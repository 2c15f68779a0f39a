package leader

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

const (
	byClaim = "claim"
	byNode  = "node"
)

// newPodInformer caches the pods that have a claim and a node, and have not started. Only such a pod can be waiting
// for a claim that the scheduler never saw.
func newPodInformer(api *kube.API) kube.Informer {
	return api.Informer(kube.Source{
		Resource: "pods", Fields: "spec.nodeName!=,status.phase=Pending",
		Indexers: cache.Indexers{byClaim: kube.Index(claimKeys)}, Summarize: kube.Summarizer(trimPod),
		Keep: func(obj runtime.Object) bool { return placement.Claims(obj.(*v1.Pod)) != nil },
	})
}

func newAgentPodInformer(api *kube.API) kube.Informer {
	return api.Informer(kube.Source{
		Resource: "pods", Namespace: api.Namespaces.Agents(), Labels: protocol.Selector,
		Indexers:  cache.Indexers{byNode: kube.IndexBy(func(pod *v1.Pod) string { return pod.Spec.NodeName })},
		Summarize: kube.Summarizer(trimPod),
	})
}

func trimPod(pod *v1.Pod) *v1.Pod {
	pod.Annotations, pod.Spec = nil, v1.PodSpec{NodeName: pod.Spec.NodeName, Volumes: pod.Spec.Volumes}
	pod.Status = v1.PodStatus{Phase: pod.Status.Phase, Conditions: pod.Status.Conditions}
	return pod
}

// claimKeys returns the namespace/name of each claim that a pod still needs.
func claimKeys(pod *v1.Pod) []string {
	if pod.DeletionTimestamp != nil {
		return nil
	}
	return placement.Claims(pod)
}

// nodeOfPodUsing returns the node of a Pending pod that uses the claim, or "".
func (a assignment) nodeOfPodUsing() (node string) {
	for _, pod := range kube.Find[v1.Pod](a.pods, byClaim, a.meta.Key()) {
		node = max(node, pod.Spec.NodeName) // the index returns the pods in no fixed order
	}
	return node
}

// agentIsStarting reports whether a node is Ready and its agent's pod is Pending, as during a slow image pull.
func (l *leader) agentIsStarting(name string) bool {
	node := l.Node(name)
	return node != nil && placement.Readiness(node) == v1.ConditionTrue &&
		slices.ContainsFunc(kube.Find[v1.Pod](l.agentPods, byNode, name), func(pod *v1.Pod) bool {
			return pod.Status.Phase == v1.PodPending
		})
}
