package kube

import (
	"context"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Publish makes a ConfigMap say what wanted says, and writes nothing if it does already. seen is
// the cached one, or nil. Keys and labels that others have added stay.
func (a *API) Publish(ctx context.Context, seen, wanted *v1.ConfigMap) error {
	client := a.Core.ConfigMaps(wanted.Namespace)
	if seen == nil {
		ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
		defer cancel()
		_, err := client.Create(ctx, wanted, metav1.CreateOptions{})
		return err
	}
	sameOwner := func(a, b metav1.OwnerReference) bool { return a.UID == b.UID }
	if includes(seen.Data, wanted.Data) && includes(seen.Labels, wanted.Labels) && slices.EqualFunc(seen.OwnerReferences, wanted.OwnerReferences, sameOwner) {
		return nil
	}
	return Patch(ctx, client, seen, Fields{"metadata": Fields{"labels": wanted.Labels, "ownerReferences": wanted.OwnerReferences}, "data": wanted.Data})
}

func includes(all, some map[string]string) bool {
	return !slices.ContainsFunc(slices.Collect(maps.Keys(some)), func(key string) bool { return all[key] != some[key] })
}
