package kube

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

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
