package volumes

import (
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
)

// withFuturePods adds a waiting pod for each replica that has claims and no pod, as when its StatefulSet is scaled to zero.
func (s state) withFuturePods(sets []*appsv1.StatefulSet) state {
	read, pods := *s.State, cluster.ByKey(s.Pods)
	read.Pods = slices.Clone(s.Pods)
	for _, set := range sets {
		for _, claim := range s.Claims {
			if pod := replicaOf(set, claim); pod != nil && pods[cluster.Key(pod)] == nil {
				pods[cluster.Key(pod)], read.Pods = pod, append(read.Pods, pod)
			}
		}
	}
	read.Index()
	return state{State: &read}
}

// replicaOf returns nil unless a claim is named TEMPLATE-SET-ORDINAL.
func replicaOf(set *appsv1.StatefulSet, claim *v1.PersistentVolumeClaim) *v1.Pod {
	for _, template := range set.Spec.VolumeClaimTemplates {
		ordinal, matches := strings.CutPrefix(claim.Name, template.Name+"-"+set.Name+"-")
		if _, err := strconv.ParseUint(ordinal, 10, 31); !matches || err != nil || claim.Namespace != set.Namespace {
			continue
		}
		pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: set.Name + "-" + ordinal, Labels: set.Spec.Template.Labels}, Spec: *set.Spec.Template.Spec.DeepCopy()}
		pod.Spec.NodeName = ""
		for _, used := range set.Spec.VolumeClaimTemplates {
			source := &v1.PersistentVolumeClaimVolumeSource{ClaimName: used.Name + "-" + pod.Name}
			pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{VolumeSource: v1.VolumeSource{PersistentVolumeClaim: source}})
		}
		return pod
	}
	return nil
}
