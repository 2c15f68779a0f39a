package kube

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// resyncPeriod is how often every object is reconciled again, so that the events of lasting problems are renewed.
const resyncPeriod = 10 * time.Minute

// Informer keeps a cache of one resource.
type Informer = cache.SharedIndexInformer

// Informer returns an informer that retries quickly while the API server is away. By default,
// client-go would back off for up to a minute.
func (a *API) Informer(s Source) (informer Informer) {
	informer = cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return retryWhileAway(ctx, a, "list "+s.Resource, func() (runtime.Object, error) { return s.list(ctx, informer.GetStore()) })
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return retryWhileAway(ctx, a, "watch "+s.Resource, func() (watch.Interface, error) { return s.watch(ctx, options, informer.GetStore()) })
		},
	}, nil, resyncPeriod, s.Indexers)
	return informer
}

// retryWhileAway counts an informer as stalled from a call's first failure until it succeeds.
func retryWhileAway[T any](ctx context.Context, a *API, what string, call func() (T, error)) (T, error) {
	if result, err := call(); err == nil || !notServing(err) {
		return result, err
	}
	a.stalled.Add(1)
	defer a.stalled.Add(-1)
	return Retry(ctx, what, FirstRetryPause, notServing, call)
}

// Stalled reports whether the API server is refusing an informer or the credentials, or cannot be reached.
func (a *API) Stalled() bool { return a.stalled.Load() > 0 || a.rejected.Load() }

// Start runs informers until ctx ends.
func Start(ctx context.Context, informers ...Informer) {
	for _, informer := range informers {
		go informer.RunWithContext(ctx)
	}
}

// WaitForSync waits until the caches are full, and reports false if ctx ended first.
func WaitForSync(ctx context.Context, informers ...Informer) bool {
	var synced []cache.DoneChecker
	for _, informer := range informers {
		synced = append(synced, informer.HasSyncedChecker())
	}
	return cache.WaitFor(ctx, "", synced...)
}

// Handle calls changed and deleted until ctx ends. final is false if the deletion was missed in a
// gap in the watch, so that last is only the last state that was cached.
func Handle[T any](ctx context.Context, informer Informer, changed func(T), deleted func(last T, final bool)) {
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { changed(obj.(T)) },
		UpdateFunc: func(_, obj any) { changed(obj.(T)) },
		DeleteFunc: func(obj any) {
			tombstone, missed := obj.(cache.DeletedFinalStateUnknown)
			if missed {
				obj = tombstone.Obj
			}
			if last, ok := obj.(T); ok {
				deleted(last, !missed)
			}
		},
	})
	// The only error is that the informer has stopped, and then there is nothing to handle.
	if err == nil {
		context.AfterFunc(ctx, func() { _ = informer.RemoveEventHandler(registration) })
	}
}

// Notify is Handle for a caller that treats a deletion like any other change.
func Notify[T any](ctx context.Context, informer Informer, changed func(T)) {
	Handle(ctx, informer, changed, func(last T, _ bool) { changed(last) })
}

// Index adapts a typed function to an index, and leaves out empty keys.
func Index[T any](keys func(T) []string) cache.IndexFunc {
	return func(obj any) ([]string, error) {
		return slices.DeleteFunc(keys(obj.(T)), func(key string) bool { return key == "" }), nil
	}
}

// Get returns nil for an object that is not in the cache.
func Get[T any](informer Informer, key string) *T {
	obj, _, _ := informer.GetStore().GetByKey(key)
	found, _ := obj.(*T)
	return found
}

// Find returns the cached objects that an index has under any of keys.
func Find[T any](informer Informer, index string, keys ...string) (found []*T) {
	for _, key := range keys {
		objs, _ := informer.GetIndexer().ByIndex(index, key)
		found = append(found, as[T](objs)...)
	}
	return found
}

// All returns every cached object.
func All[T any](informer Informer) []*T { return as[T](informer.GetStore().List()) }

func as[T any](objs []any) []*T {
	typed := make([]*T, len(objs))
	for i, obj := range objs {
		typed[i] = obj.(*T)
	}
	return typed
}
