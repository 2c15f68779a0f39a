package leader

import (
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/roster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/workload"
)

const (
	byClaim      = "claim"
	byAgentsNode = "agent"
)

// placedPod is the little that is kept of a pod that has a node and has not started. Only such a
// pod can be waiting for a claim that the scheduler never saw.
type placedPod struct {
	metav1.ObjectMeta
	node    string
	isAgent bool
	claims  []string // their keys
}

func newPodInformer(api *kube.API) kube.Informer {
	return api.Informer(kube.Source{
		Client: api.Core.RESTClient(), Resource: "pods", Example: &v1.Pod{},
		Fields: "spec.nodeName!=,status.phase=Pending",
		Indexers: cache.Indexers{
			byClaim: kube.Index(func(pod *placedPod) []string { return pod.claims }),
			byAgentsNode: kube.Index(func(pod *placedPod) []string {
				if pod.isAgent {
					return []string{pod.node}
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

func trimPod(obj any) any {
	pod, ok := obj.(*v1.Pod)
	if !ok {
		return obj
	}
	kept := &placedPod{node: pod.Spec.NodeName, ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion}}
	kept.isAgent = pod.Namespace == manifest.Namespace && pod.Labels[manifest.NameLabel] == manifest.Name
	if pod.DeletionTimestamp == nil {
		kept.claims = workload.Claims(pod)
	}
	return kept
}

// nodeOfPodUsing returns "" if no such pod uses the claim.
func (t *term) nodeOfPodUsing(claim *v1.PersistentVolumeClaim) (node string) {
	for _, pod := range kube.Find[placedPod](t.pods, byClaim, taskFor(claim).Key) {
		node = max(node, pod.node) // the same answer in whatever order they come
	}
	return node
}

// agentIsStarting reports whether a node is Ready and has an agent's pod that is yet to run, as during a slow pull.
func (t *term) agentIsStarting(name string) bool {
	node := kube.Get[v1.Node](t.nodes, name)
	return node != nil && roster.Readiness(node) == v1.ConditionTrue && len(kube.Find[placedPod](t.pods, byAgentsNode, name)) > 0
}
