//go:build linux

package agent

import (
	"context"
	"runtime/debug"
	"runtime/metrics"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// releaseMemoryAtRest gives the node back the memory that a spell of work has needed. Go would keep it for the
// next collection's goal.
func releaseMemoryAtRest(ctx context.Context) {
	const spell = 4 << 20 // bytes allocated
	allocated := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	for atRelease, atCheck := uint64(0), uint64(0); kube.Sleep(ctx, timers.UntilCheck(0)); {
		metrics.Read(allocated)
		now := allocated[0].Value.Uint64()
		if now-atRelease > spell && now-atCheck < spell {
			debug.FreeOSMemory()
			atRelease = now
		}
		atCheck = now
	}
}
