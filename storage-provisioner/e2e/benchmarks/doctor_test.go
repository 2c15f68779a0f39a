//go:build linux

package benchmarks

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

var (
	doctorClaims = UsualOr(1000, 30)
	doctorRuns   = UsualOr(5, 1)
)

// BenchmarkDoctor sets doctor beside the kubectl command with which people look today. Each claim
// has a pod, and one in ten is stuck.
func BenchmarkDoctor(b *testing.B) {
	f := NewFixture(b)
	f.Start()
	seen := watchTally(b.Context(), f)
	f.Pod("first", "data-0", "")
	workqueue.ParallelizeUntil(Ctx, burstClients, doctorClaims, func(i int) {
		name, class := fmt.Sprint("data-", i), "standard"
		if i%10 == 9 {
			class = []string{"", "standrad", "gp2"}[i%3]
		}
		f.Claim(name, InClass(class), Asking("1Mi"))
		f.Pod(name, name, "", func(p *v1.Pod) {
			if class == "standard" {
				p.Spec.NodeName = Home
			}
		})
	})
	seen.await(func(c counts) bool { return c.bound == doctorClaims*9/10 })
	time.Sleep(3 * betweenPhases)
	f.AwaitDiagnosis("three causes", func(d Diagnosis) bool { return len(d.Findings) == 3 })

	times := samples{}
	turn := func(measure string, cmd *exec.Cmd, wantCode int) {
		start := time.Now()
		if out, _ := cmd.Output(); cmd.ProcessState.ExitCode() != wantCode || len(out) == 0 {
			b.Fatalf("%s: %v", measure, cmd.ProcessState)
		}
		times.since(measure, start)
	}
	for b.Loop() {
		for range doctorRuns {
			kubectl := exec.Command(filepath.Join(Checkout, ".tools/bin/kubectl"), "get", "pvc,pv,pods,events", "-A")
			kubectl.Env = []string{
				"KUBECONFIG=" + filepath.Join(StateDir, "admin.conf"),
				"KUBECACHEDIR=" + filepath.Join(StateDir, "cache"),
			}
			turn("kubectl", kubectl, 0)
			turn("doctor", Command("doctor", "-A"), 1)
		}
	}
	b.Logf("doctor -A: %s; kubectl get pvc,pv,pods,events -A: %s", times.describe("doctor"), times.describe("kubectl"))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times.median("doctor")/times.median("kubectl"), "doctor/kubectl")
}
