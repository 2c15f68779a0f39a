//go:build linux

package trash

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

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// revision returns etcd's current revision.
func revision(f *Fixture) int {
	f.Helper()
	namespaces, err := Admin.CoreV1().Namespaces().List(Ctx, metav1.ListOptions{Limit: 1})
	f.Must(err)
	revision, err := strconv.Atoi(namespaces.ResourceVersion)
	f.Must(err)
	return revision
}

// advanceTo writes until etcd has reached a revision.
func advanceTo(f *Fixture, target int) {
	f.Helper()
	for now := revision(f); now < target; now++ {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"revision":"%d"}}}`, now)
		f.Do(Admin.CoreV1().Namespaces().Patch(Ctx, f.NS, types.MergePatchType, patch, metav1.PatchOptions{}))
	}
}

// The agent has seen a revision that the restored etcd does not reach during the test.
func TestEtcdRestoreUnderStockRights(t *testing.T) {
	f := NewFixture(t)
	f.Start(Launch{Args: []string{"--listen", "127.0.0.1:0"}})
	before := f.Filled("before")
	f.Do(Cluster("save-etcd"))

	advanceTo(f, revision(f)+1000)
	f.Class("late")
	forgotten := f.Filled("forgotten")
	// This PV is Released and has the policy Delete when the agent last sees it.
	released := f.Filled("released")
	f.HandMadePV("blocker", DirOf(released))
	f.DeleteClaim("released")
	f.AwaitWarning(released, "VolumeFailedDelete")
	f.Do(Cluster("restore-etcd"))

	f.Class("late", WithParameters(map[string]string{"pathPattern": "{namespace}/new-{claim}"}))
	if dir := DirOf(f.Filled("after", InClass("late"))); dir != f.Path("new-after") {
		t.Fatalf("the volume was made at %s, for a class that the restore removed", dir)
	}
	f.Agent.AwaitStatus("/readyz", http.StatusOK)
	f.WantData(DirOf(before), "before")
	for name, volume := range map[string]*PV{"forgotten": forgotten, "released": released} {
		f.AwaitListed(name, "Orphaned")
		f.CLI("restore", volume.Name)
		f.WantData(DirOf(volume), name)
	}
}

// The agents come back only when the restored etcd has passed every revision that they have seen.
// The API server keeps the changes since its start, so it would accept a watch from such a revision.
func TestEtcdRestoreThatOvertakesTheAgents(t *testing.T) {
	c := Installed(t, Node("n1"))
	c.AddNode(Node("n2"))
	c.StartAgent("n2")
	before := c.FilledFor("n2", "before")
	c.LeaderBut("")
	c.Do(Cluster("save-etcd"))

	// The snapshot names the earlier leader, and lacks the home node and the further shards of n2's inventory.
	c.Running["n1"].Stop()
	c.LeaderBut("n1")
	c.StartAgent("n1")
	advanceTo(c.Fixture, revision(c.Fixture)+300)
	forgotten := c.FilledOn("n1", c.Claim("forgotten", InClass("standard")))
	const crowd = 80
	for i := range crowd {
		c.Must(os.MkdirAll(fmt.Sprint(c.Hosts["n2"], AddonRoot, "/", c.NS, "/crowd-", i), 0o755))
	}
	awaitOrphans := func(want int) {
		c.Await(fmt.Sprint(want, " orphans are listed"), func() bool {
			return len(
				slices.DeleteFunc(c.Volumes().Volumes, func(v ListedVolume) bool {
					return v.Status != "Orphaned" || v.UsedBytes == nil
				})) == want
		})
	}
	awaitOrphans(crowd)
	for _, agent := range c.Running {
		agent.Suspend()
	}
	seen := revision(c.Fixture)
	c.Do(Cluster("restore-etcd"))

	c.AddNode(Node("n3", Labelled("disk", "fast")))
	c.Class("new", func(class *storagev1.StorageClass) {
		class.AllowedTopologies = []v1.TopologySelectorTerm{
			{MatchLabelExpressions: []v1.TopologySelectorLabelRequirement{{Key: "disk", Values: []string{"fast"}}}},
		}
	})
	atHome, placed, scheduled := c.Claim("at-home", InClass("standard")), c.Claim("placed", InClass("new")),
		c.Claim("scheduled", InClass("local"))
	c.Pod("scheduled", "scheduled", "n2")
	if now := revision(c.Fixture); now >= seen {
		t.Fatalf("the restored etcd is at revision %d already, and the agents have seen only %d", now, seen)
	}
	advanceTo(c.Fixture, seen+10)
	for _, agent := range c.Running {
		c.Must(syscall.Kill(agent.PID, syscall.SIGCONT))
	}

	c.Bound(atHome)
	c.FilledOn("n2", scheduled)
	c.LeaderBut("")
	c.StartAgent("n3")
	c.FilledOn("n3", placed)
	awaitOrphans(crowd + 1)
	// Each cache is read again in its own time, and until the claims are, the forgotten one counts as Lost.
	c.Await("the forgotten volume can be restored", func() bool {
		return Command("restore", forgotten.Name, "--dry-run").Run() == nil
	})
	c.CLI("restore", forgotten.Name)
	c.WantData(c.Dir(forgotten), "forgotten")
	c.WantData(c.Dir(before), "before")
	for i := range crowd {
		c.Must(os.Remove(fmt.Sprint(c.Hosts["n2"], AddonRoot, "/", c.NS, "/crowd-", i)))
	}
	for _, agent := range c.Agents {
		agent.Denied = true // an API server that is starting forbids calls until it has read its RBAC rules
	}
}
