package cluster

import (
	"encoding/json"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// Lock is a Lease, or an Endpoints object that is used as one.
type Lock struct {
	Resource, Namespace, Name string

	Holder  string // empty if the lock was released or never acquired
	Renewed time.Time
	Lease   time.Duration

	inventory string // encoded; only an agent with minikube's rights publishes it here
}

func newLock(resource string, object metav1.Object, record resourcelock.LeaderElectionRecord) Lock {
	return Lock{
		Resource: resource, Namespace: object.GetNamespace(), Name: object.GetName(),
		Holder: record.HolderIdentity, Renewed: record.RenewTime.Time,
		Lease:     time.Duration(record.LeaseDurationSeconds) * time.Second,
		inventory: object.GetAnnotations()[protocol.LockAnnotation],
	}
}

//nolint:staticcheck // older provisioners use Endpoints as locks
func locksIn(leases []*coordinationv1.Lease, endpoints []*v1.Endpoints) (locks []Lock) {
	for _, lease := range leases {
		locks = append(locks, newLock(Leases, lease, *resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)))
	}
	for _, object := range endpoints {
		var record resourcelock.LeaderElectionRecord
		if json.Unmarshal([]byte(object.Annotations[resourcelock.LeaderElectionRecordAnnotationKey]), &record) == nil {
			locks = append(locks, newLock(Endpoints, object, record))
		}
	}
	return locks
}

// Lapsed reports whether a lock has a holder that has stopped renewing it.
func (s *State) Lapsed(lock Lock) bool {
	return lock.Holder != "" && s.Now.Sub(lock.Renewed) > lock.Lease+timers.LockSlack
}

// Held reports whether a lock's holder is alive.
func (s *State) Held(lock Lock) bool { return lock.Holder != "" && !s.Lapsed(lock) }

func (s *State) lock(resource, name string) Lock {
	for _, lock := range s.Locks {
		if lock.Resource == resource && lock.Namespace == protocol.LockNamespace && lock.Name == name {
			return lock
		}
	}
	return Lock{}
}
