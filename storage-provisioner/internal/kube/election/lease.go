package election

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// Lease is an election among the addon's agents.
type Lease struct {
	// Informer must be in sync before any method is called.
	Informer kube.Informer
	*elector
}

// NewLease makes no API call. id begins with the node's name and a slash. onAcquired is called whenever a Term begins.
func NewLease(api *kube.API, name, id string, onAcquired func()) *Lease {
	lock := &resourcelock.LeaseLock{
		Client:     leaseClient{api.Coordination.Leases(protocol.LockNamespace)},
		LeaseMeta:  metav1.ObjectMeta{Namespace: protocol.LockNamespace, Name: name},
		Labels:     protocol.Labels(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: protocol.AddonPrefix + id},
	}
	return &Lease{
		elector: &elector{
			Interface: lock, leaseDuration: timers.LeaseDuration, renewDeadline: timers.LeaseRenewDeadline,
			onAcquired: onAcquired, due: timers.NewSignal(),
		},
		Informer: api.Informer(
			kube.Source{Resource: "leases", Namespace: protocol.LockNamespace, Fields: kube.Named(name)}),
	}
}

// Holder returns the node of the agent that holds the Lease, or "". renewal stops changing when that agent dies.
func (l *Lease) Holder() (node, renewal string) {
	current := l.cached()
	node, _ = protocol.AddonHolder(current.HolderIdentity)
	return node, current.RenewTime.String()
}

// cached finds the Lease by the lock's description, which is its namespace/name.
func (l *Lease) cached() record {
	if lease := kube.Get[coordinationv1.Lease](l.Informer, l.Describe()); lease != nil {
		return *resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)
	}
	return record{}
}

// Run takes part in the election until ctx ends, and then releases the Lease. It calls lead each time that it
// acquires the Lease, with a context that ends when the Lease is lost. expiredNode is the node of the previous
// holder if that agent let the Lease expire, and otherwise "".
func (l *Lease) Run(ctx context.Context, lead func(ctx context.Context, expiredNode string)) {
	changed := timers.NewSignal()
	kube.Notify(ctx, l.Informer, func(*coordinationv1.Lease) {
		if changed.Wake(); l.cached().HolderIdentity != l.Identity() && l.Leads() {
			l.due.Wake()
		}
	})
	for ctx.Err() == nil {
		l.tryToLead(ctx, l.waitUntilFree(ctx, changed), lead)
		// The new holder may not be in the cache yet.
		changed.Wait(ctx, timers.LockRetry)
	}
	l.release(ctx)
}

// waitUntilFree watches the Lease, because client-go polls and would notice its expiry seconds
// late. It returns the record that expired, or an empty record if the Lease was released.
func (l *Lease) waitUntilFree(ctx context.Context, changed <-chan struct{}) record {
	var last record
	var expiry <-chan time.Time
	for {
		current := l.cached()
		if current.LeaseDurationSeconds == 0 {
			current = last // the Lease was deleted and not released, so its holder may still count on it
		}
		if current.HolderIdentity == "" || current.HolderIdentity == l.Identity() {
			return record{}
		}
		if !sameRenewal(&current, &last) {
			last, expiry = current, time.After(timers.LeaseDuration)
		}
		select {
		case <-changed:
		case <-expiry:
			return last
		case <-ctx.Done():
			return record{}
		}
	}
}

func sameRenewal(a, b *record) bool {
	return a.HolderIdentity == b.HolderIdentity && a.RenewTime.Equal(&b.RenewTime)
}

// tryToLead returns as soon as another agent is seen to hold the Lease.
func (l *Lease) tryToLead(ctx context.Context, expired record, lead func(context.Context, string)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l.mayTakeOver = func(current *record) bool { return sameRenewal(current, &expired) }
	l.onOtherHolder = func(string) { cancel() }
	expiredNode, _ := protocol.AddonHolder(expired.HolderIdentity)
	l.runUntilLost(ctx, func(ctx context.Context) { lead(ctx, expiredNode) })
}

// leaseClient creates a Lease with an update, for client-go's LeaseLock. RBAC can limit such a creation to a
// name, which it cannot do for a POST.
type leaseClient struct{ coordination.LeaseInterface }

func (c leaseClient) Leases(string) coordination.LeaseInterface { return c }

func (c leaseClient) Create(
	ctx context.Context, lease *coordinationv1.Lease, _ metav1.CreateOptions,
) (*coordinationv1.Lease, error) {
	lease.ResourceVersion = kube.StaleVersion
	return c.Update(ctx, lease, metav1.UpdateOptions{})
}
