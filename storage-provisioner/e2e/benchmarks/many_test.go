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

var execRuns = UsualOr(15, 1)

type manyBench struct {
	*transferBench
	seen *tally
}

// BenchmarkManyVolumes times the verbs where a volume's overhead is all that counts. VOLUMES is the largest count.
func BenchmarkManyVolumes(b *testing.B) {
	c := NewAddon(b, Node("n1"), Node("n2"))
	// install adds each root that holds a volume, and would replace the pods if it did not know these already.
	c.Install("--root", c.Hosts["n1"]+AddonRoot, "--root", c.Hosts["n2"]+AddonRoot)
	r := &manyBench{&transferBench{Addon: c}, watchTally(b.Context(), c.Fixture)}
	largest := Setting("VOLUMES", 1000)
	for _, count := range UsualOr(slices.Compact([]int{1, min(100, largest), largest}), []int{2}) {
		r.took, r.peak = samples{}, samples{}
		r.startAgents()
		r.measure(count)
		r.clear(false)
	}
	b.ReportMetric(0, "ns/op")
}

func (r *manyBench) measure(count int) {
	r.fill(count)
	nothing := r.inPod("n1", "nothing")
	for range execRuns {
		start := time.Now()
		r.Sh(nothing)
		r.took.since("exec", start)
	}
	row, flush := table(r.Fixture)
	row("\nVolumes: %d\tIn all, ms\tFor each, ms\tOver one exec", count)
	row("kubectl exec\t%.0f\t\t", r.took.median("exec"))
	all := func(title string, args ...string) {
		r.timeVerb(title, args...)
		each := r.took.median(title) / float64(count)
		row("%s\t%.0f\t%.1f\t%.2f", title, r.took.median(title), each, each/r.took.median("exec"))
	}
	once := func(title string, args ...string) {
		start := time.Now()
		// No kubelet starts the agents' pods, which doctor may report.
		if code, stdout, stderr := r.Run(args...); code != 0 && (args[0] != "doctor" || code != 1) {
			r.Fatalf("%q: exit %d: %s%s", args, code, stdout, stderr)
		}
		row("%s\t%d\t\t", title, time.Since(start).Milliseconds())
	}

	archives, single := fmt.Sprint(r.Scratch, "/archives-", count, "/"), r.Scratch+"/single.tar.gz"
	all("export --all", "export", "--all", "-f", archives)
	r.trashAll(count)
	all("restore --all --include-trash", "restore", "--all", "--include-trash")
	r.awaitVolumes(count)
	r.trashAll(count)
	all("discard --all", "discard", "--all", "--yes")
	all("import --all", "import", "--all", "-f", archives, "--node", "n1")
	r.awaitVolumes(count)
	all("move --from", "move", "--from", "n1")
	r.awaitVolumes(count)

	once("status", "status")
	once("volumes -A", "volumes", "-A")
	once("doctor -A", "doctor", "-A")
	once("snapshot of one", "snapshot", "data-0", "-n", r.NS)
	once("rollback of one", "rollback", "data-0", "-n", r.NS)
	once("export of one", "export", "data-0", "-f", single, "-n", r.NS)
	once("import of one", "import", "single", "-f", single, "-n", r.NS)
	once("install, unchanged", "install", "--timeout", "0")
	flush()
	r.trashAll(count + 2) // with the snapshot and the single import
}

func (r *manyBench) fill(count int) {
	workqueue.ParallelizeUntil(Ctx, burstClients, count, func(i int) {
		claim := NewClaim(fmt.Sprint("data-", i), InClass("local"), SentTo("n1"), Asking("1Mi"))
		if _, err := Admin.CoreV1().PersistentVolumeClaims(r.NS).Create(Ctx, claim, Create); err != nil {
			r.Error(err)
		}
	})
	r.awaitVolumes(count)
	for _, volume := range Pointers(r.AllPVs()) {
		r.Write(DirOf(volume), volume.Name)
	}
}

func (r *manyBench) awaitVolumes(count int) {
	r.seen.await(func(c counts) bool { return c == counts{count, count} })
}

// trashAll waits for the listing too, or the next verb would find only some of the volumes.
func (r *manyBench) trashAll(count int) {
	r.DeleteWorkloads()
	r.awaitVolumes(0)
	r.Await("the trash is listed", func() bool {
		others := func(v ListedVolume) bool { return v.Status != "Trashed" }
		return len(slices.DeleteFunc(r.Volumes().Volumes, others)) >= count
	})
}
