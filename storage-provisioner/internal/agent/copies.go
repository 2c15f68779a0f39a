//go:build linux

package agent

import (
	"context"
	"sync"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
)

const (
	copiesAtOnce = 8
	// Kubernetes drops an object's events once there are more than a few, so reports grow further apart.
	firstProgress   = time.Second
	slowestProgress = 5 * time.Minute
	// A copy that failed rests ten times as long as it ran, so that one which cannot succeed costs little.
	failureRestFactor = 10
)

// copies runs the clones of this node in the background, by the name of their PV.
type copies struct {
	slots chan struct{}
	all   sync.WaitGroup

	mu       sync.Mutex
	cancels  map[string]context.CancelFunc
	failures map[string]failure
}

type failure struct {
	err   error
	until time.Time
}

func newCopies() *copies {
	return &copies{slots: make(chan struct{}, copiesAtOnce), cancels: map[string]context.CancelFunc{}, failures: map[string]failure{}}
}

// start calls report now and then while work waits or runs, and ended once running reports false.
func (c *copies) start(ctx context.Context, name string, work func(context.Context, *store.Progress) error, report func(*store.Progress), ended func()) {
	ctx, cancel := context.WithCancel(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancels[name] = cancel
	delete(c.failures, name)
	progress := &store.Progress{}
	c.all.Go(func() {
		for pause := firstProgress; kube.Sleep(ctx, pause); pause = min(2*pause, slowestProgress) {
			report(progress)
		}
	})
	c.all.Go(func() {
		failed := c.inTurn(ctx, func() error { return work(ctx, progress) })
		cancel()
		c.mu.Lock()
		if delete(c.cancels, name); failed.err != nil {
			c.failures[name] = failed
		}
		c.mu.Unlock()
		ended()
	})
}

func (c *copies) inTurn(ctx context.Context, work func() error) failure {
	select {
	case <-ctx.Done():
		return failure{}
	case c.slots <- struct{}{}:
	}
	defer func() { <-c.slots }()
	began := time.Now()
	err := work()
	return failure{err, time.Now().Add(max(time.Second, failureRestFactor*time.Since(began)))}
}

func (c *copies) running(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cancels[name] != nil
}

// paused reports whether the last attempt failed too recently for another, and why it did.
func (c *copies) paused(name string) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	last := c.failures[name]
	return time.Now().Before(last.until), last.err
}

// stop does not wait.
func (c *copies) stop(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.failures, name)
	if cancel := c.cancels[name]; cancel != nil {
		cancel()
	}
}
