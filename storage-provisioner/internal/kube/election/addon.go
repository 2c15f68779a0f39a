package election

import (
	"context"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// Addon is the election under the addon, where every agent serves its own node. The agent that holds
// the Lease leads, and also holds the Endpoints lock, to keep minikube's provisioner idle.
type Addon struct {
	*Lease
	api       *kube.API
	endpoints kube.Informer
}

// NewAddon makes no API call. id begins with the node's name and a slash. onChange is called
// whenever Leads or MayServe turns true.
func NewAddon(api *kube.API, id string, onChange func()) *Addon {
	return &Addon{
		api: api, Lease: NewLease(api, protocol.LeaseName, id, onChange),
		endpoints: api.Informer(kube.Source{
			Resource: "endpoints", Namespace: protocol.LockNamespace, Fields: kube.Named(protocol.EndpointsName),
		}),
	}
}

// Informers must be in sync before any other method is called.
func (a *Addon) Informers() []kube.Informer { return []kube.Informer{a.Informer, a.endpoints} }

// MayServe reports whether claims and PVs of a provisioner name may be worked on right now. Those of
// minikube's name are left to another holder of the Endpoints lock until the leader has taken that lock.
func (a *Addon) MayServe(provisioner string) bool {
	return provisioner != volume.MinikubeProvisioner || a.otherProvisioner() == ""
}

// otherProvisioner returns the holder of the Endpoints lock, or "" if that is one of the addon's agents.
func (a *Addon) otherProvisioner() string {
	if object := kube.Get[endpoints](a.endpoints, endpointsKey); object != nil {
		if lock, _ := recordIn(object); !heldByAddon(lock) {
			return lock.HolderIdentity
		}
	}
	return ""
}

func heldByAddon(lock *record) bool {
	return strings.HasPrefix(lock.HolderIdentity, protocol.AddonPrefix)
}

// Run takes part in the election until ctx ends. It calls lead each time that it acquires the Lease,
// with a context that ends when the Lease is lost. expiredNode is the node of the previous leader if
// that agent let the Lease expire, and otherwise "".
func (a *Addon) Run(ctx context.Context, lead func(ctx context.Context, expiredNode string)) {
	renewed := timers.NewSignal()
	var standingIn sync.WaitGroup
	defer standingIn.Wait()
	standingIn.Go(func() {
		for pause := standInAfter; ctx.Err() == nil; {
			if renewed.Wait(ctx, pause) {
				pause = standInAfter
			} else {
				a.standIn(ctx)
				pause = time.Second // until the write shows
			}
		}
	})
	var other string
	kube.Notify(ctx, a.endpoints, func(*endpoints) {
		renewed.Wake()
		previous := other
		if other = a.otherProvisioner(); other != previous && other != "" {
			logOtherProvisioner(other)
		} else if other != previous {
			a.onAcquired()
		}
	})
	a.Lease.Run(ctx, func(ctx context.Context, expiredNode string) {
		// The Endpoints lock is never released, because minikube's provisioner would take it between two leaders.
		lock := newEndpointsElector(a.api.Core, a.Identity(), noInventory)
		lock.mayTakeOver = heldByAddon
		var holding sync.WaitGroup
		defer holding.Wait()
		holding.Go(func() { lock.run(ctx) })
		lead(ctx, expiredNode)
	})
}

// standIn renews the addon's Endpoints lock in its holder's name. Every agent does so when the leader is late, because
// that lock expires before the Lease, and when it stops, so that a restart has the lock's whole time.
func (a *Addon) standIn(ctx context.Context) {
	object := kube.Get[endpoints](a.endpoints, endpointsKey)
	if object == nil || a.otherProvisioner() != "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	lock := endpointsLock{client: a.api.Core.Endpoints(protocol.LockNamespace), inventory: noInventory, latest: object}
	held, _ := recordIn(object)
	held.RenewTime = metav1.Now()
	_ = lock.Update(ctx, *held) // another agent may have been quicker
}

func noInventory() string { return "" }
