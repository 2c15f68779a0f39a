//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
)

const (
	scaleSingles = 40
	scaleBatch   = 500
	idleSpell    = 20 * time.Second
	podCount     = 10_000

	startUp     = "start-up"
	claimCPU    = "processor time for a claim"
	deletionCPU = "processor time for a deletion"
	idleCPU     = "processor time when idle"
	peakMemory  = "peak memory"
)

var scaleCounts = []int{0, 500, 5000}

// scale is one agent of the addon, which leads and has every volume.
type scale struct {
	*bench
	cluster *addon
	config  *rest.Config
	volumes int
}

func newScale(b *testing.B) *scale {
	c := newAddon(b, node("n1"))
	c.install()
	r := &scale{bench: newBench(c.fixture), cluster: c, config: c.agentConfig()}
	r.launchAgent().awaitServing()
	return r
}

func (r *scale) launchAgent() *process {
	return r.cluster.launchPlain("n1", filepath.Join(r.scratch, "volumes"), r.config)
}

// BenchmarkScaleOfVolumes grows one cluster, and measures at each of scaleCounts.
func BenchmarkScaleOfVolumes(b *testing.B) {
	r := newScale(b)
	var ours, floor []samples
	for _, count := range scaleCounts {
		r.ours, r.floor = samples{}, samples{}
		ours, floor = append(ours, r.ours), append(floor, r.floor)
		for r.volumes < count {
			r.addVolumes()
		}
		r.measureIdle()
		r.measureSingles()
		if count > 0 {
			r.measureBatches()
		}
		r.measureStartUp()
	}
	r.do(cluster("stop-apiserver"))
	r.do(cluster("start-apiserver"))
	r.agent.denied = true // an API server that has just started refuses all for a moment
	r.timeClaim(samples{}, toBound, time.Now(), r.agentClaim)
	afterOutage := r.memory("VmHWM:")
	for r.volumes > 0 {
		r.removeVolumes()
	}

	row, flush := r.table()
	each := func(title, format string, value func(i int) float64) {
		cells := []string{title}
		for i := range scaleCounts {
			cells = append(cells, strings.ReplaceAll(fmt.Sprintf(format, value(i)), "NaN", "-"))
		}
		row("%s\t%.2f", strings.Join(cells, "\t"), value(2)/value(1))
	}
	of := func(measure string) func(int) float64 { return func(i int) float64 { return ours[i].median(measure) } }
	perVolume := func(measure string) func(int) float64 {
		return func(i int) float64 { return 1000 * (of(measure)(i) - of(measure)(0)) / float64(scaleCounts[i]) }
	}
	row("\nVolumes\t%d\t%d\t%d\tLast over second", scaleCounts[0], scaleCounts[1], scaleCounts[2])
	each("Claim to Bound, ms", "%.0f", of(toBound))
	each("The floor's, ms", "%.0f", func(i int) float64 { return floor[i].median(toBound) })
	each("Their ratio", "%.2f", func(i int) float64 { return of(toBound)(i) / floor[i].median(toBound) })
	each("The agent's processor time for a claim, ms", "%.1f", of(claimCPU))
	each("The same for a deletion, ms", "%.1f", of(deletionCPU))
	each("The same when idle, % of a core", "%.1f", of(idleCPU))
	each("Kill, start again, next claim Bound, ms", "%.0f", of(startUp))
	each("That for each volume, µs", "%.0f", perVolume(startUp))
	each("Resident memory, MB", "%.1f", of(idleMemory))
	each("That for each volume, kB", "%.1f", perVolume(idleMemory))
	each("Peak memory, MB", "%.1f", of(peakMemory))
	row("Peak memory over a restart of the API server, MB\t\t\t%.1f\t", afterOutage)
	row("Peak memory while all are deleted, MB\t\t\t%.1f\t", r.memory("VmHWM:"))
	flush()
}

func (r *scale) claimName(i int) string { return fmt.Sprint("data-", r.volumes+i) }

// addVolumes makes claims that differ as real ones do, each with what `kubectl apply` notes on it.
func (r *scale) addVolumes() {
	workqueue.ParallelizeUntil(ctx, burstClients, scaleBatch, func(i int) {
		claim := newClaim(r.claimName(i), inClass("standard"), asking(fmt.Sprint(1+i%10, "Gi")))
		claim.Labels = map[string]string{"app.kubernetes.io/name": "database", "app.kubernetes.io/instance": claim.Name}
		applied, _ := json.Marshal(claim)
		claim.Annotations = map[string]string{v1.LastAppliedConfigAnnotation: string(applied)}
		if _, err := admin.CoreV1().PersistentVolumeClaims(r.ns).Create(ctx, claim, create); err != nil {
			r.Error(err)
		}
	})
	r.awaitVolumes(r.volumes + scaleBatch)
}

func (r *scale) removeVolumes() {
	workqueue.ParallelizeUntil(ctx, burstClients, scaleBatch, func(i int) { r.dropClaim(r.claimName(i - scaleBatch)) })
	r.awaitVolumes(r.volumes - scaleBatch)
}

func (r *scale) dropClaim(name string) {
	if err := admin.CoreV1().PersistentVolumeClaims(r.ns).Delete(ctx, name, now); err != nil {
		r.Error(err)
	}
}

func (r *scale) awaitVolumes(count int) {
	r.volumes = count
	r.seen.await(func(c counts) bool { return c == counts{count, count} })
}

// timeClaim times one claim from start, and then removes it.
func (r *scale) timeClaim(s samples, measure string, start time.Time, claim func(name string)) {
	claim("single")
	r.awaitVolumes(r.volumes + 1)
	s.since(measure, start)
	r.dropClaim("single")
	r.awaitVolumes(r.volumes - 1)
	time.Sleep(betweenClaims / 2)
}

func (r *scale) measureSingles() {
	for range scaleSingles {
		r.timeClaim(r.ours, toBound, time.Now(), r.agentClaim)
		r.timeClaim(r.floor, toBound, time.Now(), r.floorClaim)
	}
}

// measureBatches replaces some of the volumes. It goes by the agent's processor time. By the
// clock, it would time the controller manager.
func (r *scale) measureBatches() {
	r.ours[deletionCPU] = []float64{r.processorTime(r.removeVolumes) / scaleBatch}
	r.ours[claimCPU] = []float64{r.processorTime(r.addVolumes) / scaleBatch}
}

func (r *scale) measureIdle() {
	time.Sleep(betweenPhases)
	r.ours[idleCPU] = []float64{100 * r.processorTime(func() { time.Sleep(idleSpell) }) / float64(idleSpell.Milliseconds())}
	r.noteMemory(idleMemory)
}

func (r *scale) measureStartUp() {
	var peak float64
	for range restarts {
		peak = max(peak, r.memory("VmHWM:"))
		start := time.Now()
		r.agent.kill()
		r.launchAgent()
		r.timeClaim(r.ours, startUp, start, r.agentClaim)
		time.Sleep(betweenPhases)
	}
	r.ours[peakMemory] = []float64{peak}
}

// processorTime returns the milliseconds that the agent used during work.
func (r *scale) processorTime(work func()) float64 {
	used := func() (total float64) {
		threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", r.agent.pid))
		r.must(err)
		for _, file := range threads {
			data, err := os.ReadFile(file)
			r.must(err)
			var nanoseconds float64
			r.do(fmt.Sscan(string(data), &nanoseconds))
			total += nanoseconds / 1e6
		}
		return total
	}
	before := used()
	work()
	return used() - before
}

// BenchmarkScaleOfPods uses pods that have a node and have not started, the only ones that the leader is sent.
func BenchmarkScaleOfPods(b *testing.B) {
	r := newScale(b)
	settled := func() float64 {
		time.Sleep(betweenPhases)
		return r.memory("VmHWM:")
	}
	settled()
	before := r.memory("VmRSS:")
	r.kubectl("wait", "--for=create", "-n", r.ns, "serviceaccount/default")
	workqueue.ParallelizeUntil(ctx, burstClients, podCount, func(i int) {
		pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("idle-", i)}, Spec: v1.PodSpec{NodeName: "n1", Containers: []v1.Container{{Name: "app", Image: "app"}}}}
		if _, err := admin.CoreV1().Pods(r.ns).Create(ctx, pod, create); err != nil {
			r.Error(err)
		}
	})
	watched := settled()
	r.agent.stop()
	r.launchAgent().awaitServing()
	// Only a leader that has read all the pods finds this one.
	claim := r.claim("data", inClass("local"))
	r.pod("user", claim.Name, "", func(pod *v1.Pod) { pod.Spec.NodeName = "n1" })
	r.bound(claim)
	listed := settled()

	row, flush := r.table()
	row("\nThe leader's memory\tMB\tAdded")
	row("With no pods\t%.1f\t", before)
	row("Peak while %d are made\t%.1f\t%.1f", podCount, watched, watched-before)
	row("Peak when started with those there\t%.1f\t%.1f", listed, listed-before)
	flush()
	workqueue.ParallelizeUntil(ctx, burstClients, podCount, func(i int) { _ = admin.CoreV1().Pods(r.ns).Delete(ctx, fmt.Sprint("idle-", i), now) })
}
