package kube

import (
	"context"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

const pageSize = 500

// Source says what an informer watches. Only Resource is required.
type Source struct {
	Resource string

	Namespace, Fields, Labels string

	Indexers cache.Indexers
	// Summarize returns what to cache in place of an object. It runs before a list is complete, so
	// that whole objects are never all in memory at once.
	Summarize func(runtime.Object) runtime.Object
	// Keep leaves objects out of the cache altogether. Its answer for an object must never change.
	Keep func(runtime.Object) bool

	client cache.Getter
}

// Summarizer adapts a typed function to Source.Summarize.
func Summarizer[From, To runtime.Object](summarize func(From) To) func(runtime.Object) runtime.Object {
	return func(obj runtime.Object) runtime.Object { return summarize(obj.(From)) }
}

// Named is the field selector for one object.
func Named(name string) string { return "metadata.name=" + name }

// request asks for protobuf, which takes both ends far less work than JSON.
func (s Source) request(options metav1.ListOptions) *rest.Request {
	options.FieldSelector, options.LabelSelector = s.Fields, s.Labels
	request := s.client.Get().UseProtobufAsDefault().Namespace(s.Namespace).Resource(s.Resource).VersionedParams(&options, metav1.ParameterCodec)
	if options.ResourceVersion != "" || options.Continue != "" {
		request.MaxRetries(0) // by the next attempt, that revision may be one of a restored etcd
	}
	return request
}

// list reads the latest state in pages, whatever version the informer asks for. The server ignores
// the page size when it answers from its own cache.
func (s Source) list(ctx context.Context, cached cache.Store) (runtime.Object, error) {
	all := &metainternalversion.List{}
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page, err := s.request(options).Do(ctx).Get()
		if err != nil {
			return nil, err
		}
		about, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		err = meta.EachListItemWithAlloc(page, func(obj runtime.Object) error {
			if s.keeps(obj) {
				all.Items = append(all.Items, s.toCached(obj, cached))
			}
			return nil
		})
		if all.ResourceVersion, options.Continue = about.GetResourceVersion(), about.GetContinue(); err != nil || options.Continue == "" {
			return all, err
		}
	}
}

func (s Source) watch(ctx context.Context, options metav1.ListOptions, cached cache.Store) (watch.Interface, error) {
	options.Watch = true
	changes, err := s.request(options).Watch(ctx)
	if err != nil {
		return nil, err
	}
	return watch.Filter(changes, func(e watch.Event) (watch.Event, bool) {
		switch {
		case e.Type == watch.Bookmark, e.Type == watch.Error:
		case !s.keeps(e.Object):
			return e, false
		default:
			e.Object = s.toCached(e.Object, cached)
		}
		return e, true
	}), nil
}

func (s Source) keeps(obj runtime.Object) bool { return s.Keep == nil || s.Keep(obj) }

// toCached returns what to cache of an object. It reuses the cached value if that is the same;
// otherwise each new list would build a second cache beside the first. An equal resource version
// does not prove that, because a restored etcd gives out its revisions again.
func (s Source) toCached(obj runtime.Object, cached cache.Store) runtime.Object {
	object, ok := obj.(metav1.Object)
	if !ok {
		return obj
	}
	if s.Summarize != nil {
		obj = s.Summarize(obj)
	}
	// Managed fields take much of an object's memory, and an update that leaves them out keeps them.
	object.SetManagedFields(nil)
	if earlier, _, _ := cached.Get(obj); reflect.DeepEqual(earlier, obj) {
		return earlier.(runtime.Object)
	}
	return obj
}
