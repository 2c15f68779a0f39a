//go:build linux

package agent

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/election"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// stock is the only agent. It answers for every claim and PV, if only to say that it cannot serve another node's.
type stock struct {
	*election.Stock
	node volume.Node
}

// NewStock returns the Rights of an agent that runs in minikube's stock pod. The Endpoints lock is
// the only object that it may write, so the inventory and the mailbox are in the lock's annotations.
func NewStock(c rightsConfig) Rights {
	return stock{node: c.Node, Stock: election.NewStock(c.API, c.identity(), c.RequeueAll, func(annotations map[string]string) func() {
		if delete(annotations, protocol.LockAnnotation); c.Inventory.IsReady() {
			annotations[protocol.LockAnnotation] = c.Inventory.Bounded()
		}
		return c.Mailbox.Exchange(annotations)
	})}
}

func (stock) Informers() []kube.Informer { return nil }
func (stock) LoadInventory()             {}
func (stock) IsStock() bool              { return true }
func (stock) NodeObject() *v1.Node       { return nil }
func (stock) ReportSoon()                {}
func (s stock) Node() volume.Node        { return s.node }

func (s stock) Run(ctx context.Context) error {
	s.Stock.Run(ctx)
	return nil
}

func (s stock) CheckReady() error {
	if !s.Leads() {
		return errors.New("this provisioner does not hold the lock")
	}
	return nil
}

func (stock) Takes(*v1.PersistentVolumeClaim, *storagev1.StorageClass) bool { return true }

func (stock) HandBack(context.Context, *v1.PersistentVolumeClaim, *storagev1.StorageClass) bool {
	return false
}
