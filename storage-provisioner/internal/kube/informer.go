package kube

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/snapshot"
)

// resyncPeriod is how often every object is reconciled again, so that the events of lasting problems are renewed.
const resyncPeriod = 20 * time.Minute

// Informer keeps a cache of one resource.
type Informer = cache.SharedIndexInformer

// Informer returns an informer that reads the latest state again whenever its watch ends.
//
// It has no resync period, because Handle does that job. With one, client-go may drop the update of an
// object whose resource version is unchanged, and after a restore of etcd its contents can still differ.
func (a *API) Informer(s Source) Informer {
	group := a.untimed.Core.RESTClient()
	switch s.Resource {
	case "storageclasses", "csistoragecapacities":
		group = a.untimed.Storage.RESTClient()
	case snapshot.Snapshots, snapshot.Contents, snapshot.Classes:
		group = a.untimed.snapshots
	case "leases":
		group = a.untimed.Coordination.RESTClient()
	}

	calls := &listWatch{Source: s, api: a, client: group}
	informer := cache.NewSharedIndexInformer(
		&cache.ListWatch{ListWithContextFunc: calls.list, WatchFuncWithContext: calls.watch}, nil, 0, s.Indexers)
	calls.cached = informer.GetStore()
	return informer
}

// Stalled reports whether the API server is refusing an informer or the credentials, or cannot be reached.
func (a *API) Stalled() bool { return a.stalled.Load() > 0 || a.rejected.Load() }

// Start runs informers until ctx ends. It waits until their caches are full, and reports false if ctx ended first.
func Start(ctx context.Context, informers ...Informer) bool {
	var synced []cache.DoneChecker
	for _, informer := range informers {
		go informer.RunWithContext(ctx)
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

// IndexBy is Index for one key.
func IndexBy[T any](key func(T) string) cache.IndexFunc {
	return Index(func(obj T) []string { return []string{key(obj)} })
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

func as[T any](objs []any) (typed []*T) {
	for _, obj := range objs {
		typed = append(typed, obj.(*T))
	}
	return typed
}
