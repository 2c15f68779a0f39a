package kube

import (
	"context"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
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
}

// Summarizer adapts a typed function to Source.Summarize.
func Summarizer[From, To runtime.Object](summarize func(From) To) func(runtime.Object) runtime.Object {
	return func(obj runtime.Object) runtime.Object { return summarize(obj.(From)) }
}

// Named is the field selector for one object.
func Named(name string) string { return "metadata.name=" + name }

// shortestWatch is long, because each watch begins with every object. A watch lasts up to twice as
// long, so that the agents do not all read at once.
const shortestWatch = time.Hour

// listWatch makes an informer's calls, and never lets it resume an earlier watch. After etcd is
// restored from a snapshot, its revisions are used again for other changes. A watch that resumed would
// miss those changes and report no error, and nothing tells such a restore from a restart.
//
// client-go makes one call at a time.
type listWatch struct {
	Source
	api        *API
	client     cache.Getter
	cached     cache.Store
	justListed bool // no watch has followed the last list yet
}

// request asks for protobuf, which takes both ends far less work than JSON.
func (l *listWatch) request(options metav1.ListOptions) *rest.Request {
	options.FieldSelector, options.LabelSelector = l.Fields, l.Labels
	request := l.client.Get().UseProtobufAsDefault().Namespace(l.Namespace).Resource(l.Resource).VersionedParams(
		&options, metav1.ParameterCodec)
	if options.ResourceVersion != "" || options.Continue != "" {
		request.MaxRetries(0) // by the next attempt, that revision may be one of a restored etcd
	}
	return request
}

// list reads the latest state in pages, whatever version the informer asks for. The server ignores
// the page size when it answers from its own cache.
func (l *listWatch) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	l.justListed = false
	return retryWhileAway(ctx, l.api, "list "+l.Resource, func() (runtime.Object, error) {
		all := &metainternalversion.List{}
		for options := (metav1.ListOptions{Limit: pageSize}); !l.justListed; l.justListed = options.Continue == "" {
			page, err := l.request(options).Do(ctx).Get()
			if err != nil {
				return nil, err
			}
			items, err := meta.ExtractListWithAlloc(page)
			if err != nil {
				return nil, err
			}
			for _, item := range items {
				if item = l.toCached(item); item != nil {
					all.Items = append(all.Items, item)
				}
			}
			about := page.(metav1.ListInterface) // or it would have no items
			all.ResourceVersion, options.Continue = about.GetResourceVersion(), about.GetContinue()
		}
		return all, nil
	})
}

func (l *listWatch) watch(ctx context.Context, options metav1.ListOptions) (changes watch.Interface, err error) {
	options.Watch, options.TimeoutSeconds = true, new(int64(wait.Jitter(shortestWatch, 1).Seconds()))
	switch {
	case ptr.Deref(options.SendInitialEvents, false):
		// This watch takes the place of a list. client-go asks for a state that is no older than the
		// last one that it saw, and a restored etcd may have none.
		options.ResourceVersion = ""
		changes, err = retryWhileAway(ctx, l.api, "watch "+l.Resource, func() (watch.Interface, error) {
			return l.request(options).Watch(ctx)
		})
	case l.justListed:
		l.justListed = false
		changes, err = l.request(options).Watch(ctx)
	default:
		// On this error client-go logs nothing, and starts again from a list.
		err = apierrors.NewResourceExpired("a watch is never resumed")
	}
	if err != nil {
		return nil, err
	}
	return watch.Filter(changes, func(e watch.Event) (watch.Event, bool) {
		if e.Type != watch.Bookmark && e.Type != watch.Error {
			e.Object = l.toCached(e.Object)
		}
		return e, e.Object != nil
	}), nil
}

// toCached returns what to cache of an object, or nil. It reuses the cached value if that is the same;
// otherwise each new list would build a second cache beside the first. An equal resource version
// does not prove that, because a restored etcd gives out its revisions again.
func (l *listWatch) toCached(obj runtime.Object) runtime.Object {
	object, ok := obj.(metav1.Object)
	if !ok || l.Keep != nil && !l.Keep(obj) {
		return nil
	} else if l.Summarize != nil {
		obj = l.Summarize(obj)
	}
	// Managed fields take much of an object's memory, and an update that leaves them out keeps them.
	object.SetManagedFields(nil)
	if earlier, _, _ := l.cached.Get(obj); reflect.DeepEqual(earlier, obj) {
		return earlier.(runtime.Object)
	}
	return obj
}

// retryWhileAway retries quickly, where client-go would back off for up to a minute. It counts an informer as stalled
// from a call's first failure until it succeeds, unless it only waits for the CRD of its resource.
func retryWhileAway[T any](ctx context.Context, a *API, what string, call func() (T, error)) (T, error) {
	return Retry(ctx, what, timers.Recheck, apierrors.IsNotFound, func() (T, error) {
		if result, err := call(); err == nil || !notServing(err) {
			return result, err
		}
		a.stalled.Add(1)
		defer a.stalled.Add(-1)
		return Retry(ctx, what, FirstRetryPause, notServing, call)
	})
}
