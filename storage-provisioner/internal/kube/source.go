package kube

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// Source says what an informer watches. Only the first three fields are needed.
type Source struct {
	Client   cache.Getter
	Resource string
	Example  runtime.Object

	Namespace, Fields, Labels string

	Indexers cache.Indexers
	// Trim returns the part of an object that is worth keeping. It may be given its own result.
	Trim func(obj any) any
	// Keep leaves objects out of the cache altogether. Its answer for an object must never change.
	Keep func(obj runtime.Object) bool
}

// Named is the field selector for one object.
func Named(name string) string { return "metadata.name=" + name }

// request asks for protobuf, which takes both ends far less work than JSON.
func (s Source) request(options metav1.ListOptions) *rest.Request {
	options.FieldSelector, options.LabelSelector = s.Fields, s.Labels
	return s.Client.Get().UseProtobufAsDefault().Namespace(s.Namespace).Resource(s.Resource).VersionedParams(&options, metav1.ParameterCodec)
}

// list trims each page as it comes, so that a long list is never in memory whole.
func (s Source) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	if options.ResourceVersion == "0" {
		options.ResourceVersion = "" // or the server ignores the page size
	}
	page, err := s.request(options).Do(ctx).Get()
	if err != nil {
		return nil, err
	}
	items, err := meta.ExtractList(page)
	if err != nil {
		return nil, err
	}
	items = slices.DeleteFunc(items, func(obj runtime.Object) bool { return !s.keeps(obj) })
	for _, obj := range items {
		s.trim(obj)
	}
	return page, meta.SetList(page, items)
}

func (s Source) keeps(obj runtime.Object) bool { return s.Keep == nil || s.Keep(obj) }

func (s Source) trim(obj any) any {
	// These take much of an object's memory, and an update that leaves them out keeps them.
	if object, ok := obj.(metav1.Object); ok {
		object.SetManagedFields(nil)
	}
	if s.Trim != nil {
		return s.Trim(obj)
	}
	return obj
}

func (s Source) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	changes, err := s.request(options).Watch(ctx)
	if err != nil || s.Keep == nil {
		return changes, err
	}
	return watch.Filter(changes, func(e watch.Event) (watch.Event, bool) {
		return e, e.Type == watch.Bookmark || e.Type == watch.Error || s.Keep(e.Object)
	}), nil
}
