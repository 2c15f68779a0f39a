package kube

import (
	"context"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

// Retries never stop. They stay frequent enough for a user who has just fixed the cause and is waiting.
const (
	firstRetry   = 250 * time.Millisecond
	slowestRetry = 10 * time.Second
)

// NewBackoff paces the retries of all failed work.
func NewBackoff[T comparable]() workqueue.TypedRateLimiter[T] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[T](firstRetry, slowestRetry)
}

// Queue calls a function for each key that is added, and retries the keys for which it fails.
type Queue[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]
	work func(ctx context.Context, key K) error
}

// NewQueue returns a queue that takes keys at once, and works on them in Run.
func NewQueue[K comparable](work func(context.Context, K) error) *Queue[K] {
	return &Queue[K]{workqueue.NewTypedRateLimitingQueue(NewBackoff[K]()), work}
}

// Run is one worker. It returns when ctx has ended and its current key is done.
func (q *Queue[K]) Run(ctx context.Context) {
	context.AfterFunc(ctx, q.ShutDown)
	for {
		key, stopped := q.Get()
		if stopped || ctx.Err() != nil {
			return
		}
		if err := q.work(ctx, key); err != nil && ctx.Err() == nil {
			if !IsStaleWrite(err) || q.NumRequeues(key) > 2 {
				klog.ErrorS(err, "Failed; trying again", "object", key)
			}
			q.AddRateLimited(key)
		} else {
			q.Forget(key)
		}
		q.Done(key)
	}
}
