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
)

// largeTrash is more than a report or the stock lock can list. `make soak` raises it.
var largeTrash = setting("TRASHED", 5_000)

// deletionBudget is the most bytes that one deletion may write to the API server.
const deletionBudget = 32_000

// plantRecord writes a record in format version 1, as an agent would have.
func (f *fixture) plantRecord(file, pv, namespace, claim string, created time.Time) {
	// The claim is older than the cluster, and so than any namespace that the cluster has deleted.
	record, err := json.Marshal(map[string]any{
		"version": 1, "kind": "directory", "volume": pv, "path": namespace + "/" + claim, "created": created,
		"claim": map[string]any{"created": "2020-01-01T00:00:00Z", "namespace": namespace, "name": claim, "uid": pv, "class": "standard", "size": "1Gi", "accessModes": []string{"ReadWriteOnce"}},
	})
	f.must(err)
	f.must(os.MkdirAll(filepath.Dir(file), 0o700))
	f.must(os.WriteFile(file, record, 0o600))
}

func plantedName(prefix string, i int) string {
	return fmt.Sprintf("pvc-%s-%0*d", prefix, len("01234567-89ab-cdef-0123-456789abcde")-len(prefix), i)
}

// plantTrash puts a volume in the trash, with its PV's name as its data, and returns its directory.
func (f *fixture) plantTrash(pv, namespace, claim string, deleted time.Time) string {
	item := filepath.Join(f.root, meta, "trash", fmt.Sprint(deleted.UnixNano(), "_", pv))
	f.plantRecord(item+".json", pv, namespace, claim, deleted.Add(-time.Minute))
	f.plant(item, pv)
	return item
}

// plantManyTrashed spreads the volumes over namespaces of 1,000 each, which need not exist.
func (f *fixture) plantManyTrashed(count int) {
	for i := range count {
		f.plantTrash(plantedName("bulk", i), fmt.Sprint("bulk-", i/1000), fmt.Sprint("data-", i), time.Now())
	}
}

// findsEveryTrashedVolume hides its volumes behind newer ones, so that a bounded list leaves them out.
func (f *fixture) findsEveryTrashedVolume(start func()) {
	earlier := time.Now().Add(-5 * time.Minute)
	items := map[string]string{}
	for _, claim := range []string{"db", "discarded", "annotated", "rest"} {
		items[claim] = f.plantTrash("pvc-"+claim, f.ns, claim, earlier)
	}
	f.plant(f.path("db"), "an old orphan of the same name")
	f.keep(f.path("db"))
	f.plantManyTrashed(largeTrash)
	start()

	f.wantText(f.cli("restore", "db", "-n", f.ns), "pvc-db", "newest of 2", "is Bound")
	f.wantData(dirOf(f.pvOf("db")), "pvc-db")
	f.wantData(dirOf(f.bound(f.claim("by-yaml", restoring("annotated")))), "pvc-annotated")
	f.wantText(f.cli("discard", "discarded", "-n", f.ns, "--yes"), "Discarded pvc-discarded")
	f.await("it is purged", func() bool { return !f.exists(items["discarded"]) })
	f.wantText(f.cli("restore", "--all", "--include-trash", "-n", f.ns), "pvc-rest", "is Bound")
	f.wantData(dirOf(f.pvOf("rest")), "pvc-rest")
	if got := strings.Count(f.cli("restore", "--all", "--include-trash", "--dry-run", "-n", "bulk-0"), "Would restore"); got != 1000 {
		f.Fatalf("found %d of 1000 volumes", got)
	}
}

func TestLargeTrashIsSearchedByTheAgentUnderStockRights(t *testing.T) {
	f := newFixture(t)
	f.findsEveryTrashedVolume(func() { f.start() })
	f.wantText(strings.Join(f.volumes().Notes, " "), "leaves out the oldest", "by asking the agent")

	// The lock still lists the orphan, which is not the newest volume of that name.
	f.deleted(f.pvOf("db"))
	f.agent.stop()
	f.refused([]string{"restore", "db", "-n", f.ns}, "no volume was chosen")
	f.refused([]string{"restore", "--all", "--include-trash", "-n", f.ns}, "no volume was chosen")
	f.refused([]string{"discard", "db", "-n", f.ns, "--yes"}, "no volume was chosen")
	f.start()
}

func TestAddonPublishesALargeTrashInShards(t *testing.T) {
	c := newAddon(t, node("n1"))
	c.hosts["n1"], c.roots = "", []string{c.root} // the agent runs with no sandbox
	c.install()
	through := c.newProxyFor(c.agentConfig())
	through.apply(passAll)
	c.findsEveryTrashedVolume(func() {
		c.launchPlain("n1", c.root, through.config).awaitServing()
		c.awaitAllMeasured(largeTrash)
	})
	if written := c.bytesForADeletion(through); written > deletionBudget {
		t.Errorf("a deletion wrote %d bytes", written)
	}

	// Neither a restart nor the loss of a shard may cost more than the repair.
	shard := strings.Fields(c.kubectl("get", "configmaps", "-n", "kube-node-lease", "-l", "storage-provisioner/inventory-of", "-o", "name"))[100]
	c.agent.stop()
	c.kubectl("delete", "-n", "kube-node-lease", shard)
	c.refused([]string{"restore", "data-7", "-n", "bulk-0"}, "no volume was chosen")
	through.written.Store(0)
	c.launchPlain("n1", c.root, through.config).awaitServing()
	c.awaitAllMeasured(largeTrash)
	if written := through.written.Load(); written > 4*deletionBudget {
		t.Errorf("a restart wrote %d bytes", written)
	}
}

// awaitAllMeasured waits until the published inventories have the sizes of that many planted volumes.
func (f *fixture) awaitAllMeasured(count int) {
	f.await("all of the trash is listed with its size", func() bool {
		pause()
		var all listing
		f.must(json.Unmarshal([]byte(f.cli("volumes", "-A", "-o", "json")), &all))
		measured := 0
		for _, v := range all.Volumes {
			if strings.HasPrefix(v.Volume, "pvc-bulk") && v.UsedBytes != nil {
				measured++
			}
		}
		return measured == count
	})
}

// bytesForADeletion counts what an agent writes from the deletion of a claim until its trash has been measured.
func (f *fixture) bytesForADeletion(through *proxy) int64 {
	volume := f.bound(f.claim("counted", inClass("standard")))
	f.awaitListed("counted", "Bound")
	through.written.Store(0)
	f.deleted(volume)
	f.awaitListed("counted", "Trashed")
	time.Sleep(betweenPhases)
	written := through.written.Load()
	f.cli("discard", volume.Name, "--yes")
	return written
}
