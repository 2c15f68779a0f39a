package volumes

import (
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// restoredClaims returns the UIDs of the claims that have got restored data. Only the PV says so,
// because the request is removed from a claim once it is Bound.
func (s snapshot) restoredClaims() sets.Set[types.UID] {
	restored := sets.New[types.UID]()
	for _, pv := range s.Volumes {
		if pv.Annotations[volume.AnnRestoredFrom] != "" && pv.Spec.ClaimRef != nil {
			restored.Insert(pv.Spec.ClaimRef.UID)
		}
	}
	return restored
}
