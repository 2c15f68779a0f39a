//go:build linux

package lifecycle

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
)

func TestOnlyCopiesThatMakeProgressKeepOthersWaiting(t *testing.T) {
	for bytesPerSecond, want := range map[int64]int64{0: copiesAtOnce + 1, 1: copiesAtOnce} {
		synctest.Test(t, func(t *testing.T) {
			var started atomic.Int64
			c := copies{slots: make(chan struct{}, copiesAtOnce)}
			for i := range copiesAtOnce + 1 {
				c.start(t.Context(), fmt.Sprint(i), func(ctx context.Context, progress *safefs.Progress) {
					for started.Add(1); kube.Sleep(ctx, time.Second); {
						progress.Bytes.Add(bytesPerSecond)
					}
				}, func(*safefs.Progress) {}, func() {})
			}
			if time.Sleep(time.Minute); started.Load() != want {
				t.Errorf("at %d bytes a second, %d copies have started", bytesPerSecond, started.Load())
			}
		})
	}
}

func TestFailedCopyIsTriedAgainWithinFiveMinutes(t *testing.T) {
	for took, want := range map[time.Duration]time.Duration{
		time.Millisecond: time.Second, 2 * time.Second: 20 * time.Second, time.Hour: 5 * time.Minute,
	} {
		if got := pauseAfterFailure(took); got != want {
			t.Errorf("after a copy of %v: got %v, want %v", took, got, want)
		}
	}
}
