package volumes

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// A transfer that takes less than progressDelay shows no progress.
const (
	progressDelay  = time.Second
	progressPeriod = 250 * time.Millisecond
)

// showProgress keeps one line on the terminal up to date, once no other call has that line. stop erases it, and may be
// called twice.
func (c *Cluster) showProgress(get func() string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var showing sync.WaitGroup
	showing.Go(func() {
		for kube.Sleep(ctx, progressDelay) {
			if c.showing.TryLock() {
				wait.Until(func() { c.ShowProgress(get()) }, progressPeriod, ctx.Done())
				c.ShowProgress("")
				c.showing.Unlock()
			}
		}
	})
	return func() {
		cancel()
		showing.Wait()
	}
}

// showBytes is showProgress for a transfer that begins now.
func (c *Cluster) showBytes(get func() relay.Progress) (stop func()) {
	began := time.Now()
	return c.showProgress(func() string { return describeProgress(get(), time.Since(began)) })
}

func describeProgress(p relay.Progress, elapsed time.Duration) string {
	rate := float64(p.Done) / elapsed.Seconds()
	done, speed := text.Bytes(p.Done), text.Bytes(int64(rate))+"/s"
	switch {
	case p.Done == 0:
		return "Preparing the copy..."
	case p.Done >= p.Total: // also if the total is unknown
		return done + ", " + speed
	}
	left := time.Duration(min(float64(p.Total-p.Done)/rate, 1e6)) * time.Second
	return fmt.Sprintf("%s of %s, %s, %v left", done, text.Bytes(p.Total), speed, max(left, time.Second))
}
