//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

const (
	treeFolders    = 1000
	filesPerFolder = 1000
	claimsPerTurn  = 40
)

// BenchmarkMeasuring sets an agent that is walking a million files beside one whose volume is empty.
func BenchmarkMeasuring(b *testing.B) {
	f := newFixture(b)
	r := &bench{fixture: f, seen: watchTally(b.Context(), f)}
	f.start()
	f.filled("large")
	f.agent.stop()
	outside, inside := filepath.Join(f.scratch, "tree"), dirOf(f.pvOf("large"))+"/tree"
	f.plantTree(outside, treeFolders)

	empty, walking := samples{}, samples{}
	const walk = "From the start to the figure"
	turn := func(s samples) {
		start := time.Now()
		f.start()
		time.Sleep(betweenClaims)
		for i := range claimsPerTurn {
			time.Sleep(betweenClaims / 5)
			began := time.Now()
			r.agentClaim(fmt.Sprint("single-", i))
			r.seen.await(func(c counts) bool { return c.bound == i+2 })
			s.since(toBound, began)
		}
		s.since("claims", start)
		f.await("the volume is measured", func() bool {
			time.Sleep(betweenClaims)
			first := f.volumes().Volumes[0]
			return first.UsedInodes != nil && *first.UsedInodes > treeFolders == f.exists(inside)
		})
		s.since(walk, start)
		s[busyMemory] = append(s[busyMemory], r.memory("VmHWM:"))
		for i := range claimsPerTurn {
			f.must(admin.CoreV1().PersistentVolumeClaims(f.ns).Delete(ctx, fmt.Sprint("single-", i), now))
		}
		r.seen.await(func(c counts) bool { return c == counts{1, 1} })
	}
	for b.Loop() {
		turn(empty)
		f.agent.stop()
		f.must(os.Rename(outside, inside))
		turn(walking)
		f.awaitUsage("large", dirOf(f.pvOf("large")))
		f.agent.stop()
		f.must(os.Rename(inside, outside))
	}
	f.start()
	b.Logf("claim to Bound: %s empty, %s walking", empty.describe(toBound), walking.describe(toBound))
	b.Logf("peak memory: %.1f MB empty, %.1f MB walking", empty.median(busyMemory), walking.median(busyMemory))
	b.Logf("the claims were done after at most %.0f ms, and the figure came after %s", slices.Max(walking["claims"]), walking.describe(walk))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(walking.median(toBound)/empty.median(toBound), "bind/empty")
	b.ReportMetric(walking.median(busyMemory)/empty.median(busyMemory), "memory/empty")
}

// plantTree makes a thousand names in each folder, of which a fifth are in pairs of hard links.
func (f *fixture) plantTree(dir string, folders int) {
	for i := range folders {
		folder := fmt.Sprintf("%s/%d/", dir, i)
		f.must(os.MkdirAll(folder, 0o755))
		for j := range filesPerFolder {
			if j%10 == 9 {
				f.must(os.Link(fmt.Sprint(folder, j-1), fmt.Sprint(folder, j)))
			} else {
				f.must(os.WriteFile(fmt.Sprint(folder, j), nil, 0o644))
			}
		}
	}
}
