package leader

import (
	"context"
	"sync/atomic"

	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
)

// Solo is the election under minikube's stock rights, where whoever holds the Endpoints lock
// serves every claim, and nobody else serves any.
type Solo struct {
	election  *election
	inventory atomic.Pointer[string]
}

// NewSolo prepares a campaign. No two live processes may share an id. changed is called whenever
// the lock is gained, and discard with each request that is left on it.
func NewSolo(api *kube.API, id string, changed func(), discard func(volumes string)) *Solo {
	s := &Solo{}
	e := newEndpointsElection(api.Core, nodeapi.StockPrefix+id, mail{func() string { return ptr.Deref(s.inventory.Load(), "") }, discard})
	var stranger string
	e.onOther = func(holder string) {
		if holder != stranger {
			logStranger(holder)
		}
		stranger = holder
	}
	e.onHeld = func() {
		stranger = ""
		changed()
	}
	s.election = e
	return s
}

// Attach sends an inventory with each renewal from now on. The lock is the one object that these rights can write.
func (s *Solo) Attach(inventory string) { s.inventory.Store(&inventory) }

// Run campaigns until ctx ends, and then gives the lock up.
func (s *Solo) Run(ctx context.Context) {
	s.election.persist(ctx)
	s.election.release(ctx)
}

// Leads reports whether the lock is ours right now.
func (s *Solo) Leads() bool { return s.election.held() }

// MayServe reports whether claims and PVs of a provisioner name may be worked on right now.
func (s *Solo) MayServe(string) bool { return s.Leads() }
