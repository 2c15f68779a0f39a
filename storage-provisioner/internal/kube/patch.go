package kube

import (
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// Fields is a JSON merge patch, or a part of one. A nil value removes its field.
type Fields = map[string]any

// Annotation is the patch that sets one annotation, or with nil removes it.
func Annotation(key string, value any) Fields {
	return Fields{"metadata": Fields{"annotations": Fields{key: value}}}
}

// Finalizers is the patch that replaces an object's finalizers.
func Finalizers(all []string) Fields { return Fields{"metadata": Fields{"finalizers": all}} }

// Patcher is the part of a typed client that Patch needs.
type Patcher[T any] interface {
	Patch(ctx context.Context, name string, kind types.PatchType, data []byte, options metav1.PatchOptions, subresources ...string) (T, error)
}

// Patch changes an object only if it still has the resource version at which it was seen, if it has
// one. seen is an API object or a cached summary of one.
func Patch[T any](ctx context.Context, client Patcher[T], seen runtime.Object, change Fields, subresources ...string) error {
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
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	_, err = client.Patch(ctx, object.GetName(), types.MergePatchType, data, metav1.PatchOptions{}, subresources...)
	return err
}

// IsStaleWrite reports whether a write failed because somebody else wrote first.
func IsStaleWrite(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err)
}
