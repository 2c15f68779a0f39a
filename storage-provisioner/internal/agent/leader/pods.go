package leader

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	byClaim     = "claim"
	byAgentNode = "agent"
)

// newPodInformer caches the pods that have a node and have not started. Only such a pod can be waiting
// for a claim that the scheduler never saw.
func newPodInformer(api *kube.API) kube.Informer {
	return api.Informer(kube.Source{
		Client: api.Core.RESTClient(), Resource: "pods", Fields: "spec.nodeName!=,status.phase=Pending",
		Indexers: cache.Indexers{
			byClaim: kube.Index(claimKeys),
			byAgentNode: kube.Index(func(pod *v1.Pod) []string {
				if api.Namespaces.IsAgentPod(pod) {
					return []string{pod.Spec.NodeName}
				}
				return nil
			}),
		},
		Keep: func(obj runtime.Object) bool { return isRelevant(obj, api.Namespaces) }, Summarize: kube.Summarizer(trimPod),
	})
}

// isRelevant keeps every pod of the agents' namespace, because a pod's labels can change and this answer must not.
func isRelevant(obj runtime.Object, namespaces protocol.Namespaces) bool {
	pod, ok := obj.(*v1.Pod)
	return ok && (pod.Namespace == namespaces.Agents() || len(placement.Claims(pod)) > 0)
}

func trimPod(pod *v1.Pod) *v1.Pod {
	pod.Annotations, pod.Spec, pod.Status = nil, v1.PodSpec{NodeName: pod.Spec.NodeName, Volumes: pod.Spec.Volumes}, v1.PodStatus{}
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
func (l *leader) nodeOfPodUsing(claim pendingClaim) (node string) {
	for _, pod := range kube.Find[v1.Pod](l.pods, byClaim, volume.MetaOf(claim).Key()) {
		node = max(node, pod.Spec.NodeName) // the index returns the pods in no fixed order
	}
	return node
}

// agentIsStarting reports whether a node is Ready and its agent's pod is Pending, as during a slow image pull.
func (l *leader) agentIsStarting(name string) bool {
	node := kube.Get[v1.Node](l.nodes, name)
	return node != nil && protocol.Readiness(node) == v1.ConditionTrue && len(kube.Find[v1.Pod](l.pods, byAgentNode, name)) > 0
}
