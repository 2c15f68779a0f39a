// Package cluster reads a cluster once for the commands, with a fixed number of lists, and answers questions about
// the result. Only read.go and list.go do I/O.
package cluster

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// The resources that are read.
const (
	Claims              = "persistentvolumeclaims"
	Volumes             = "persistentvolumes"
	Classes             = "storageclasses"
	Drivers             = "csidrivers"
	Pods                = "pods"
	Nodes               = "nodes"
	Events              = "events"
	Leases              = "leases"
	Endpoints           = "endpoints"
	Reports             = "configmaps"
	Quotas              = "resourcequotas"
	LimitRanges         = "limitranges"
	StatefulSets        = "statefulsets"
	DaemonSets          = "daemonsets"
	Roles               = "roles"
	RoleBindings        = "rolebindings"
	ClusterRoles        = "clusterroles"
	ClusterRoleBindings = "clusterrolebindings"
)

// State is the cluster at about one moment. Each list is in the API server's order, by namespace and name.
type State struct {
	Now    time.Time // by the API server's clock, which also sets the objects' timestamps
	Unseen []Gap

	Claims  []*v1.PersistentVolumeClaim
	Volumes []*v1.PersistentVolume
	Classes []*storagev1.StorageClass
	Drivers []*storagev1.CSIDriver
	Pods    []*v1.Pod
	Nodes   []*v1.Node
	Events  []*v1.Event // the Warning events, and the few Normal events that Read names
	Reports []*v1.ConfigMap
	Locks   []Lock

	Quotas       []*v1.ResourceQuota
	LimitRanges  []*v1.LimitRange
	StatefulSets []*appsv1.StatefulSet
	DaemonSets   []*appsv1.DaemonSet // only the addon's

	Namespaces protocol.Namespaces // known only if Reports were read
	Setup      volume.Setup        // as the agents' reports give it
	Yielded    []string            // as in nodeapi.Report

	Roles               []*rbacv1.Role
	RoleBindings        []*rbacv1.RoleBinding
	ClusterRoles        []*rbacv1.ClusterRole
	ClusterRoleBindings []*rbacv1.ClusterRoleBinding
}

// Forbidden is the Reason of a Gap that the user's permissions cause.
const Forbidden = "forbidden"

// Gap is a resource that could not be listed.
type Gap struct {
	Resource string `json:"resource"`
	Except   string `json:"exceptNamespace,omitempty"` // the only namespace in which the resource could be listed
	Reason   string `json:"reason"`
}

// Sees reports whether a resource could be listed in a namespace. The namespace "" means all namespaces.
func (s *State) Sees(resource, namespace string) bool {
	return !slices.ContainsFunc(s.Unseen, func(gap Gap) bool {
		return gap.Resource == resource && (gap.Except == "" || gap.Except != namespace)
	})
}

// GapsFor returns the gaps that matter to a report on one namespace. The claims of other namespaces do not matter,
// and neither do the objects that create or limit those claims.
func (s *State) GapsFor(namespace string) []Gap {
	return slices.DeleteFunc(append([]Gap{}, s.Unseen...), func(gap Gap) bool {
		return slices.Contains([]string{Claims, Quotas, LimitRanges, StatefulSets}, gap.Resource) && s.Sees(gap.Resource, namespace)
	})
}

// Age formats the time since then, as kubectl does.
func (s *State) Age(then time.Time) string { return duration.HumanDuration(max(0, s.Now.Sub(then))) }

// PodsByClaim returns the pods that use each claim, indexed by the claim's Key.
func (s *State) PodsByClaim() map[string][]*v1.Pod {
	pods := map[string][]*v1.Pod{}
	for _, pod := range s.Pods {
		for _, key := range placement.Claims(pod) {
			pods[key] = append(pods[key], pod)
		}
	}
	return pods
}

// Key returns namespace/name, or only the name of a cluster-scoped object.
func Key(object metav1.Object) string {
	if object.GetNamespace() == "" {
		return object.GetName()
	}
	return object.GetNamespace() + "/" + object.GetName()
}

// ByKey indexes objects by their Key.
func ByKey[T metav1.Object](objects []T) map[string]T {
	index := make(map[string]T, len(objects))
	for _, object := range objects {
		index[Key(object)] = object
	}
	return index
}
