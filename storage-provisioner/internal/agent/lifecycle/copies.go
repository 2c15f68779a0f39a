//go:build linux

package lifecycle

import (
	"context"
	"sync"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const (
	copiesAtOnce = 8
	// Kubernetes drops an object's events once there are more than a few, so the reports grow further apart.
	firstReport   = time.Second
	slowestReport = 5 * time.Minute
)

// copies runs the copies of this node in the background. Its keys are PV names.
type copies struct {
	slots   chan struct{}
	running sync.WaitGroup

	cancels sync.Map // of context.CancelFunc
}

// start calls work when a slot is free, and report now and then while the copy waits or runs. It calls ended once
// isRunning reports false.
func (c *copies) start(
	ctx context.Context, name string, work func(context.Context, *safefs.Progress), report func(*safefs.Progress),
	ended func(),
) {
	ctx, cancel := context.WithCancel(ctx)
	c.cancels.Store(name, cancel)
	progress := &safefs.Progress{}
	c.running.Go(func() {
		for pause := firstReport; kube.Sleep(ctx, pause); pause = min(2*pause, slowestReport) {
			report(progress)
		}
	})
	c.running.Go(func() {
		select {
		case <-ctx.Done():
		case c.slots <- struct{}{}:
			freeSlot := sync.OnceFunc(func() { <-c.slots })
			go func() {
				// A copy from or to a root that hangs must not keep the other roots' copies waiting.
				awaitStall(ctx, progress)
				freeSlot()
			}()
			work(ctx, progress)
			freeSlot()
		}
		cancel()
		c.cancels.Delete(name)
		ended()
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
