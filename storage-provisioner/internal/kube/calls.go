package kube

import (
	"context"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// ReadPV reads a PV from the API server and not from a cache. It returns nil for a PV that does not exist.
func (a *API) ReadPV(ctx context.Context, name string) (*volume.PV, error) {
	pv, err := a.ReadWholePV(ctx, name)
	if pv == nil {
		return nil, err
	}
	return a.Setup.SummarizePV(pv), nil
}

// ReadWholePV is ReadPV for the API object.
func (a *API) ReadWholePV(ctx context.Context, name string) (*v1.PersistentVolume, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	pv, err := a.Core.PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return pv, nil
}

// UpdateClaim writes a whole claim, since minikube's stock rights allow no patch. It reports no
// error if the claim has changed meanwhile, because that change causes a watch event of its own.
func (a *API) UpdateClaim(ctx context.Context, claim *v1.PersistentVolumeClaim) error {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	if _, err := a.Core.PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{}); !IsStaleWrite(err) {
		return err
	}
	return nil
}

// DeleteCapacity deletes one of our CSIStorageCapacity objects, unless it is gone already.
func (a *API) DeleteCapacity(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	if err := a.Storage.CSIStorageCapacities(a.Namespaces.Reports()).Delete(ctx, name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// Publish creates or patches a ConfigMap to match wanted, and writes only what differs. seen is the
// cached ConfigMap, or nil. Keys and labels that others have added stay, and so do annotations if wanted has none.
func (a *API) Publish(ctx context.Context, seen, wanted *v1.ConfigMap) error {
	client := a.Core.ConfigMaps(a.Namespaces.Reports())
	if seen == nil {
		ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
		defer cancel()
		_, err := client.Create(ctx, wanted, metav1.CreateOptions{})
		return err
	} else if isPublished(seen, wanted) {
		return nil
	}
	annotations := changes(seen.Annotations, wanted.Annotations)
	for key := range seen.Annotations {
		if _, kept := wanted.Annotations[key]; !kept && wanted.Annotations != nil {
			annotations[key] = nil
		}
	}
	metadata := Fields{"labels": wanted.Labels, "annotations": annotations, "ownerReferences": wanted.OwnerReferences}
	return Patch(ctx, client, seen, Fields{"metadata": metadata, "data": changes(seen.Data, wanted.Data)})
}

// isPublished reports whether Publish has nothing to write.
func isPublished(seen, wanted *v1.ConfigMap) bool {
	return len(changes(seen.Data, wanted.Data))+len(changes(seen.Labels, wanted.Labels)) == 0 &&
		(wanted.Annotations == nil || maps.Equal(seen.Annotations, wanted.Annotations)) &&
		slices.EqualFunc(seen.OwnerReferences, wanted.OwnerReferences, func(a, b metav1.OwnerReference) bool { return a.UID == b.UID })
}

// changes returns the entries of wanted that seen lacks.
func changes(seen, wanted map[string]string) Fields {
	changed := Fields{}
	for key, value := range wanted {
		if seen[key] != value {
			changed[key] = value
		}
	}
	return changed
}
