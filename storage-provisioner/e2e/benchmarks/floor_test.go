//go:build linux

package benchmarks

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/util/workqueue"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

const (
	burstClients = 16
	floorName    = "example.com/floor"
)

var (
	singles  = UsualOr(20, 1)
	burst    = UsualOr(200, 2)
	restarts = UsualOr(5, 1)

	// The pauses let the controller manager's rate limit fill up again, and events drain.
	betweenClaims = UsualOr(500*time.Millisecond, 0)
	betweenPhases = UsualOr(3*time.Second, 0)
)

const (
	toBound    = "Claim to Bound"
	burstPVs   = "200 claims, until all PVs exist"
	burstBound = "200 claims, until all are Bound"
	deletion   = "Deleting 220, until all PVs are gone"
	restart    = "Kill, start again, next claim Bound"
	idleMemory = "Resident memory, idle"
	busyMemory = "Resident memory, 220 volumes"
)

// samples holds milliseconds or megabytes, by measure.
type samples map[string][]float64

func (s samples) add(measure string, value float64) { s[measure] = append(s[measure], value) }

func (s samples) since(measure string, start time.Time) {
	s.add(measure, time.Since(start).Seconds()*1000)
}

func (s samples) median(measure string) float64 {
	sorted := slices.Sorted(slices.Values(s[measure]))
	if len(sorted) == 0 {
		return math.NaN()
	}
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (s samples) describe(measure string) string {
	return fmt.Sprintf("%.0f ms (%.0f-%.0f)", s.median(measure), slices.Min(s[measure]), slices.Max(s[measure]))
}

type bench struct {
	*Fixture
	seen        *tally
	floor, ours samples
}

func newBench(f *Fixture) *bench {
	f.Class("floor", func(c *storagev1.StorageClass) { c.Provisioner = floorName })
	return &bench{Fixture: f, seen: watchTally(f.Context(), f), floor: samples{}, ours: samples{}}
}

// BenchmarkAgainstTheFloor sets the agent beside the least that any provisioner could take: the
// benchmark creating each PV itself right after its claim. No agent runs during the floor's turns.
func BenchmarkAgainstTheFloor(b *testing.B) {
	r := newBench(NewFixture(b))
	turns := []func(){func() { r.workload(r.floor, r.floorClaim) }, r.agentTurn}
	for b.Loop() {
		turns[0]()
		turns[1]()
		slices.Reverse(turns)
	}
	r.report(b)
}

func (r *bench) floorClaim(name string) {
	claim, err := Admin.CoreV1().PersistentVolumeClaims(r.NS).Create(Ctx, NewClaim(name, InClass("floor")), Create)
	if err == nil {
		_, err = Admin.CoreV1().PersistentVolumes().Create(Ctx,
			NewPV(NameFor(claim), "/floor/"+name, ProvisionedFor(claim, floorName)), Create)
	}
	if err != nil {
		r.Error(err)
	}
}

func (r *bench) agentClaim(name string) {
	if _, err := Admin.CoreV1().PersistentVolumeClaims(r.NS).Create(Ctx, NewClaim(name, InClass("standard")),
		Create); err != nil {
		r.Error(err)
	}
}

// agentTurn starts on a new root, so that every round is alike.
func (r *bench) agentTurn() {
	r.Root = filepath.Join(r.Scratch, fmt.Sprint("root-", len(r.Agents)))
	r.Start()
	if r.ours[idleMemory] == nil {
		// Go collects garbage at least every two minutes, so this sees a whole cycle.
		for range UsualOr(150, 1) {
			time.Sleep(time.Second)
			r.noteMemory(idleMemory)
		}
	}
	r.workload(r.ours, r.agentClaim)
	for i := range restarts {
		time.Sleep(betweenClaims)
		start := time.Now()
		r.Agent.Kill()
		r.Launch()
		r.agentClaim(fmt.Sprint("restart-", i))
		r.seen.await(func(c counts) bool { return c.bound == i+1 })
		r.ours.since(restart, start)
	}
	r.deleteAll()
	r.Agent.Stop()
}

func (r *bench) workload(s samples, claim func(name string)) {
	time.Sleep(betweenPhases)
	for i := range singles {
		time.Sleep(betweenClaims)
		start := time.Now()
		claim(fmt.Sprint("single-", i))
		r.seen.await(func(c counts) bool { return c.bound == i+1 })
		s.since(toBound, start)
	}

	time.Sleep(betweenPhases)
	start := time.Now()
	workqueue.ParallelizeUntil(Ctx, burstClients, burst, func(i int) { claim(fmt.Sprint("burst-", i)) })
	r.seen.await(func(c counts) bool { return c.volumes == singles+burst })
	s.since(burstPVs, start)
	r.seen.await(func(c counts) bool { return c.bound == singles+burst })
	s.since(burstBound, start)

	time.Sleep(betweenPhases)
	if r.Agent != nil && r.Agent.Running() {
		r.noteMemory(busyMemory)
	}
	start = time.Now()
	r.deleteAll()
	s.since(deletion, start)
}

func (r *bench) deleteAll() {
	r.DeleteWorkloads()
	r.seen.await(func(c counts) bool { return c == counts{} })
}

func (r *bench) noteMemory(measure string) {
	r.ours[measure] = append(r.ours[measure], r.memory("VmRSS:"))
}

// memory returns a field of the agent's status, in megabytes.
func (r *bench) memory(field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.Agent.PID))
	r.Must(err)
	_, rest, _ := strings.Cut(string(status), field)
	var kibibytes float64
	r.Do(fmt.Sscan(rest, &kibibytes))
	return kibibytes * 1024 / 1e6
}

// table takes rows whose cells are parted by tabs, and prints them aligned.
func table(f *Fixture) (row func(format string, args ...any), flush func()) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	return func(format string, args ...any) { f.Do(fmt.Fprintf(table, format+"\n", args...)) }, func() {
		f.Must(table.Flush())
	}
}

func (r *bench) report(b *testing.B) {
	row, flush := table(r.Fixture)
	row("\nMedian (range) of %d rounds on %d cores\tFloor\tProvisioner\tRatio", b.N, runtime.NumCPU())
	for _, measure := range []string{toBound, burstPVs, burstBound, deletion} {
		row("%s\t%s\t%s\t%.2f", measure, r.floor.describe(measure), r.ours.describe(measure),
			r.ours.median(measure)/r.floor.median(measure))
	}
	row("%s\t\t%s\t%.1f of the floor's claim to Bound",
		restart, r.ours.describe(restart), r.ours.median(restart)/r.floor.median(toBound))
	row("%s\t\t%.1f MB, and at most %.1f\t", idleMemory, r.ours.median(idleMemory), slices.Max(r.ours[idleMemory]))
	row("%s\t\t%.1f MB\t", busyMemory, r.ours.median(busyMemory))
	layers, err := r.Image().Layers()
	r.Must(err)
	gzipped, err := layers[0].Size()
	r.Must(err)
	row("Binary, stripped\t\t%.1f MB\t", megabytes(r.Fixture, Binary))
	row("Binary, gzipped (the image's layer)\t\t%.1f MB\t", float64(gzipped)/1e6)
	row("Image archive\t\t%.1f MB\t", megabytes(r.Fixture, ImageTar))
	flush()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(r.ours.median(toBound)/r.floor.median(toBound), "bind/floor")
}

func megabytes(f *Fixture, file string) float64 {
	info, err := os.Stat(file)
	f.Must(err)
	return float64(info.Size()) / 1e6
}
