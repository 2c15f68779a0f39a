package election

import (
	"context"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// Stock is the election under minikube's stock rights. The process that holds the Endpoints lock
// serves every claim, and no other process serves any.
type Stock struct{ elector *elector }

// NewStock makes no API call. No two live processes may share an id. annotate edits the lock's
// annotations before each write, and the function that it returns is called if that write succeeds.
func NewStock(api *kube.API, id string, onAcquired func(), annotate func(annotations map[string]string) (onWritten func())) *Stock {
	e := newEndpointsElector(api.Core, protocol.StockPrefix+id, annotate)
	var loggedHolder string
	e.onOtherHolder = func(holder string) {
		if holder != loggedHolder {
			logOtherProvisioner(holder)
		}
		loggedHolder = holder
	}
	e.onAcquired = func() {
		loggedHolder = ""
		onAcquired()
	}
	return &Stock{e}
}

// Run takes part in the election until ctx ends, and then releases the lock.
func (s *Stock) Run(ctx context.Context) {
	s.elector.run(ctx)
	s.elector.release(ctx)
}

// Leads reports whether this process holds the lock right now.
func (s *Stock) Leads() bool { return s.elector.holdsLock() }

// MayServe reports whether claims and PVs of a provisioner name may be worked on right now.
func (s *Stock) MayServe(string) bool { return s.Leads() }
