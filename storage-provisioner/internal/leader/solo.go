package leader

import (
	"context"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
)

// Solo is the election under minikube's stock rights, where whoever holds the Endpoints lock
// serves every claim, and nobody else serves any.
type Solo struct{ election *election }

// NewSolo prepares a campaign. No two live processes may share an id. changed is called whenever
// the lock is gained.
func NewSolo(api *kube.API, id string, changed func()) *Solo {
	e := newEndpointsElection(api.Core, "storage-provisioner/"+id)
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
	return &Solo{e}
}

// Run campaigns until ctx ends, and then gives the lock up.
func (s *Solo) Run(ctx context.Context) {
	s.election.persist(ctx)
	s.election.release(ctx)
}

// Leads reports whether the lock is ours right now.
func (s *Solo) Leads() bool { return s.election.held() }

// MayServe reports whether claims and PVs of a provisioner name may be worked on right now.
func (s *Solo) MayServe(string) bool { return s.Leads() }
