//go:build linux

package benchmarks

import (
	"net/http"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

var (
	restWindow = UsualOr(time.Duration(Setting("MINUTES", 1))*time.Minute, 100*time.Millisecond)
	idleSpell  = UsualOr(20*time.Second, time.Millisecond)
	probeRuns  = UsualOr(50, 2)
)

const (
	emptyCPU    = "Processor time with no volume, ms a minute"
	emptyWrites = "Writes to the API server with no volume, a minute"
	emptyMemory = "Resident memory with no volume, MB"
	volumeCPU   = "Processor time to provision a volume, ms"
	filledCPU   = "Processor time with the volumes, ms a minute"
	filledRatio = "That over the time with no volume"
	probeCPU    = "Processor time of one readiness probe, ms"
	probingCPU  = "That at the DaemonSet's period, ms a minute"
)

// BenchmarkScaleOfRest sets an idle agent beside that of the last release. Each has a fixture of its own, which
// uninstalls at its end.
func BenchmarkScaleOfRest(b *testing.B) {
	release, ours := samples{}, samples{}
	b.Run("release", func(b *testing.B) { measureRest(b, SecondRelease, release) })
	b.Run("ours", func(b *testing.B) { measureRest(b, RealBuild, ours) })

	row, flush := table(&Fixture{TB: b})
	row("\nAt rest for %s, with 0 and %d volumes\tRelease\tOurs\tRatio", restWindow, scaleBatch)
	for _, measure := range []string{
		emptyCPU, emptyWrites, emptyMemory, volumeCPU, filledCPU, filledRatio, probeCPU, probingCPU,
	} {
		row("%s\t%.1f\t%.1f\t%.2f", measure, release.median(measure), ours.median(measure),
			ours.median(measure)/release.median(measure))
	}
	flush()
}

func measureRest(b *testing.B, program string, s samples) {
	c := NewAddon(b, Node("n1"))
	c.Use(program)
	c.Install()
	var writes atomic.Int64
	through := c.NewProxyFor(c.AgentConfig())
	through.Apply(func(request *http.Request) int {
		if request.Method != http.MethodGet {
			writes.Add(1)
		}
		return 0
	})
	r := &scale{bench: newBench(c.Fixture), cluster: c}
	c.LaunchPlain("n1", c.Root, through.Config).AwaitServing()
	rest := func() float64 {
		time.Sleep(idleSpell)
		writes.Store(0)
		return r.processorTime(func() { time.Sleep(restWindow) }) / restWindow.Minutes()
	}

	s.add(emptyCPU, rest())
	s.add(emptyWrites, float64(writes.Load())/restWindow.Minutes())
	s.add(emptyMemory, r.memory("VmRSS:"))
	s.add(volumeCPU, r.processorTime(r.addVolumes)/float64(scaleBatch))
	s.add(filledCPU, rest())
	s.add(filledRatio, s.median(filledCPU)/s.median(emptyCPU))
	measureProbe(c, s)
	r.removeVolumes()
	b.ReportMetric(0, "ns/op")
}

func measureProbe(c *Addon, s samples) {
	probe := func() *exec.Cmd {
		cmd := exec.Command(Binary, "--check-ready", "--root", c.Root)
		cmd.Env = []string{}
		return cmd
	}
	c.Await("the agent is ready", func() bool { return probe().Run() == nil })
	var used time.Duration
	for range probeRuns {
		cmd := probe()
		c.Must(cmd.Run())
		used += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}
	sets, err := Admin.AppsV1().DaemonSets("kube-system").List(Ctx, metav1.ListOptions{LabelSelector: OurLabel})
	c.Must(err)
	period := sets.Items[0].Spec.Template.Spec.Containers[0].ReadinessProbe.PeriodSeconds
	s.add(probeCPU, used.Seconds()*1000/float64(probeRuns))
	s.add(probingCPU, s.median(probeCPU)*60/float64(period))
}
