package kube

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
)

const byClaim = "claim"

// PodsWithClaims caches the pods that have a claim and match a field selector.
func (a *API) PodsWithClaims(fields string) Informer {
	return a.Informer(Source{
		Resource: "pods", Fields: fields,
		Indexers: cache.Indexers{byClaim: Index(NeededClaims)}, Summarize: Summarizer(TrimPod),
		Keep: func(obj runtime.Object) bool { return placement.Claims(obj.(*v1.Pod)) != nil },
	})
}

// PodsNeeding looks up a claim's namespace/name in the result of PodsWithClaims.
func PodsNeeding(pods Informer, claim string) []*v1.Pod { return Find[v1.Pod](pods, byClaim, claim) }

// TrimPod keeps only a pod's node, volumes, phase and conditions.
func TrimPod(pod *v1.Pod) *v1.Pod {
	pod.Annotations, pod.Spec = nil, v1.PodSpec{NodeName: pod.Spec.NodeName, Volumes: pod.Spec.Volumes}
	pod.Status = v1.PodStatus{Phase: pod.Status.Phase, Conditions: pod.Status.Conditions}
	return pod
}

// NeededClaims returns the namespace/name of each claim that a pod still needs.
func NeededClaims(pod *v1.Pod) []string {
	if pod.DeletionTimestamp != nil {
		return nil
	}
	return placement.Claims(pod)
}
