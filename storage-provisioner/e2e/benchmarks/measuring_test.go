//go:build linux

package benchmarks

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

var (
	treeFolders   = UsualOr(1000, 2)
	claimsPerTurn = UsualOr(40, 1)
)

// BenchmarkMeasuring sets an agent that is walking a million files beside one whose volume is empty.
func BenchmarkMeasuring(b *testing.B) {
	f := NewFixture(b)
	r := &bench{Fixture: f, seen: watchTally(b.Context(), f)}
	f.Start()
	f.Filled("large")
	f.Agent.Stop()
	outside, inside := filepath.Join(f.Scratch, "tree"), DirOf(f.PVOf("large"))+"/tree"
	f.PlantTree(outside, treeFolders)

	empty, walking := samples{}, samples{}
	const walk = "From the start to the figure"
	turn := func(s samples) {
		start := time.Now()
		f.Start()
		time.Sleep(betweenClaims)
		for i := range claimsPerTurn {
			time.Sleep(betweenClaims / 5)
			began := time.Now()
			r.agentClaim(fmt.Sprint("single-", i))
			r.seen.await(func(c counts) bool { return c.bound == i+2 })
			s.since(toBound, began)
		}
		s.since("claims", start)
		f.Await("the volume is measured", func() bool {
			time.Sleep(betweenClaims)
			first := f.Volumes().Volumes[0]
			return first.UsedInodes != nil && *first.UsedInodes > int64(treeFolders) == f.Exists(inside)
		})
		s.since(walk, start)
		s[busyMemory] = append(s[busyMemory], r.memory("VmHWM:"))
		for i := range claimsPerTurn {
			f.Must(Admin.CoreV1().PersistentVolumeClaims(f.NS).Delete(Ctx, fmt.Sprint("single-", i), AtOnce))
		}
		r.seen.await(func(c counts) bool { return c == counts{1, 1} })
	}
	for b.Loop() {
		turn(empty)
		f.Agent.Stop()
		f.Must(os.Rename(outside, inside))
		turn(walking)
		f.AwaitUsage("large", DirOf(f.PVOf("large")))
		f.Agent.Stop()
		f.Must(os.Rename(inside, outside))
	}
	f.Start()
	b.Logf("claim to Bound: %s empty, %s walking", empty.describe(toBound), walking.describe(toBound))
	b.Logf("peak memory: %.1f MB empty, %.1f MB walking", empty.median(busyMemory), walking.median(busyMemory))
	b.Logf("the claims were done after at most %.0f ms, and the figure came after %s",
		slices.Max(walking["claims"]), walking.describe(walk))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(walking.median(toBound)/empty.median(toBound), "bind/empty")
	b.ReportMetric(walking.median(busyMemory)/empty.median(busyMemory), "memory/empty")
}
