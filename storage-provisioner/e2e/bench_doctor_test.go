//go:build linux

package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
)

const (
	doctorClaims = 1000
	doctorRuns   = 5
)

// BenchmarkDoctor sets doctor beside the kubectl command with which people look today. Each claim
// has a pod, and one in ten is stuck.
func BenchmarkDoctor(b *testing.B) {
	f := newFixture(b)
	f.start()
	seen := watchTally(b.Context(), f)
	f.pod("first", "data-0", "")
	workqueue.ParallelizeUntil(ctx, burstClients, doctorClaims, func(i int) {
		name, class := fmt.Sprint("data-", i), "standard"
		if i%10 == 9 {
			class = []string{"", "standrad", "gp2"}[i%3]
		}
		f.claim(name, inClass(class), asking("1Mi"))
		f.pod(name, name, "", func(p *v1.Pod) {
			if class == "standard" {
				p.Spec.NodeName = home
			}
		})
	})
	seen.await(func(c counts) bool { return c.bound == doctorClaims*9/10 })
	time.Sleep(3 * betweenPhases)
	if d := f.doctor(); len(d.Findings) != 3 {
		b.Fatalf("want three causes, got %v", d.Findings)
	}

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
			kubectl := exec.Command(filepath.Join(top, ".tools/bin/kubectl"), "get", "pvc,pv,pods,events", "-A")
			kubectl.Env = []string{"KUBECONFIG=" + filepath.Join(stateDir, "admin.conf"), "KUBECACHEDIR=" + filepath.Join(stateDir, "cache")}
			turn("kubectl", kubectl, 0)
			turn("doctor", command("doctor", "-A"), 1)
		}
	}
	b.Logf("doctor -A: %s; kubectl get pvc,pv,pods,events -A: %s", times.describe("doctor"), times.describe("kubectl"))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times.median("doctor")/times.median("kubectl"), "doctor/kubectl")
}
