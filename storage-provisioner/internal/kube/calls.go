package kube

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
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
	pv, err := a.Core.PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, utilerrors.FilterOut(err, apierrors.IsNotFound)
	}
	return pv, nil
}

// UpdateClaim writes a whole claim, since minikube's stock rights allow no patch. It reports no
// error if the claim has changed meanwhile, because that change causes a watch event of its own.
func (a *API) UpdateClaim(ctx context.Context, claim *v1.PersistentVolumeClaim) error {
	_, err := a.Core.PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{})
	return utilerrors.FilterOut(err, IsStaleWrite)
}

// DeleteCapacity deletes one of our CSIStorageCapacity objects, unless it is gone already.
func (a *API) DeleteCapacity(ctx context.Context, name string) error {
	err := a.Storage.CSIStorageCapacities(a.Namespaces.Reports()).Delete(ctx, name, metav1.DeleteOptions{})
	return utilerrors.FilterOut(err, apierrors.IsNotFound)
}

// StaleVersion lets a write create an object, and never change one. The API server ignores the resource version if the
// object is missing, and answers with a conflict if the object exists.
const StaleVersion = "1"

// Publish applies a ConfigMap, unless seen has its contents already. seen is the cached ConfigMap, or nil. The write
// fails if the ConfigMap is no longer as it was seen.
func (a *API) Publish(ctx context.Context, seen, wanted *v1.ConfigMap) error {
	if wanted.ResourceVersion = StaleVersion; seen != nil {
		if HasMetadata(seen, wanted) && isSubset(wanted.Data, seen.Data) {
			return nil
		}
		wanted.ResourceVersion = seen.ResourceVersion
	}
	return Apply(ctx, a.Core.ConfigMaps(a.Namespaces.Reports()), wanted)
}

// HasMetadata reports whether an object has the labels and the owners of wanted.
func HasMetadata(object, wanted metav1.Object) bool {
	lacks := func(owner metav1.OwnerReference) bool { return !slices.Contains(object.GetOwnerReferences(), owner) }
	return isSubset(wanted.GetLabels(), object.GetLabels()) && !slices.ContainsFunc(wanted.GetOwnerReferences(), lacks)
}

func isSubset(part, whole map[string]string) bool {
	return labels.ValidatedSetSelector(part).Matches(labels.Set(whole))
}

// Apply applies an object on the server, and takes over any field that somebody else has changed.
func Apply[T any](ctx context.Context, client Patcher[T], object metav1.Object) error {
	data, err := json.Marshal(object)
	if err == nil {
		_, err = client.Patch(ctx, object.GetName(), types.ApplyPatchType, data,
			metav1.PatchOptions{FieldManager: protocol.Name, Force: new(true)})
	}
	return err
}

// Fields is a JSON merge patch, or a part of one. A nil value removes its field.
type Fields = map[string]any

// Annotations is the patch that sets annotations, and removes those whose value is nil.
func Annotations(values Fields) Fields { return Fields{"metadata": Fields{"annotations": values}} }

// Annotation is Annotations for one key.
func Annotation(key string, value any) Fields { return Annotations(Fields{key: value}) }

// Finalizers is the patch that replaces an object's finalizers.
func Finalizers(all []string) Fields { return Fields{"metadata": Fields{"finalizers": all}} }

// Patcher is the part of a typed client that Patch needs.
type Patcher[T any] interface {
	Patch(
		ctx context.Context, name string, kind types.PatchType, data []byte, options metav1.PatchOptions,
		subresources ...string,
	) (T, error)
}

// Patch changes an object only if it still has the resource version at which it was seen, if it has
// one. seen is an API object, a cached summary of one, or a *volume.Meta.
func Patch[T any](ctx context.Context, client Patcher[T], seen any, change Fields, subresources ...string) error {
	object, err := meta.Accessor(seen)
	if err != nil {
		return err
	}
	metadata, ok := change["metadata"].(Fields)
	if !ok {
		metadata = Fields{}
		change["metadata"] = metadata
	}
	if version := object.GetResourceVersion(); version != "" {
		metadata["resourceVersion"] = version
	}
	data, err := json.Marshal(change)
	if err != nil {
		return err
	}
	_, err = client.Patch(ctx, object.GetName(), types.MergePatchType, data, metav1.PatchOptions{}, subresources...)
	return err
}

// IsStaleWrite reports whether a write failed because somebody else wrote first.
func IsStaleWrite(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err)
}

// NamespaceWasDeletedSince reports whether the namespace of a claim that was created at a time has been deleted, even
// if its name is in use again. It reports false for a claim that is older than the cluster, which was then rebuilt.
func (a *API) NamespaceWasDeletedSince(ctx context.Context, name string, claimed time.Time) (bool, error) {
	namespace, err := a.Core.Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err == nil && !namespace.CreationTimestamp.After(claimed) || err != nil && !apierrors.IsNotFound(err) {
		return false, err
	}
	// This namespace cannot be deleted, so it is as old as the cluster.
	system, err := a.Core.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	return err == nil && !system.CreationTimestamp.After(claimed), err
}
