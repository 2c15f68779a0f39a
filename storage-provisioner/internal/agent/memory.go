//go:build linux

package agent

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Go lets garbage grow as large as what is in use, which with thousands of cached claims is tens of
// megabytes. A fixed GOGC would make a small heap collect too often, and a memory limit would make
// a very large one collect without end.
const (
	garbageAllowance = 5 << 20
	leastGCPercent   = 10
)

// saveMemory is called once, at the start. It leaves the pace to a user who has set GOGC.
func saveMemory() {
	// An idle agent makes too little garbage to be rid of what it took to start.
	time.AfterFunc(2*time.Second, debug.FreeOSMemory)
	if os.Getenv("GOGC") == "" {
		paceCollector(0)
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
	return int(max(leastGCPercent, 100*garbageAllowance/max(liveBytes, garbageAllowance)))
}
