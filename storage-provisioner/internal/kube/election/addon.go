package election

import (
	"context"
	"strings"
	"sync"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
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
	var other string
	kube.Notify(ctx, a.endpoints, func(*endpoints) {
		previous := other
		if other = a.otherProvisioner(); other != previous && other != "" {
			logOtherProvisioner(other)
		} else if other != previous {
			a.onAcquired()
		}
	})
	a.Lease.Run(ctx, func(ctx context.Context, expiredNode string) {
		// The Endpoints lock is never released, because minikube's provisioner would take it between two leaders.
		lock := newEndpointsElector(a.api.Core, a.Identity(), func() string { return "" })
		lock.mayTakeOver = heldByAddon
		var holding sync.WaitGroup
		defer holding.Wait()
		holding.Go(func() { lock.run(ctx) })
		lead(ctx, expiredNode)
	})
}
