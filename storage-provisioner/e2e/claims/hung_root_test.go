//go:build linux

package claims

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// A test build blocks while one of these files is in a root: see internal/disk/safefs.
const (
	blockWrites = ".block-writes"
	blockAll    = ".block-all"
)

// moreThanWorkers is more volumes than the reconciler or the provisioner library works on at once.
const moreThanWorkers = 40

func hang(f *Fixture, root, marker string) (respond func()) {
	f.Helper()
	f.Must(os.WriteFile(filepath.Join(root, marker), nil, 0o600))
	return func() { f.Must(os.Remove(filepath.Join(root, marker))) }
}

func TestARootWhoseWritesHangDoesNotStopAnother(t *testing.T) {
	f := NewFixture(t)
	second := filepath.Join(f.Scratch, "second")
	f.Class("second", InRoot(second))
	agent := f.Start(Launch{Binary: RaceBuild, Args: []string{"--root", second}})
	kept, deleted := f.Filled("kept", InClass("second")), f.Filled("deleted", InClass("second"))
	trashed, discarded := f.Filled("trashed", InClass("second")), f.Filled("discarded", InClass("second"))
	for _, gone := range []*PV{trashed, discarded} {
		f.DeleteClaim(gone.Spec.ClaimRef.Name)
		f.AwaitReclaimed(gone)
	}
	wantDiscardToFail := func(left *PV) {
		t.Helper()
		if code, _, stderr := f.Run("discard", left.Name, "-n", f.NS, "--yes"); code != 1 ||
			!strings.Contains(stderr, "does not respond") {
			t.Fatalf("discard: exit %d: %s", code, stderr)
		}
	}

	respond := hang(f, second, blockWrites)
	f.DeleteClaim("deleted")
	var stuck []*PVC
	for i := range moreThanWorkers {
		stuck = append(stuck, f.Claim(fmt.Sprint("stuck-", i), InClass("second"), Asking("1Mi")))
	}
	f.RoundTrip()
	wantDiscardToFail(discarded) // this one hangs, and must not keep the next request from its answer

	f.AwaitNodeWarning(Home, second)
	f.AwaitAnyWarning(f.ClaimNamed("kept"), "RootUnresponsive", second, "does not respond")
	f.WantDoctorToReport("RootUnresponsive", f.ClaimNamed("kept"))
	f.AwaitAnyWarning(stuck[0], "RootUnresponsive", second)
	f.FindsAmong("root-unresponsive", second, "/kept", deleted.Name)
	if found := f.Doctor("stuck-0").Findings; Having(found, "refused", []string{second, "does not respond"}) < 0 {
		t.Fatalf("doctor says %v", found)
	}
	f.WantText(f.CLI("volumes", "-n", f.NS), "does not respond", "kernel log")
	wantDiscardToFail(trashed)
	f.RoundTrip()
	if f.PV(deleted.Name) == nil {
		t.Fatal("a PV was deleted before its data was in the trash")
	}

	respond()
	for _, claim := range stuck {
		f.Bound(claim)
	}
	f.AwaitReclaimed(deleted)
	f.WantData(DirOf(kept), "kept")
	for _, name := range []string{"deleted", "trashed"} {
		f.WantData(DirOf(f.Bound(f.Claim(name, InClass("second"), Restoring(name)))), name)
	}
	f.FindsNothing()
	agent.WantNoRace()
}

// The root that hangs is the first, which also has the agent's lock and its readiness flag.
func TestADeadRootStopsNeitherTheAgentNorItsNextStart(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	c.Install()
	dead, healthy := filepath.Join(c.Scratch, "dead"), filepath.Join(c.Scratch, "healthy")
	c.Class("healthy", InRoot(healthy))
	start := func() *Process {
		command := []string{
			RaceBuild, "run", "--node-name", "n1", "--root", dead, "--root", healthy, "--listen", "127.0.0.1:0",
		}
		return c.Spawn(command, []string{"KUBECONFIG=" + c.Kubeconfig(c.AgentConfig())}, false)
	}
	roundTrip := func(name, class, content string) {
		made := c.Bound(c.Claim(name, InClass(class)))
		c.Write(DirOf(made), content)
		c.DeleteClaim(name)
		c.AwaitGone(made)
	}
	c.ServePlainExec("n1")
	agent := start()
	roundTrip("db", "healthy", "older")
	roundTrip("db", "standard", "newer")
	kept, deleted := c.Filled("kept", InClass("standard")), c.Filled("deleted", InClass("standard"))

	respond := hang(c.Fixture, dead, blockAll)
	c.DeleteClaim("deleted")
	roundTrip("before-restart", "healthy", "")
	c.WantText(agent.AwaitStatus("/metrics", http.StatusOK), `root_size_bytes{root="`+dead)
	agent.Stop()

	start()
	roundTrip("after-restart", "healthy", "")
	c.AwaitNodeWarning("n1", dead)
	c.AwaitAnyWarning(c.ClaimNamed("kept"), "RootUnresponsive", dead)
	c.FindsAmong("root-unresponsive", dead, "/kept")
	// The newer volume of that name is in the root that has not been opened.
	if code, _, stderr := c.Run("restore", "db", "-n", c.NS); code != 1 ||
		!strings.Contains(stderr, "does not respond") {
		t.Fatalf("restore: exit %d: %s", code, stderr)
	}
	restored := c.Claim("db", InClass("standard"), Restoring("db"))
	c.AwaitAnyWarning(restored, "ProvisioningFailed", "incomplete")
	// The agent must wait too, if the leader chose its node before the restart.
	c.Kubectl("annotate", "pvc", "db", "-n", c.NS, volume.AnnPlaced+"="+volume.Placement(restored, "n1"))
	c.AwaitAnyWarning(restored, "ProvisioningFailed", "does not respond")
	if c.PV(deleted.Name) == nil {
		t.Fatal("a PV was deleted before its data was in the trash")
	}

	respond()
	c.WantData(DirOf(c.Bound(restored)), "newer")
	c.AwaitGone(deleted)
	c.WantData(DirOf(kept), "kept")
	c.Await("the agent is ready", func() bool { return Command("--check-ready", "--root", dead).Run() == nil })
}
