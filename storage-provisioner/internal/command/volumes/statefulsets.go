package volumes

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
)

// statefulSet has the fields that say which claims one pod uses, and where that pod may run.
type statefulSet struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Template             v1.PodTemplateSpec         `json:"template"`
		VolumeClaimTemplates []v1.PersistentVolumeClaim `json:"volumeClaimTemplates"`
	} `json:"spec"`
}

// listStatefulSets returns none if the user may not list them. With "" it lists all namespaces.
func (c *Cluster) listStatefulSets(ctx context.Context, namespace string) []statefulSet {
	var list struct {
		Items []statefulSet `json:"items"`
	}
	data, _ := c.Core.RESTClient().Get().AbsPath("/apis/apps/v1").NamespaceIfScoped(namespace, namespace != "").Resource("statefulsets").DoRaw(ctx)
	_ = json.Unmarshal(data, &list)
	return list.Items
}

// withFuturePods adds a waiting pod for each replica that has claims and no pod, as when its StatefulSet is scaled to zero.
func (s state) withFuturePods(sets []statefulSet) state {
	read, pods := *s.State, cluster.ByKey(s.Pods)
	read.Pods = slices.Clone(s.Pods)
	for _, set := range sets {
		for _, claim := range s.Claims {
			if pod := set.podOf(claim); pod != nil && pods[cluster.Key(pod)] == nil {
				pods[cluster.Key(pod)], read.Pods = pod, append(read.Pods, pod)
			}
		}
	}
	read.Index()
	return state{State: &read}
}

// podOf returns nil unless a claim is named TEMPLATE-SET-ORDINAL.
func (set statefulSet) podOf(claim *v1.PersistentVolumeClaim) *v1.Pod {
	for _, template := range set.Spec.VolumeClaimTemplates {
		ordinal, matches := strings.CutPrefix(claim.Name, template.Name+"-"+set.Metadata.Name+"-")
		if _, err := strconv.ParseUint(ordinal, 10, 31); !matches || err != nil || claim.Namespace != set.Metadata.Namespace {
			continue
		}
		pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: set.Metadata.Name + "-" + ordinal, Labels: set.Spec.Template.Labels}, Spec: *set.Spec.Template.Spec.DeepCopy()}
		pod.Spec.NodeName = ""
		for _, used := range set.Spec.VolumeClaimTemplates {
			source := &v1.PersistentVolumeClaimVolumeSource{ClaimName: used.Name + "-" + pod.Name}
			pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{VolumeSource: v1.VolumeSource{PersistentVolumeClaim: source}})
		}
		return pod
	}
	return nil
}
