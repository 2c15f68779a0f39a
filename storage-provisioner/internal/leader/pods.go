package leader

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/workload"
)

const (
	byClaim      = "claim"
	byAgentsNode = "agent"
)

// newPodInformer has the pods that have a node and have not started. Only such a pod can be waiting
// for a claim that the scheduler never saw.
func newPodInformer(api *kube.API) kube.Informer {
	return api.Informer(kube.Source{
		Client: api.Core.RESTClient(), Resource: "pods", Example: &v1.Pod{},
		Fields: "spec.nodeName!=,status.phase=Pending",
		Indexers: cache.Indexers{
			byClaim: kube.Index(wantedClaims),
			byAgentsNode: kube.Index(func(pod *v1.Pod) []string {
				if isAgent(pod) {
					return []string{pod.Spec.NodeName}
				}
				return nil
			}),
		},
		Keep: mayMatter, Trim: trimPod,
	})
}

// mayMatter goes by the namespace for an agent's pod, since labels can change.
func mayMatter(obj runtime.Object) bool {
	pod, ok := obj.(*v1.Pod)
	return ok && (pod.Namespace == manifest.Namespace || len(workload.Claims(pod)) > 0)
}

func trimPod(obj runtime.Object) {
	pod := obj.(*v1.Pod)
	pod.Annotations, pod.Spec, pod.Status = nil, v1.PodSpec{NodeName: pod.Spec.NodeName, Volumes: pod.Spec.Volumes}, v1.PodStatus{}
}

func isAgent(pod *v1.Pod) bool {
	return pod.Namespace == manifest.Namespace && pod.Labels[manifest.NameLabel] == manifest.Name
}

// wantedClaims returns their keys.
func wantedClaims(pod *v1.Pod) []string {
	if pod.DeletionTimestamp != nil {
		return nil
	}
	return workload.Claims(pod)
}

// nodeOfPodUsing returns "" if no such pod uses the claim.
func (t *term) nodeOfPodUsing(claim *v1.PersistentVolumeClaim) (node string) {
	for _, pod := range kube.Find[v1.Pod](t.pods, byClaim, taskFor(claim).Key) {
		node = max(node, pod.Spec.NodeName) // the same answer in whatever order they come
	}
	return node
}

// agentIsStarting reports whether a node is Ready and has an agent's pod that is yet to run, as during a slow pull.
func (t *term) agentIsStarting(name string) bool {
	node := kube.Get[v1.Node](t.nodes, name)
	return node != nil && nodeapi.Readiness(node) == v1.ConditionTrue && len(kube.Find[v1.Pod](t.pods, byAgentsNode, name)) > 0
}
