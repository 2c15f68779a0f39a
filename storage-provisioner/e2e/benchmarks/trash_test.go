//go:build linux

package benchmarks

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/util/workqueue"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

var (
	benchTrash       = UsualOr(3000, 2)
	countedDeletions = UsualOr(5, 1)
	restoreCounts    = UsualOr([]int{200, 800, 2000}, []int{2})
)

// BenchmarkScaleOfTrash counts what single deletions write to the API server when the trash is large.
func BenchmarkScaleOfTrash(b *testing.B) {
	c := NewAddon(b, Node("n1"))
	c.Install()
	through := c.NewProxyFor(c.AgentConfig())
	through.Apply(PassAll)
	c.PlantManyTrashed(benchTrash)
	c.LaunchPlain("n1", c.Root, through.Config).AwaitServing()
	c.AwaitAllMeasured(benchTrash)
	var written []int64
	for range countedDeletions {
		written = append(written, c.BytesForADeletion(through))
	}
	slices.Sort(written)
	row, flush := table(c.Fixture)
	row("\nWith %d in the trash\tLeast\tMedian\tMost", benchTrash)
	row("Bytes written for a deletion\t%d\t%d\t%d",
		written[0], written[countedDeletions/2], written[countedDeletions-1])
	flush()
}

// BenchmarkScaleOfRestores restores the orphans that a rebuilt cluster finds, each count from a new root.
func BenchmarkScaleOfRestores(b *testing.B) {
	r := newScale(b)
	var each []float64
	for _, count := range restoreCounts {
		r.Agent.Stop()
		r.Root = fmt.Sprint(r.Scratch, "/", count)
		for i := range count {
			r.PlantRecord(r.Record("volumes", PlantedName("bulk", i)), PlantedName("bulk", i), r.NS,
				fmt.Sprint("data-", i), time.Now())
			r.Plant(r.Path(fmt.Sprint("data-", i)), "orphan")
		}
		r.cluster.LaunchPlain("n1", r.Root, r.config).AwaitServing()
		r.AwaitAllMeasured(count)
		each = append(each, r.processorTime(func() { r.CLI("restore", "--all", "-n", r.NS) })/float64(count))
		r.awaitVolumes(count)
		workqueue.ParallelizeUntil(Ctx, burstClients, count, func(i int) { r.dropClaim(fmt.Sprint("data-", i)) })
		r.awaitVolumes(0)
	}
	row, flush := table(r.Fixture)
	row("\nVolumes in restore --all\tThe agent's processor time for each, ms\tOver the first")
	for i, count := range restoreCounts {
		row("%d\t%.1f\t%.2f", count, each[i], each[i]/each[0])
	}
	flush()
}
