//go:build linux

package roots

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// nodeLabel lets an agent watch only its own objects. Its value is protocol.ShardOwner.
const nodeLabel = "storage-provisioner/capacity-of"

func watchObjects(api *kube.API, node string) kube.Informer {
	return api.Informer(kube.Source{Client: api.Storage.RESTClient(), Resource: "csistoragecapacities", Namespace: api.Namespaces.Reports(), Labels: nodeLabel + "=" + protocol.ShardOwner(node)})
}

// newObject gives both figures. The scheduler rules nodes out by largest, and newer versions rank the rest by room.
func newObject(node *v1.Node, class string, room, largest int64) *storagev1.CSIStorageCapacity {
	return &storagev1.CSIStorageCapacity{
		ObjectMeta: metav1.ObjectMeta{
			Name: protocol.CapacityName(node.Name, class), OwnerReferences: protocol.OwnedBy(node),
			Labels: labels.Merge(protocol.Labels(), labels.Set{nodeLabel: protocol.ShardOwner(node.Name)}),
		},
		StorageClassName: class, NodeTopology: &metav1.LabelSelector{MatchLabels: map[string]string{v1.LabelHostname: node.Labels[v1.LabelHostname]}},
		Capacity: resource.NewQuantity(room, resource.BinarySI), MaximumVolumeSize: resource.NewQuantity(largest, resource.BinarySI),
	}
}

// write makes no call if the cached object is as wanted.
func (p *Publisher) write(ctx context.Context, wanted *storagev1.CSIStorageCapacity) error {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	client, same := p.API.Storage.CSIStorageCapacities(p.API.Namespaces.Reports()), equality.Semantic.DeepEqual
	switch seen := kube.Get[storagev1.CSIStorageCapacity](p.objects, p.API.Namespaces.ReportKey(wanted.Name)); {
	case seen == nil:
		// An object that exists has lost its label, or is too new for the cache.
		if _, err := client.Create(ctx, wanted, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
			return err
		}
	case seen.StorageClassName != wanted.StorageClassName || !same(seen.NodeTopology, wanted.NodeTopology):
		return p.API.DeleteCapacity(ctx, wanted.Name) // those fields cannot be changed, so the next round creates it again
	case same(seen.Capacity, wanted.Capacity) && same(seen.MaximumVolumeSize, wanted.MaximumVolumeSize) &&
		same(seen.OwnerReferences, wanted.OwnerReferences) && protocol.HasLabel(seen):
		return nil
	}
	err := kube.Patch(ctx, client, wanted, kube.Fields{
		"metadata": kube.Fields{"labels": wanted.Labels, "ownerReferences": wanted.OwnerReferences},
		"capacity": wanted.Capacity, "maximumVolumeSize": wanted.MaximumVolumeSize,
	})
	if apierrors.IsNotFound(err) {
		return nil // the deletion's watch event starts another round
	}
	return err
}

// deleteAllBut deletes the node's objects that stand for no offer.
func (p *Publisher) deleteAllBut(ctx context.Context, offers map[string]protocol.Offer) (err error) {
	for _, seen := range kube.All[storagev1.CSIStorageCapacity](p.objects) {
		if offer, known := offers[seen.StorageClassName]; !known || offer.IsWithdrawn() || seen.Name != protocol.CapacityName(p.Node.Name, seen.StorageClassName) {
			err = errors.Join(err, p.API.DeleteCapacity(ctx, seen.Name))
		}
	}
	return err
}
