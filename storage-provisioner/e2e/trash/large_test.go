//go:build linux

package trash

import (
	"strings"
	"testing"
	"time"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// largeTrash is more than a report or the stock lock can list. `make soak` raises it.
var largeTrash = Setting("TRASHED", 5_000)

// deletionBudget is the most bytes that one deletion may write to the API server.
const deletionBudget = 32_000

// findsEveryTrashedVolume hides its volumes behind newer ones, so that a bounded list leaves them out.
func findsEveryTrashedVolume(f *Fixture, start func()) {
	earlier := time.Now().Add(-5 * time.Minute)
	items := map[string]string{}
	for _, claim := range []string{"db", "discarded", "annotated", "rest"} {
		items[claim] = f.PlantTrash("pvc-"+claim, f.NS, claim, earlier)
	}
	f.Plant(f.Path("db"), "an old orphan of the same name")
	f.Keep(f.Path("db"))
	f.PlantManyTrashed(largeTrash)
	start()

	f.WantText(f.CLI("restore", "db", "-n", f.NS), "pvc-db", "newest of 2", "is Bound")
	f.WantData(DirOf(f.PVOf("db")), "pvc-db")
	f.WantData(DirOf(f.Bound(f.Claim("by-yaml", Restoring("annotated")))), "pvc-annotated")
	f.WantText(f.CLI("discard", "discarded", "-n", f.NS, "--yes"), "Discarded pvc-discarded")
	f.Await("it is purged", func() bool { return !f.Exists(items["discarded"]) })
	f.WantText(f.CLI("restore", "--all", "--include-trash", "-n", f.NS), "pvc-rest", "is Bound")
	f.WantData(DirOf(f.PVOf("rest")), "pvc-rest")
	if got := strings.Count(f.CLI("restore", "--all", "--include-trash", "--dry-run", "-n", "bulk-0"),
		"Would restore"); got != 1000 {
		f.Fatalf("found %d of 1000 volumes", got)
	}
}

func TestLargeTrashIsSearchedByTheAgentUnderStockRights(t *testing.T) {
	f := NewFixture(t)
	findsEveryTrashedVolume(f, func() { f.Start() })
	f.WantText(strings.Join(f.Volumes().Notes, " "), "lacks some trash", "by asking the agent")

	// The lock still lists the orphan, which is not the newest volume of that name.
	f.Deleted(f.PVOf("db"))
	f.Agent.Stop()
	f.Refused([]string{"restore", "db", "-n", f.NS}, "no volume was chosen")
	f.Refused([]string{"restore", "--all", "--include-trash", "-n", f.NS}, "no volume was chosen")
	f.Refused([]string{"discard", "db", "-n", f.NS, "--yes"}, "no volume was chosen")
	f.Start()
}

func TestAddonPublishesALargeTrashInShards(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	c.Hosts["n1"], c.Roots = "", []string{c.Root} // the agent runs with no sandbox
	c.Install()
	through := c.NewProxyFor(c.AgentConfig())
	through.Apply(PassAll)
	findsEveryTrashedVolume(c.Fixture, func() {
		c.LaunchPlain("n1", c.Root, through.Config).AwaitServing()
		c.AwaitAllMeasured(largeTrash)
	})
	if written := c.BytesForADeletion(through); written > deletionBudget {
		t.Errorf("a deletion wrote %d bytes", written)
	}

	// Neither a restart nor the loss of a shard may cost more than the repair.
	shard := strings.Fields(c.Kubectl(
		"get", "configmaps", "-n", "kube-node-lease", "-l", "storage-provisioner/inventory-of", "-o", "name"))[100]
	c.Agent.Stop()
	c.Kubectl("delete", "-n", "kube-node-lease", shard)
	c.Refused([]string{"restore", "data-7", "-n", "bulk-0"}, "no volume was chosen")
	through.Written.Store(0)
	c.LaunchPlain("n1", c.Root, through.Config).AwaitServing()
	c.AwaitAllMeasured(largeTrash)
	if written := through.Written.Load(); written > 4*deletionBudget {
		t.Errorf("a restart wrote %d bytes", written)
	}
}
