package cluster

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"
)

// List fetches a list page by page and returns its items. newRequest returns a GET request for the resource, and
// emptyList is the list type whose items are of type T.
func List[T any](ctx context.Context, newRequest func() *rest.Request, emptyList runtime.Object, options metav1.ListOptions) (items []*T, err error) {
	list, _, err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page := emptyList.DeepCopyObject()
		return page, newRequest().UseProtobufAsDefault().VersionedParams(&options, scheme.ParameterCodec).Do(ctx).Into(page)
	}).List(ctx, options)
	if err != nil {
		return nil, err
	}
	err = meta.EachListItem(list, func(item runtime.Object) error {
		items = append(items, any(item).(*T))
		return nil
	})
	return items, err
}
