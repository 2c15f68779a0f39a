//go:build linux

package benchmarks

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

var (
	scaleCounts  = UsualOr([]int{0, 500, 5000}, []int{0, 2, 4})
	scaleSingles = UsualOr(40, 1)
	scaleBatch   = scaleCounts[1]
	podCount     = UsualOr(10_000, 2)
)

const (
	startUp     = "start-up"
	claimCPU    = "processor time for a claim"
	deletionCPU = "processor time for a deletion"
	idleCPU     = "processor time when idle"
	peakMemory  = "peak memory"
)

// scale is one agent of the addon, which leads and has every volume.
type scale struct {
	*bench
	cluster *Addon
	config  *rest.Config
	volumes int
}

func newScale(b *testing.B) *scale {
	c := NewAddon(b, Node("n1"))
	c.Install()
	r := &scale{bench: newBench(c.Fixture), cluster: c, config: c.AgentConfig()}
	r.launchAgent().AwaitServing()
	return r
}

func (r *scale) launchAgent() *Process {
	return r.cluster.LaunchPlain("n1", filepath.Join(r.Scratch, "volumes"), r.config)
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
	r.Do(Cluster("stop-apiserver"))
	r.Do(Cluster("start-apiserver"))
	r.Agent.Denied = true // an API server that has just started refuses all for a moment
	r.timeClaim(samples{}, toBound, time.Now(), r.agentClaim)
	afterOutage := r.memory("VmHWM:")
	for r.volumes > 0 {
		r.removeVolumes()
	}

	row, flush := table(r.Fixture)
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
	each("The same just after the growth, ms a minute", "%.0f", of(idleCPU))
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
	workqueue.ParallelizeUntil(Ctx, burstClients, scaleBatch, func(i int) {
		claim := NewClaim(r.claimName(i), InClass("standard"), Asking(fmt.Sprint(1+i%10, "Gi")))
		claim.Labels = map[string]string{"app.kubernetes.io/name": "database", "app.kubernetes.io/instance": claim.Name}
		applied, _ := json.Marshal(claim)
		claim.Annotations = map[string]string{v1.LastAppliedConfigAnnotation: string(applied)}
		if _, err := Admin.CoreV1().PersistentVolumeClaims(r.NS).Create(Ctx, claim, Create); err != nil {
			r.Error(err)
		}
	})
	r.awaitVolumes(r.volumes + scaleBatch)
}

func (r *scale) removeVolumes() {
	workqueue.ParallelizeUntil(Ctx, burstClients, scaleBatch, func(i int) { r.dropClaim(r.claimName(i - scaleBatch)) })
	r.awaitVolumes(r.volumes - scaleBatch)
}

func (r *scale) dropClaim(name string) {
	if err := Admin.CoreV1().PersistentVolumeClaims(r.NS).Delete(Ctx, name, AtOnce); err != nil {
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
	r.ours[deletionCPU] = []float64{r.processorTime(r.removeVolumes) / float64(scaleBatch)}
	r.ours[claimCPU] = []float64{r.processorTime(r.addVolumes) / float64(scaleBatch)}
}

// measureIdle first lets the agent measure the new volumes. Its window still has the tail of the burst's work, so
// BenchmarkScaleOfRest has the figure at rest.
func (r *scale) measureIdle() {
	time.Sleep(betweenPhases + UsualOr(time.Duration(r.volumes)*10*time.Millisecond, 0))
	r.ours[idleCPU] = []float64{r.processorTime(func() { time.Sleep(restWindow) }) / restWindow.Minutes()}
	r.noteMemory(idleMemory)
}

func (r *scale) measureStartUp() {
	var peak float64
	for range restarts {
		peak = max(peak, r.memory("VmHWM:"))
		start := time.Now()
		r.Agent.Kill()
		r.launchAgent()
		r.timeClaim(r.ours, startUp, start, r.agentClaim)
		time.Sleep(betweenPhases)
	}
	r.ours[peakMemory] = []float64{peak}
}

// processorTime returns the milliseconds that the agent used during work.
func (r *scale) processorTime(work func()) float64 { return processorTimeOf(r.Fixture, r.Agent, work) }

// processorTimeOf reads the clock that clock_getcpuclockid(3) names, since that also counts threads that have ended.
func processorTimeOf(f *Fixture, agent *Process, work func()) float64 {
	var before, after unix.Timespec
	clock := int32(^agent.PID<<3 | 2)
	f.Must(unix.ClockGettime(clock, &before))
	work()
	f.Must(unix.ClockGettime(clock, &after))
	return float64(after.Nano()-before.Nano()) / 1e6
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
	r.Kubectl("wait", "--for=create", "-n", r.NS, "serviceaccount/default")
	workqueue.ParallelizeUntil(Ctx, burstClients, podCount, func(i int) {
		pod := &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("idle-", i)},
			Spec:       v1.PodSpec{NodeName: "n1", Containers: []v1.Container{{Name: "app", Image: "app"}}},
		}
		if _, err := Admin.CoreV1().Pods(r.NS).Create(Ctx, pod, Create); err != nil {
			r.Error(err)
		}
	})
	watched := settled()
	r.Agent.Stop()
	r.launchAgent().AwaitServing()
	// Only a leader that has read all the pods finds this one.
	claim := r.Claim("data", InClass("local"))
	r.Pod("user", claim.Name, "", func(pod *v1.Pod) { pod.Spec.NodeName = "n1" })
	r.Bound(claim)
	listed := settled()

	row, flush := table(r.Fixture)
	row("\nThe leader's memory\tMB\tAdded")
	row("With no pods\t%.1f\t", before)
	row("Peak while %d are made\t%.1f\t%.1f", podCount, watched, watched-before)
	row("Peak when started with those there\t%.1f\t%.1f", listed, listed-before)
	flush()
	workqueue.ParallelizeUntil(Ctx, burstClients, podCount, func(i int) {
		_ = Admin.CoreV1().Pods(r.NS).Delete(Ctx, fmt.Sprint("idle-", i), AtOnce)
	})
}
