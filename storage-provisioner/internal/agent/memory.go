//go:build linux

package agent

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
)

// Go lets garbage grow as large as what is in use, which with thousands of cached claims is tens of
// megabytes. A fixed GOGC would make a small heap collect too often, and a memory limit would make
// a very large one collect without end.
const (
	garbageAllowance = 5 << 20
	leastGCPercent   = 10
)

// An idle agent makes too little garbage to start a collection, and would keep it for minutes.
const (
	firstRelease  = 2 * time.Second
	releasePeriod = 20 * time.Second
)

// saveMemory runs until ctx ends. It leaves the collector to a user who has set GOGC.
func saveMemory(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	paceCollector(0)
	for pause := firstRelease; kube.Sleep(ctx, pause); pause = releasePeriod {
		debug.FreeOSMemory()
	}
}

// paceCollector runs again after each collection, which finds its bait unreachable.
func paceCollector(int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(gcPercent(live[0].Value.Uint64()))
	runtime.AddCleanup(new(*int), paceCollector, 0)
}

func gcPercent(liveBytes uint64) int {
	return int(max(leastGCPercent, 100*garbageAllowance/max(liveBytes, garbageAllowance/2)))
}
