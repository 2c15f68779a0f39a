package leader

import (
	"context"
	"slices"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// reconcileDefaultClass acts on a new wish of the manifests. The agents may patch only these two classes.
func (l *leader) reconcileDefaultClass(ctx context.Context) error {
	classes := kube.All[storagev1.StorageClass](l.Classes)
	for _, class := range classes {
		if class.Name != protocol.LocalClass && class.Name != protocol.StandardClass {
			continue
		}
		if annotations := decideDefault(class, classes); annotations != nil {
			// Its watch event requeues this task.
			return kube.Patch(ctx, l.API.Storage.StorageClasses(), class, kube.Annotations(annotations))
		}
	}
	return nil
}

// decideDefault returns the annotations to change on a class, or nil.
func decideDefault(class *storagev1.StorageClass, all []*storagev1.StorageClass) kube.Fields {
	wish := class.Annotations[volume.AnnDefaultWish]
	_, hasMark := class.Annotations[volume.AnnDefault] // "false" is somebody's decision too
	defaults := placement.Filter(all, volume.IsDefault)
	switch {
	case wish == class.Annotations[volume.AnnDefaultWishSeen]:
		return nil
	case wish == "" && protocol.HasLabel(class):
		// Neither Helm nor kubectl removes a mark that it did not write.
		return kube.Fields{volume.AnnDefaultWishSeen: nil, volume.AnnDefault: nil}
	case wish == "":
		return kube.Fields{volume.AnnDefaultWishSeen: nil} // `minikube start` has applied its own class again
	case hasMark:
	case len(defaults) == 0:
		return kube.Fields{volume.AnnDefaultWishSeen: wish, volume.AnnDefault: "true"}
	case !slices.ContainsFunc(defaults, func(other *storagev1.StorageClass) bool { return !protocol.HasLabel(other) }):
		return nil // the same manifests may be about to take the mark from another of our classes
	}
	return kube.Fields{volume.AnnDefaultWishSeen: wish}
}
