// Package clusterstate reads a cluster once, with a fixed number of list calls, for the commands that
// only look. Nothing but take.go does I/O.
package clusterstate

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/workload"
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
	Roles               = "roles"
	RoleBindings        = "rolebindings"
	ClusterRoles        = "clusterroles"
	ClusterRoleBindings = "clusterrolebindings"
)

// State is the cluster at about one moment. Each list is in the API server's order, by namespace and name.
type State struct {
	Now    time.Time // by the API server's clock, which is the one that stamps its objects
	Unseen []Gap

	Claims  []*v1.PersistentVolumeClaim
	Volumes []*v1.PersistentVolume
	Classes []*storagev1.StorageClass
	Drivers []*storagev1.CSIDriver
	Pods    []*v1.Pod
	Nodes   []*v1.Node
	Events  []*v1.Event // the warnings, and those that say who provisions a claim or how far a clone is
	Reports []*v1.ConfigMap
	Locks   []Lock

	Roles               []*rbacv1.Role
	RoleBindings        []*rbacv1.RoleBinding
	ClusterRoles        []*rbacv1.ClusterRole
	ClusterRoleBindings []*rbacv1.ClusterRoleBinding
}

// Gap is a resource that could not be listed.
type Gap struct {
	Resource string `json:"resource"`
	Except   string `json:"exceptNamespace,omitempty"` // where it could be
	Reason   string `json:"reason"`
}

// Sees reports whether all of a resource in a namespace was read. For all namespaces, give "".
func (s *State) Sees(resource, namespace string) bool {
	return !slices.ContainsFunc(s.Unseen, func(gap Gap) bool {
		return gap.Resource == resource && (gap.Except == "" || gap.Except != namespace)
	})
}

// GapsFor leaves out the claims of other namespaces, which were not asked for.
func (s *State) GapsFor(namespace string) []Gap {
	return slices.DeleteFunc(append([]Gap{}, s.Unseen...), func(gap Gap) bool { return gap.Resource == Claims && s.Sees(Claims, namespace) })
}

// Age says how long ago something was, as kubectl would.
func (s *State) Age(then time.Time) string { return duration.HumanDuration(max(0, s.Now.Sub(then))) }

// PodsByClaim returns the pods that use each claim, by its Key.
func (s *State) PodsByClaim() map[string][]*v1.Pod {
	users := map[string][]*v1.Pod{}
	for _, pod := range s.Pods {
		for _, key := range workload.Claims(pod) {
			users[key] = append(users[key], pod)
		}
	}
	return users
}

// Key is namespace/name, or the name alone.
func Key(object metav1.Object) string {
	if object.GetNamespace() == "" {
		return object.GetName()
	}
	return object.GetNamespace() + "/" + object.GetName()
}

// ByKey indexes a list.
func ByKey[T metav1.Object](objects []T) map[string]T {
	index := make(map[string]T, len(objects))
	for _, object := range objects {
		index[Key(object)] = object
	}
	return index
}
