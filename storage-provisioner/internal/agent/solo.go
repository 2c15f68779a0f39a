//go:build linux

package agent

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/leader"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

var errStockRights = errors.New("minikube's stock rights do not allow a PV to be changed")

// solo is the role of the only agent. It answers for every claim and PV, if only to say that it
// cannot serve another node's.
type solo struct {
	*leader.Solo
	node volume.Node
}

func (solo) informers() []kube.Informer { return nil }

func (s solo) whyNotReady() string {
	if !s.Leads() {
		return "it does not hold the lock"
	}
	return ""
}

func (s solo) publish(i nodeapi.Inventory) { s.Attach(i.Encode(nodeapi.LockLimit)) }

func (s solo) currentNode() volume.Node { return s.node }

func (solo) takes(*v1.PersistentVolumeClaim, *storagev1.StorageClass) bool { return true }

func (solo) handBack(context.Context, *v1.PersistentVolumeClaim) bool { return false }

func (solo) owns(*v1.PersistentVolume) bool { return true }

// protect adds no finalizer, which could never be removed.
func (solo) protect(*v1.PersistentVolume) {}

func (solo) patch(context.Context, *v1.PersistentVolume, kube.Fields) error { return errStockRights }
