package election

import (
	"context"
	"maps"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// The Lease expires sooner than the Endpoints lock, so that the next leader renews that lock in time.
const (
	addonLeaseDuration = 10 * time.Second
	addonRenewDeadline = 7 * time.Second
)

// Addon is the election under the addon, where every agent serves its own node. The agent that holds
// the Lease leads, and also holds the Endpoints lock, to keep minikube's provisioner idle.
type Addon struct {
	api              *kube.API
	elector          *elector
	lease, endpoints kube.Informer
	onChange         func()
}

// NewAddon makes no API call. id begins with the node's name and a slash. onChange is called
// whenever Leads or MayServe turns true.
func NewAddon(api *kube.API, id string, onChange func()) *Addon {
	lease := &resourcelock.LeaseLock{
		Client:     api.Coordination,
		LeaseMeta:  metav1.ObjectMeta{Namespace: nodeapi.LockNamespace, Name: nodeapi.LeaseName},
		Labels:     manifest.Labels(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: nodeapi.AddonPrefix + id},
	}
	return &Addon{
		api: api, onChange: onChange,
		elector: &elector{Interface: lease, leaseDuration: addonLeaseDuration, renewDeadline: addonRenewDeadline, onAcquired: onChange},
		lease: api.Informer(kube.Source{
			Client: api.Coordination.RESTClient(), Resource: "leases", Namespace: nodeapi.LockNamespace, Fields: kube.Named(nodeapi.LeaseName),
		}),
		endpoints: api.Informer(kube.Source{
			Client: api.Core.RESTClient(), Resource: "endpoints", Namespace: nodeapi.LockNamespace, Fields: kube.Named(nodeapi.EndpointsName),
			Summarize: kube.Summarizer(summarizeLock),
		}),
	}
}

// lockSummary is what is cached of the Endpoints lock.
type lockSummary struct {
	volume.Meta
	record
}

func summarizeLock(object *endpoints) *lockSummary {
	current, _ := recordIn(object)
	return &lockSummary{volume.MetaOf(object), current}
}

func (l *lockSummary) DeepCopyObject() runtime.Object { return new(*l) }

// Informers must be in sync before any other method is called.
func (a *Addon) Informers() []kube.Informer { return []kube.Informer{a.lease, a.endpoints} }

// Leads reports whether this agent holds the Lease right now.
func (a *Addon) Leads() bool { return a.elector.holdsLock() }

// MayServe reports whether claims and PVs of a provisioner name may be worked on right now. Those of
// minikube's name are left to another holder of the Endpoints lock until the leader has taken that lock.
func (a *Addon) MayServe(provisioner string) bool {
	return provisioner == volume.LocalProvisioner || provisioner == volume.SizedProvisioner || a.otherProvisioner() == ""
}

// otherProvisioner returns the holder of the Endpoints lock, or "" if that is one of the addon's agents.
func (a *Addon) otherProvisioner() string {
	if lock := kube.Get[lockSummary](a.endpoints, endpointsKey); lock != nil && !heldByAddon(&lock.record) {
		return lock.HolderIdentity
	}
	return ""
}

func heldByAddon(lock *record) bool {
	return strings.HasPrefix(lock.HolderIdentity, nodeapi.AddonPrefix)
}

// Run takes part in the election until ctx ends. It calls lead each time that it acquires the Lease,
// with a context that ends when the Lease is lost. expiredNode is the node of the previous leader if
// that agent let the Lease expire, and otherwise "".
func (a *Addon) Run(ctx context.Context, lead func(ctx context.Context, expiredNode string)) {
	var other string
	kube.Notify(ctx, a.endpoints, func(*lockSummary) {
		previous := other
		if other = a.otherProvisioner(); other != previous && other != "" {
			logOtherProvisioner(other)
		} else if other != previous {
			a.onChange()
		}
	})
	leaseChanged := make(chan struct{}, 1)
	kube.Notify(ctx, a.lease, func(*coordinationv1.Lease) { kube.Wake(leaseChanged) })
	for ctx.Err() == nil {
		a.tryToLead(ctx, a.waitForFreeLease(ctx, leaseChanged), lead)
		// The new holder may not be in the cache yet.
		select {
		case <-ctx.Done():
		case <-leaseChanged:
		case <-time.After(nodeapi.RenewPeriod):
		}
	}
	a.elector.release(ctx)
}

// waitForFreeLease watches the Lease, because client-go polls and would notice its expiry seconds
// late. It returns the record that expired, or an empty record if the Lease was released.
func (a *Addon) waitForFreeLease(ctx context.Context, leaseChanged <-chan struct{}) record {
	var last record
	var expiry <-chan time.Time
	for {
		var current record
		if lease := kube.Get[coordinationv1.Lease](a.lease, nodeapi.LockNamespace+"/"+nodeapi.LeaseName); lease != nil {
			current = *resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)
		}
		if current.HolderIdentity == "" || current.HolderIdentity == a.elector.Identity() {
			return record{}
		}
		if !sameRenewal(&current, &last) {
			last, expiry = current, time.After(addonLeaseDuration)
		}
		select {
		case <-leaseChanged:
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
func (a *Addon) tryToLead(ctx context.Context, expired record, lead func(context.Context, string)) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a.elector.mayTakeOver = func(current *record) bool { return sameRenewal(current, &expired) }
	a.elector.onOtherHolder = func(string) { cancel() }
	a.elector.runUntilLost(ctx, func(ctx context.Context) {
		// The Endpoints lock is never released, because minikube's provisioner would take it between two leaders.
		lock := newEndpointsElector(a.api.Core, a.elector.Identity(), removeStockAnnotations)
		lock.mayTakeOver = heldByAddon
		var holding sync.WaitGroup
		defer holding.Wait()
		holding.Go(func() { lock.run(ctx) })
		expiredNode, _ := nodeapi.AddonHolder(expired.HolderIdentity)
		lead(ctx, expiredNode)
	})
}

// removeStockAnnotations removes what an agent with minikube's stock rights has left on the Endpoints lock.
func removeStockAnnotations(annotations map[string]string) (onWritten func()) {
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		return key == nodeapi.LockAnnotation || strings.HasPrefix(key, nodeapi.RequestPrefix) || strings.HasPrefix(key, nodeapi.ResultPrefix)
	})
	return func() {}
}
