//go:build linux

package agent

import (
	"context"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

// Retries start fast, slow down to a pace that a user who has just applied a cure will still wait for, and never stop.
const (
	firstRetry   = 250 * time.Millisecond
	slowestRetry = 10 * time.Second
)

func newBackoff[T comparable]() workqueue.TypedRateLimiter[T] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[T](firstRetry, slowestRetry)
}

// queue does the work that the library knows nothing of, one key at a time.
type queue struct {
	keys workqueue.TypedRateLimitingInterface[string]
	work func(ctx context.Context, key string) error
}

func newQueue(work func(context.Context, string) error) *queue {
	return &queue{keys: workqueue.NewTypedRateLimitingQueue(newBackoff[string]()), work: work}
}

func (q *queue) add(key string) { q.keys.Add(key) }

func (q *queue) run(ctx context.Context) {
	context.AfterFunc(ctx, q.keys.ShutDown)
	for {
		key, stopped := q.keys.Get()
		if stopped {
			return
		}
		if err := q.work(ctx, key); err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Failed; trying again", "object", key)
			q.keys.AddRateLimited(key)
		} else {
			q.keys.Forget(key)
		}
		q.keys.Done(key)
	}
}
