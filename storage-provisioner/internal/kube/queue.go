package kube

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

// NewBackoff paces the retries of all failed work.
func NewBackoff[T comparable]() workqueue.TypedRateLimiter[T] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[T](firstRetry, slowestRetry)
}

// Queue works on one key at a time, and again later on each that fails.
type Queue[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]
	work func(ctx context.Context, key K) error
}

// NewQueue returns a queue that takes keys at once, and works on them in Run.
func NewQueue[K comparable](work func(context.Context, K) error) *Queue[K] {
	return &Queue[K]{workqueue.NewTypedRateLimitingQueue(NewBackoff[K]()), work}
}

// Run returns when ctx has ended and the work in hand is done.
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
