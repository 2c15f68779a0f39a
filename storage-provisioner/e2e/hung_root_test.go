//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// The race build blocks while one of these files is in a root: see internal/testhook.
const (
	blockWrites = ".block-writes"
	blockAll    = ".block-all"
)

// moreThanWorkers is more volumes than the reconciler or the provisioner library works on at once.
const moreThanWorkers = 40

func (f *fixture) hang(root, marker string) (respond func()) {
	f.Helper()
	f.must(os.WriteFile(filepath.Join(root, marker), nil, 0o600))
	return func() { f.must(os.Remove(filepath.Join(root, marker))) }
}

func inRoot(root string) func(*storagev1.StorageClass) {
	return func(c *storagev1.StorageClass) { c.Parameters = map[string]string{"root": root} }
}

func (f *fixture) awaitNodeWarning(node, root string) {
	f.Helper()
	f.await("node "+node+" is warned", func() bool {
		events, err := admin.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "reason=RootUnresponsive,involvedObject.kind=Node,involvedObject.name=" + node})
		f.must(err)
		return slices.ContainsFunc(events.Items, func(event v1.Event) bool { return strings.Contains(event.Message, root) })
	})
}

func TestARootWhoseWritesHangDoesNotStopAnother(t *testing.T) {
	f := newFixture(t)
	second := filepath.Join(f.scratch, "second")
	f.class("second", inRoot(second))
	agent := f.start(launch{binary: f.raceBinary(), args: []string{"--root", second}})
	kept, deleted := f.filled("kept", inClass("second")), f.filled("deleted", inClass("second"))
	trashed, discarded := f.filled("trashed", inClass("second")), f.filled("discarded", inClass("second"))
	for _, gone := range []*pv{trashed, discarded} {
		f.deleteClaim(gone.Spec.ClaimRef.Name)
		f.awaitReclaimed(gone)
	}
	wantDiscardToFail := func(left *pv) {
		t.Helper()
		if code, _, stderr := f.run("discard", left.Name, "-n", f.ns, "--yes"); code != 1 || !strings.Contains(stderr, "does not respond") {
			t.Fatalf("discard: exit %d: %s", code, stderr)
		}
	}

	respond := f.hang(second, blockWrites)
	f.deleteClaim("deleted")
	var stuck []*pvc
	for i := range moreThanWorkers {
		stuck = append(stuck, f.claim(fmt.Sprint("stuck-", i), inClass("second")))
	}
	f.roundTrip()
	wantDiscardToFail(discarded) // this one hangs, and must not keep the next request from its answer

	f.awaitNodeWarning(home, second)
	f.awaitAnyWarning(f.claimNamed("kept"), "RootUnresponsive", second, "does not respond")
	f.awaitAnyWarning(stuck[0], "RootUnresponsive", second)
	f.findsAmong("root-unresponsive", second, "/kept", deleted.Name)
	if found := f.doctor("stuck-0").Findings; having(found, "refused", []string{second, "does not respond"}) < 0 {
		t.Fatalf("doctor says %v", found)
	}
	f.wantText(f.cli("volumes", "-n", f.ns), "does not respond", "kernel log")
	wantDiscardToFail(trashed)
	f.roundTrip()
	if f.pv(deleted.Name) == nil {
		t.Fatal("a PV was deleted before its data was in the trash")
	}

	respond()
	for _, claim := range stuck {
		f.bound(claim)
	}
	f.awaitReclaimed(deleted)
	f.wantData(dirOf(kept), "kept")
	for _, name := range []string{"deleted", "trashed"} {
		f.wantData(dirOf(f.bound(f.claim(name, inClass("second"), restoring(name)))), name)
	}
	f.findsNothing()
	if strings.Contains(agent.log(), "DATA RACE") {
		t.Fatal("the agent has a data race")
	}
}

// The root that hangs is the first, which also has the agent's lock and its readiness flag.
func TestADeadRootStopsNeitherTheAgentNorItsNextStart(t *testing.T) {
	c := newAddon(t, node("n1"))
	c.install()
	dead, healthy := filepath.Join(c.scratch, "dead"), filepath.Join(c.scratch, "healthy")
	c.class("healthy", inRoot(healthy))
	start := func() *process {
		command := []string{c.raceBinary(), "run", "--node-name", "n1", "--root", dead, "--root", healthy, "--listen", "127.0.0.1:0"}
		return c.spawn(command, []string{"KUBECONFIG=" + c.kubeconfig(c.agentConfig())}, false)
	}
	roundTrip := func(name, class, content string) {
		made := c.bound(c.claim(name, inClass(class)))
		c.write(dirOf(made), content)
		c.deleteClaim(name)
		c.awaitGone(made)
	}
	agent := start()
	roundTrip("db", "healthy", "older")
	roundTrip("db", "standard", "newer")
	kept, deleted := c.filled("kept", inClass("standard")), c.filled("deleted", inClass("standard"))

	respond := c.hang(dead, blockAll)
	c.deleteClaim("deleted")
	roundTrip("before-restart", "healthy", "")
	c.wantText(agent.awaitStatus("/metrics", http.StatusOK), `root_size_bytes{root="`+dead)
	agent.stop()

	start()
	roundTrip("after-restart", "healthy", "")
	c.awaitNodeWarning("n1", dead)
	c.awaitAnyWarning(c.claimNamed("kept"), "RootUnresponsive", dead)
	c.findsAmong("root-unresponsive", dead, "/kept")
	// The newer volume of that name is in the root that has not been opened.
	if code, _, stderr := c.run("restore", "db", "-n", c.ns); code != 1 || !strings.Contains(stderr, "does not respond") {
		t.Fatalf("restore: exit %d: %s", code, stderr)
	}
	restored := c.claim("db", inClass("standard"), restoring("db"))
	c.awaitAnyWarning(restored, "ProvisioningFailed", "incomplete")
	// The agent must wait too, if the leader chose its node before the restart.
	c.kubectl("annotate", "pvc", "db", "-n", c.ns, volume.AnnPlaced+"="+volume.Placement(restored, "n1"))
	c.awaitAnyWarning(restored, "ProvisioningFailed", "does not respond")
	if c.pv(deleted.Name) == nil {
		t.Fatal("a PV was deleted before its data was in the trash")
	}

	respond()
	c.wantData(dirOf(c.bound(restored)), "newer")
	c.awaitGone(deleted)
	c.wantData(dirOf(kept), "kept")
	c.await("the agent is ready", func() bool { return command("--check-ready", "--root", dead).Run() == nil })
}
