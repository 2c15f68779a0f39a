package leader

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

const (
	byNode = "node"
	// Only a pod that has a node can be waiting for a claim that the scheduler never saw.
	podsWithNode = "spec.nodeName!=,status.phase=Pending"
)

func newAgentPodInformer(api *kube.API) kube.Informer {
	return api.Informer(kube.Source{
		Resource: "pods", Namespace: api.Namespaces.Agents(), Labels: protocol.Selector,
		Indexers:  cache.Indexers{byNode: kube.IndexBy(func(pod *v1.Pod) string { return pod.Spec.NodeName })},
		Summarize: kube.Summarizer(kube.TrimPod),
	})
}

// nodeOfPodUsing returns the node of a Pending pod that uses the claim, or "".
func (a assignment) nodeOfPodUsing() (node string) {
	for _, pod := range kube.PodsNeeding(a.pods, a.meta.Key()) {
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
