package kube

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// Retries never stop. They stay frequent enough for a user who has just fixed the cause and is waiting.
const firstRetry = 250 * time.Millisecond

// NewBackoff paces the retries of all failed work.
func NewBackoff[T comparable]() workqueue.TypedRateLimiter[T] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[T](firstRetry, timers.SlowestRetry)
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
	for key, stopped := q.Get(); !stopped && ctx.Err() == nil; key, stopped = q.Get() {
		q.process(ctx, key)
	}
}

// RunPastSlowKeys is Run for work that can hang. It takes the next key when one is slow, so the
// work must be safe for concurrent use. A slow key is not taken again until its work has returned.
func (q *Queue[K]) RunPastSlowKeys(ctx context.Context) {
	context.AfterFunc(ctx, q.ShutDown)
	var running sync.WaitGroup
	defer running.Wait()
	timers.Drain(func() (key K, stopped bool) {
		if key, stopped = q.Get(); stopped || ctx.Err() != nil {
			return key, true
		}
		running.Add(1)
		return key, false
	}, func(key K) {
		defer running.Done()
		q.process(ctx, key)
	})
}

func (q *Queue[K]) process(ctx context.Context, key K) {
	defer q.Done(key)
	if err := q.work(ctx, key); err != nil && ctx.Err() == nil {
		if !IsStaleWrite(err) || q.NumRequeues(key) > 2 {
			klog.ErrorS(err, "Failed; trying again", "object", key)
		}
		q.AddRateLimited(key)
	} else {
		q.Forget(key)
	}
}
