// Package cluster has the one Client that all commands use, and the State that it reads with a fixed number of lists.
// Only client.go and read.go do I/O.
package cluster

import (
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/snapshot"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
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
	Deployments         = "deployments"
	DaemonSets          = "daemonsets"
	Roles               = "roles"
	RoleBindings        = "rolebindings"
	ClusterRoles        = "clusterroles"
	ClusterRoleBindings = "clusterrolebindings"
)

// State is the cluster at about one moment. Each list is in the API server's order, by namespace and name.
type State struct {
	Now              time.Time // by the API server's clock, which also sets the objects' timestamps
	Unseen           []Gap
	LacksSnapshotAPI bool

	Claims    []*v1.PersistentVolumeClaim
	Volumes   []*v1.PersistentVolume
	Classes   []*storagev1.StorageClass
	Drivers   []*storagev1.CSIDriver
	Snapshots []*snapshot.VolumeSnapshot
	Pods      []*v1.Pod
	Nodes     []*v1.Node
	Events    []*v1.Event // the Warning events, and the few Normal events that Read names
	Reports   []*v1.ConfigMap
	Locks     []Lock

	Quotas       []*v1.ResourceQuota
	LimitRanges  []*v1.LimitRange
	StatefulSets []*appsv1.StatefulSet
	Deployments  []*appsv1.Deployment
	DaemonSets   []*appsv1.DaemonSet // only the addon's

	Namespaces protocol.Namespaces // known only if Reports were read

	Roles               []*rbacv1.Role
	RoleBindings        []*rbacv1.RoleBinding
	ClusterRoles        []*rbacv1.ClusterRole
	ClusterRoleBindings []*rbacv1.ClusterRoleBinding

	// Index derives the other fields from the lists. A lock that does not exist is empty.
	AddonLock   Lock         // the addon's Lease
	SharedLock  Lock         // the Lease of the shared root
	StockLock   Lock         // the Endpoints lock that minikube's provisioner uses too
	Setup       volume.Setup // as the agents' reports give it
	Yielded     []string     // as in protocol.Report
	Agents      Agents
	Inventories map[string]protocol.Inventory // by node, without the leftovers that are in use again
	ClaimsByKey map[string]*v1.PersistentVolumeClaim
	PVsByName   map[string]*v1.PersistentVolume
	NodesByName map[string]*v1.Node
	PodsByClaim map[string][]*v1.Pod    // by the claim's Key
	PVsByClaim  map[string][]*volume.PV // by the namespace/name in their claimRef
}

// Index must be called after each change to the lists. Read calls it.
func (s *State) Index() {
	s.ClaimsByKey, s.PVsByName, s.NodesByName = ByKey(s.Claims), ByKey(s.Volumes), ByKey(s.Nodes)
	s.AddonLock, s.SharedLock = s.lock(Leases, protocol.LeaseName), s.lock(Leases, protocol.SharedLeaseName)
	s.StockLock = s.lock(Endpoints, protocol.EndpointsName)
	s.Agents = s.readAgents()
	s.Inventories = s.Agents.Inventories(s.Volumes)
	// An agent that has stopped may have had earlier flags, so a running one comes last.
	for _, running := range []bool{false, true} {
		for _, agent := range s.Agents {
			if !agent.Stock && agent.Present() == running {
				s.Setup, s.Yielded = agent.Setup, agent.Yielded
			}
		}
	}
	s.PodsByClaim, s.PVsByClaim = map[string][]*v1.Pod{}, map[string][]*volume.PV{}
	for _, pod := range s.Pods {
		for _, key := range placement.Claims(pod) {
			s.PodsByClaim[key] = append(s.PodsByClaim[key], pod)
		}
	}
	for _, object := range s.Volumes {
		pv := s.Setup.SummarizePV(object)
		s.PVsByClaim[pv.Claim.Key()] = append(s.PVsByClaim[pv.Claim.Key()], pv)
	}
}

// NoSuchClaim returns the error for a claim that does not exist, with the likeliest cause.
func (s *State) NoSuchClaim(namespace, name string) error {
	var here, elsewhere []string
	for _, claim := range s.Claims {
		if claim.Namespace == namespace {
			here = append(here, claim.Name)
		} else if claim.Name == name {
			elsewhere = append(elsewhere, claim.Namespace)
		}
	}
	hint := "run `kubectl get pvc -A` to list the claims, and choose their namespace with -n"
	if elsewhere != nil {
		hint = "there is one in " + text.Some(elsewhere, ", ") + ", so choose that namespace with -n"
	} else if here != nil {
		hint = text.Hint(name, "its claims", here)
	}
	return fmt.Errorf("namespace %s has no claim %s; %s", namespace, name, hint)
}

// Forbidden is the Reason of a Gap that the user's permissions cause.
const Forbidden = "forbidden"

// Gap is a resource that could not be listed.
type Gap struct {
	Resource string `json:"resource"`                  // what could not be listed
	Except   string `json:"exceptNamespace,omitempty"` // the only namespace in which it could be listed
	Reason   string `json:"reason"`                    // why it could not be listed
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
		return slices.Contains([]string{Claims, snapshot.Snapshots, Quotas, LimitRanges, StatefulSets}, gap.Resource) &&
			s.Sees(gap.Resource, namespace)
	})
}

// Age formats the time since then, as kubectl does.
func (s *State) Age(then time.Time) string { return duration.HumanDuration(max(0, s.Now.Sub(then))) }

// Key returns namespace/name, or only the name of a cluster-scoped object.
func Key(object metav1.Object) string {
	return cache.MetaObjectToName(object).String()
}

// Names returns the names of objects, in their order.
func Names[T metav1.Object](objects []T) (names []string) {
	for _, object := range objects {
		names = append(names, object.GetName())
	}
	return names
}

// ByKey indexes objects by their Key.
func ByKey[T metav1.Object](objects []T) map[string]T {
	index := make(map[string]T, len(objects))
	for _, object := range objects {
		index[Key(object)] = object
	}
	return index
}

// Class returns the StorageClass with the given name, or nil.
func (s *State) Class(name string) *storagev1.StorageClass {
	for _, class := range s.Classes {
		if class.Name == name {
			return class
		}
	}
	return nil
}

// PVController is the source of the events that Kubernetes records while it binds a claim.
const PVController = "persistentvolume-controller"
