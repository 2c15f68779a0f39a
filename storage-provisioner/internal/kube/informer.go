package kube

import (
	"context"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

// resyncPeriod is how often every object is reconciled again, so that the events of lasting problems are renewed.
const resyncPeriod = 10 * time.Minute

// Informer keeps a cache of one resource.
type Informer = cache.SharedIndexInformer

// Informer returns an informer that reads the latest state again whenever its watch ends.
//
// It has no resync period, because Handle does that job. With one, client-go may drop the update of an
// object whose resource version is unchanged, and after a restore of etcd its contents can still differ.
func (a *API) Informer(s Source) Informer {
	group := a.Core.RESTClient()
	switch s.Resource {
	case "storageclasses", "csistoragecapacities":
		group = a.Storage.RESTClient()
	case "leases":
		group = a.Coordination.RESTClient()
	}
	untimed := *group.(*rest.RESTClient)
	untimed.Client, s.client = a.streams, &untimed
	calls := &listWatch{api: a, source: s}
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{ListWithContextFunc: calls.list, WatchFuncWithContext: calls.watch}, nil, 0, s.Indexers)
	calls.cached = informer.GetStore()
	return informer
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

// Handle calls changed and deleted, one call at a time, until ctx ends. final is false if the object
// vanished between two watches, perhaps in a restore of etcd, so that last is only the last state that was cached.
func Handle[T any](ctx context.Context, informer Informer, changed func(T), deleted func(last T, final bool)) {
	var handling sync.Mutex
	onChange := func(obj any) {
		handling.Lock()
		defer handling.Unlock()
		changed(obj.(T))
	}
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    onChange,
		UpdateFunc: func(_, obj any) { onChange(obj) },
		DeleteFunc: func(obj any) {
			handling.Lock()
			defer handling.Unlock()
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
	if err != nil {
		return
	}
	go func() {
		defer func() { _ = informer.RemoveEventHandler(registration) }()
		for Sleep(ctx, resyncPeriod) {
			// The cache is read under the lock, so that no object is passed to changed after its deletion.
			handling.Lock()
			for _, obj := range informer.GetStore().List() {
				changed(obj.(T))
			}
			handling.Unlock()
		}
	}()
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

// shortestWatch is long, because each watch begins with every object. A watch lasts up to twice as
// long, so that the agents do not all read at once.
const shortestWatch = time.Hour

// listWatch makes an informer's calls, and never lets it resume an earlier watch. After etcd is
// restored from a snapshot, its revisions are used again for other changes. A watch that resumed would
// miss those changes and report no error, and nothing tells such a restore from a restart.
//
// client-go makes one call at a time.
type listWatch struct {
	api    *API
	source Source
	cached cache.Store

	justListed bool // no watch has followed the last list yet
}

func (l *listWatch) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	all, err := retryWhileAway(ctx, l.api, "list "+l.source.Resource, func() (runtime.Object, error) { return l.source.list(ctx, l.cached) })
	l.justListed = err == nil
	return all, err
}

func (l *listWatch) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.TimeoutSeconds = new(int64(wait.Jitter(shortestWatch, 1).Seconds()))
	switch {
	case ptr.Deref(options.SendInitialEvents, false):
		// This watch takes the place of a list. client-go asks for a state that is no older than the
		// last one that it saw, and a restored etcd may have none.
		options.ResourceVersion = ""
		return retryWhileAway(ctx, l.api, "watch "+l.source.Resource, func() (watch.Interface, error) { return l.source.watch(ctx, options, l.cached) })
	case l.justListed:
		l.justListed = false
		return l.source.watch(ctx, options, l.cached)
	}
	// On this error client-go logs nothing, and starts again from a list.
	return nil, apierrors.NewResourceExpired("a watch is never resumed")
}

// retryWhileAway retries quickly, where client-go would back off for up to a minute. It counts an
// informer as stalled from a call's first failure until it succeeds.
func retryWhileAway[T any](ctx context.Context, a *API, what string, call func() (T, error)) (T, error) {
	if result, err := call(); err == nil || !notServing(err) {
		return result, err
	}
	a.stalled.Add(1)
	defer a.stalled.Add(-1)
	return Retry(ctx, what, FirstRetryPause, notServing, call)
}
