//go:build linux

package lifecycle

import (
	"context"
	"sync"
	"time"

	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const (
	copiesAtOnce = 8
	// Kubernetes drops an object's events once there are more than a few, so the reports grow further apart.
	firstReport   = time.Second
	slowestReport = 5 * time.Minute
	// A failed copy waits this many times as long as it ran, so that a copy that cannot succeed costs little.
	failurePauseFactor  = 10
	longestFailurePause = 5 * time.Minute
)

// job is one clone's copy.
type job struct {
	copy   func(context.Context, *safefs.Progress) error
	once   bool                   // a failure is final
	report func(*safefs.Progress) // called now and then while the copy waits or runs
	ended  func()                 // called once isRunning reports false
}

// copies runs the copies of this node in the background. Its keys are PV names.
type copies struct {
	slots    chan struct{}
	running  sync.WaitGroup
	failures *utilcache.Expiring

	cancels sync.Map // of context.CancelFunc
}

func newCopies() *copies {
	return &copies{slots: make(chan struct{}, copiesAtOnce), failures: utilcache.NewExpiring()}
}

func (c *copies) start(ctx context.Context, name string, j job) {
	ctx, cancel := context.WithCancel(ctx)
	c.cancels.Store(name, cancel)
	progress := &safefs.Progress{}
	c.running.Go(func() {
		for pause := firstReport; kube.Sleep(ctx, pause); pause = min(2*pause, slowestReport) {
			j.report(progress)
		}
	})
	c.running.Go(func() {
		select {
		case <-ctx.Done():
		case c.slots <- struct{}{}:
			began, freeSlot := time.Now(), sync.OnceFunc(func() { <-c.slots })
			go func() {
				// A copy from or to a root that hangs must not keep the other roots' copies waiting.
				awaitStall(ctx, progress)
				freeSlot()
			}()
			if err := j.copy(ctx, progress); err != nil && j.once {
				c.failures.Set(name, err, time.Hour) // by then, the snapshot's deadline gives a failure of its own
			} else if err != nil {
				c.failures.Set(name, err, min(max(time.Second, failurePauseFactor*time.Since(began)), longestFailurePause))
			}
			freeSlot()
		}
		cancel()
		c.cancels.Delete(name)
		j.ended()
	})
}

// awaitStall returns when a copy has made no progress for some time, or when ctx ends.
func awaitStall(ctx context.Context, progress *safefs.Progress) {
	for before := int64(0); kube.Sleep(ctx, timers.Unresponsive); {
		now := progress.Bytes.Load() + progress.Entries.Load()
		if now == before {
			return
		}
		before = now
	}
}

// recentFailure returns the error of the last attempt, if it is too soon for another.
func (c *copies) recentFailure(name string) error {
	failure, _ := c.failures.Get(name)
	err, _ := failure.(error)
	return err
}

// isRunning is also true of a copy that waits for its turn.
func (c *copies) isRunning(name string) bool {
	_, running := c.cancels.Load(name)
	return running
}

// stop cancels a copy, and does not wait for it.
func (c *copies) stop(name string) {
	if cancel, running := c.cancels.Load(name); running {
		cancel.(context.CancelFunc)()
	}
}
