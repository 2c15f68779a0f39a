package kube

import (
	"context"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Publish makes a ConfigMap say what wanted says, and writes nothing if it does already. seen is
// the cached one, or nil. Keys and labels that others have added stay.
func (a *API) Publish(ctx context.Context, seen, wanted *v1.ConfigMap) error {
	if seen == nil {
		ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
		defer cancel()
		_, err := a.Core.ConfigMaps(wanted.Namespace).Create(ctx, wanted, metav1.CreateOptions{})
		return err
	}
	sameOwner := func(a, b metav1.OwnerReference) bool { return a.UID == b.UID }
	if includes(seen.Data, wanted.Data) && includes(seen.Labels, wanted.Labels) && slices.EqualFunc(seen.OwnerReferences, wanted.OwnerReferences, sameOwner) {
		return nil
	}
	return Patch(ctx, quietPatcher{a.Core.RESTClient(), wanted.Namespace}, seen, Fields{"metadata": Fields{"labels": wanted.Labels, "ownerReferences": wanted.OwnerReferences}, "data": wanted.Data})
}

// quietPatcher spares both ends the echo of a large ConfigMap. It returns nil in its place.
type quietPatcher struct {
	client    rest.Interface
	namespace string
}

func (q quietPatcher) Patch(ctx context.Context, name string, kind types.PatchType, data []byte, _ metav1.PatchOptions, _ ...string) (*v1.ConfigMap, error) {
	return nil, q.client.Patch(kind).Namespace(q.namespace).Resource("configmaps").Name(name).Body(data).
		SetHeader("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json").Do(ctx).Error()
}

func includes(all, some map[string]string) bool {
	return !slices.ContainsFunc(slices.Collect(maps.Keys(some)), func(key string) bool { return all[key] != some[key] })
}
