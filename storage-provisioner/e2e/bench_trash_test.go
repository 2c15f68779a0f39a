//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/util/workqueue"
)

const (
	benchTrash       = 3000
	countedDeletions = 5
)

var restoreCounts = []int{200, 800, 2000}

// BenchmarkScaleOfTrash counts what single deletions write to the API server when the trash is large.
func BenchmarkScaleOfTrash(b *testing.B) {
	c := newAddon(b, node("n1"))
	c.install()
	through := c.newProxyFor(c.agentConfig())
	through.apply(passAll)
	c.plantManyTrashed(benchTrash)
	c.launchPlain("n1", c.root, through.config).awaitServing()
	c.awaitAllMeasured(benchTrash)
	var written []int64
	for range countedDeletions {
		written = append(written, c.bytesForADeletion(through))
	}
	slices.Sort(written)
	row, flush := c.table()
	row("\nWith %d in the trash\tLeast\tMedian\tMost", benchTrash)
	row("Bytes written for a deletion\t%d\t%d\t%d", written[0], written[countedDeletions/2], written[countedDeletions-1])
	flush()
}

// BenchmarkScaleOfRestores restores the orphans that a rebuilt cluster finds, each count from a new root.
func BenchmarkScaleOfRestores(b *testing.B) {
	r := newScale(b)
	var each []float64
	for _, count := range restoreCounts {
		r.agent.stop()
		r.root = fmt.Sprint(r.scratch, "/", count)
		for i := range count {
			r.plantRecord(r.record("volumes", plantedName("bulk", i)), plantedName("bulk", i), r.ns, fmt.Sprint("data-", i), time.Now())
			r.plant(r.path(fmt.Sprint("data-", i)), "orphan")
		}
		r.cluster.launchPlain("n1", r.root, r.config).awaitServing()
		r.awaitAllMeasured(count)
		each = append(each, r.processorTime(func() { r.cli("restore", "--all", "-n", r.ns) })/float64(count))
		r.awaitVolumes(count)
		workqueue.ParallelizeUntil(ctx, burstClients, count, func(i int) { r.dropClaim(fmt.Sprint("data-", i)) })
		r.awaitVolumes(0)
	}
	row, flush := r.table()
	row("\nVolumes in restore --all\tThe agent's processor time for each, ms\tOver the first")
	for i, count := range restoreCounts {
		row("%d\t%.1f\t%.2f", count, each[i], each[i]/each[0])
	}
	flush()
}
