//go:build linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// revision returns etcd's current revision.
func (f *fixture) revision() int {
	f.Helper()
	namespaces, err := admin.CoreV1().Namespaces().List(ctx, metav1.ListOptions{Limit: 1})
	f.must(err)
	revision, err := strconv.Atoi(namespaces.ResourceVersion)
	f.must(err)
	return revision
}

// advanceTo writes until etcd has reached a revision.
func (f *fixture) advanceTo(revision int) {
	f.Helper()
	for now := f.revision(); now < revision; now++ {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"revision":"%d"}}}`, now)
		f.do(admin.CoreV1().Namespaces().Patch(ctx, f.ns, types.MergePatchType, patch, metav1.PatchOptions{}))
	}
}

// The agent has seen a revision that the restored etcd does not reach during the test.
func TestEtcdRestoreUnderStockRights(t *testing.T) {
	f := newFixture(t)
	f.start(launch{args: []string{"--listen", "127.0.0.1:0"}})
	before := f.filled("before")
	f.do(cluster("save-etcd"))

	f.advanceTo(f.revision() + 1000)
	f.class("late")
	forgotten := f.filled("forgotten")
	// This PV is Released and has the policy Delete when the agent last sees it.
	released := f.filled("released")
	f.handMadePV("blocker", dirOf(released))
	f.deleteClaim("released")
	f.awaitWarning(released, "VolumeFailedDelete")
	f.do(cluster("restore-etcd"))

	f.class("late", withParameters(map[string]string{"pathPattern": "{namespace}/new-{claim}"}))
	if dir := dirOf(f.filled("after", inClass("late"))); dir != f.path("new-after") {
		t.Fatalf("the volume was made at %s, for a class that the restore removed", dir)
	}
	f.agent.awaitStatus("/readyz", http.StatusOK)
	f.wantData(dirOf(before), "before")
	for name, volume := range map[string]*pv{"forgotten": forgotten, "released": released} {
		f.awaitListed(name, "Orphaned")
		f.cli("restore", volume.Name)
		f.wantData(dirOf(volume), name)
	}
}

// The agents come back only when the restored etcd has passed every revision that they have seen.
// The API server keeps the changes since its start, so it would accept a watch from such a revision.
func TestEtcdRestoreThatOvertakesTheAgents(t *testing.T) {
	c := installed(t, node("n1"))
	c.addNode(node("n2"))
	c.startAgent("n2")
	before := c.filledFor("n2", "before")
	c.leaderBut("")
	c.do(cluster("save-etcd"))

	// The snapshot names the earlier leader, and lacks the home node and the further shards of n2's inventory.
	c.running["n1"].stop()
	c.leaderBut("n1")
	c.startAgent("n1")
	c.advanceTo(c.revision() + 300)
	forgotten := c.filledOn("n1", c.claim("forgotten", inClass("standard")))
	const crowd = 80
	for i := range crowd {
		c.must(os.MkdirAll(fmt.Sprint(c.hosts["n2"], addonRoot, "/", c.ns, "/crowd-", i), 0o755))
	}
	awaitOrphans := func(want int) {
		c.await(fmt.Sprint(want, " orphans are listed"), func() bool {
			return len(slices.DeleteFunc(c.volumes().Volumes, func(v listedVolume) bool { return v.Status != "Orphaned" || v.UsedBytes == nil })) == want
		})
	}
	awaitOrphans(crowd)
	signalAgents := func(signal syscall.Signal) {
		for _, agent := range c.running {
			c.must(syscall.Kill(agent.pid, signal))
		}
	}
	signalAgents(syscall.SIGSTOP)
	seen := c.revision()
	c.do(cluster("restore-etcd"))

	c.addNode(node("n3", labelled("disk", "fast")))
	c.class("new", func(class *storagev1.StorageClass) {
		class.AllowedTopologies = []v1.TopologySelectorTerm{{MatchLabelExpressions: []v1.TopologySelectorLabelRequirement{{Key: "disk", Values: []string{"fast"}}}}}
	})
	atHome, placed, scheduled := c.claim("at-home", inClass("standard")), c.claim("placed", inClass("new")), c.claim("scheduled", inClass("local"))
	c.pod("scheduled", "scheduled", "n2")
	if now := c.revision(); now >= seen {
		t.Fatalf("the restored etcd is at revision %d already, and the agents have seen only %d", now, seen)
	}
	c.advanceTo(seen + 10)
	signalAgents(syscall.SIGCONT)

	c.bound(atHome)
	c.filledOn("n2", scheduled)
	c.leaderBut("")
	c.startAgent("n3")
	c.filledOn("n3", placed)
	awaitOrphans(crowd + 1)
	// Each cache is read again in its own time, and until the claims are, the forgotten one counts as Lost.
	c.await("the forgotten volume can be restored", func() bool { return command("restore", forgotten.Name, "--dry-run").Run() == nil })
	c.cli("restore", forgotten.Name)
	c.wantData(c.dir(forgotten), "forgotten")
	c.wantData(c.dir(before), "before")
	for i := range crowd {
		c.must(os.Remove(fmt.Sprint(c.hosts["n2"], addonRoot, "/", c.ns, "/crowd-", i)))
	}
	for _, agent := range c.agents {
		agent.denied = true // an API server that is starting forbids calls until it has read its RBAC rules
	}
}
