//go:build linux

package trash

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/agenttest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func newCatalog(t *testing.T) (*agenttest.Node, *Catalog) {
	n := agenttest.NewNode(t, false)
	return n, &Catalog{ReadPV: func(_ context.Context, name string) (*volume.PV, error) {
		return n.View.PV(name), nil
	}, View: n.View}
}

func TestOnlyDataWithNoPVIsALeftover(t *testing.T) {
	n, c := newCatalog(t)
	live, orphan, trashed, lost := n.Bound("live"), n.Orphan(n.Bound("orphan")), n.Trash(n.Bound("trashed")),
		n.Bound("lost")
	n.Must(n.View.Volumes.GetStore().Delete(lost))
	for pv, want := range map[*volume.PV]string{live: "", orphan: "orphan", trashed: "trash", lost: "blocked"} {
		var got string
		for _, left := range c.Named(pv.Name) {
			if got = "orphan"; left.NotRestorable != "" {
				got = "blocked"
			} else if left.Expires.Sub(left.Deleted) == time.Hour {
				got = "trash"
			}
		}
		if got != want {
			t.Errorf("claim %s: got %q, want %q", pv.Claim.Name, got, want)
		}
	}
}

func TestNewestStaysInItsNamespace(t *testing.T) {
	n, c := newCatalog(t)
	older, newer := n.Trash(n.Bound("db")), n.Trash(n.Bound("db"))
	for query, want := range map[[2]string]string{
		{"shop", "db"}: newer.Name, {"shop", older.Name}: older.Name, {"bank", "db"}: "", {"bank", older.Name}: "",
	} {
		if got := append(c.Matching(query[0], query[1]), Leftover{})[0]; got.Volume != want {
			t.Errorf("%q: got %q, want %q", query, got.Volume, want)
		}
	}
}

func TestDiscardTakesOnlyALeftover(t *testing.T) {
	n, c := newCatalog(t)
	live, trashed := n.Bound("live"), n.Trash(n.Bound("db"))
	n.Must(c.Discard(t.Context(), trashed.Name))
	for _, name := range []string{live.Name, trashed.Name} {
		if err := c.Discard(t.Context(), name); err == nil ||
			volume.AsProblem(err).Code != volume.CodeNothingToDiscard {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if n.Root.IsMissing(live.Dir) || len(n.Store.Trashed()) > 0 {
		t.Error("the wrong volume was discarded")
	}
}

func newSweeper(n *agenttest.Node, c *Catalog) *Sweeper {
	tenBytes := func(store.Leftover) safefs.Usage { return safefs.Usage{Bytes: 10} }
	return &Sweeper{Catalog: c, Root: n.Root, UsageOf: tenBytes}
}

func TestSweepPurgesWhatHasExpiredAndCountsTheRest(t *testing.T) {
	n, c := newCatalog(t)
	kept := n.Trash(n.Bound("kept"))
	n.Store.Retention = "0s"
	n.Trash(n.Bound("expired"))
	wanted := n.Trash(n.Bound("wanted"))
	orphan := n.Orphan(n.Bound("orphan"))
	n.Claim("again", func(claim *v1.PersistentVolumeClaim) { claim.Annotations[volume.AnnRestoreFrom] = "wanted" })
	newSweeper(n, c).sweep(t.Context())
	left, err := os.ReadDir(n.Root.Path + "/.storage-provisioner/trash")
	if err != nil || len(left) != 4 || len(c.Named(kept.Name)) != 1 || len(c.Named(wanted.Name)) != 1 ||
		n.Root.IsMissing(orphan.Dir) {
		t.Errorf("want only the expired item gone, got %v, %v", left, err)
	}
	if cure := n.Root.FreeSpaceCure(); !strings.Contains(cure, "holds 10") || !strings.Contains(cure, "discard") {
		t.Errorf("the cure does not count the one item that can be discarded: %s", cure)
	}
}

// restart opens the node's root again, as an agent with another --trash-retention would.
func restart(n *agenttest.Node, retention string) {
	n.Store.Close()
	n.Root = roots.NewSet(n.Node.Roots, "n1", image.Host{}, retention, nil).All[0]
	n.Roots.All[0] = n.Root
	var err error
	n.Store, err = n.Root.Open()
	n.Must(err)
}

func TestTheExpiryIsFixedWhenAVolumeEntersTheTrash(t *testing.T) {
	n, c := newCatalog(t)
	pv := n.Bound("db")
	restart(n, "168h0m0s")
	n.Trash(pv)
	for _, later := range []string{volume.DefaultRetention, "0s", "720h0m0s"} {
		restart(n, later)
		newSweeper(n, c).sweep(t.Context())
		if left := c.Named(pv.Name); len(left) != 1 || left[0].Expires.Sub(left[0].Deleted) != 168*time.Hour {
			t.Errorf("with the retention %s, the trash has %+v", later, left)
		}
	}
}

func TestTrashWithNoRecordedRetentionCountsFromTheFirstStart(t *testing.T) {
	n, c := newCatalog(t)
	n.Store.Retention = ""
	pv := n.Trash(n.Bound("db"))
	item := n.Root.Path + "/.storage-provisioner/trash/" + n.Store.Trashed()[0].Item
	aged := fmt.Sprint(filepath.Dir(item), "/", time.Now().Add(-72*time.Hour).UnixNano(), "_", pv.Name)
	n.Must(errors.Join(os.Rename(item, aged), os.Rename(item+".json", aged+".json")))
	earliest := time.Now().Add(2 * time.Hour)
	for _, retention := range []string{"2h0m0s", "0s"} {
		restart(n, retention)
		for range 2 {
			if left := c.Named(pv.Name); len(left) != 1 || left[0].Expires.Before(earliest) ||
				left[0].Expires.After(time.Now().Add(2*time.Hour)) {
				t.Fatalf("with the retention %s, the trash has %+v", retention, left)
			}
			newSweeper(n, c).sweep(t.Context())
		}
	}
}

func TestExpiryWaitsUntilTheAPIServerConfirmsThatThePVIsGone(t *testing.T) {
	n, c := newCatalog(t)
	s := newSweeper(n, c)
	n.Store.Retention = "0s"
	pv := n.Trash(n.Bound("db"))
	for _, answer := range []struct {
		pv   *volume.PV
		err  error
		kept int
	}{{nil, errors.New("unreachable"), 1}, {pv, nil, 1}, {nil, nil, 0}} {
		c.ReadPV = func(context.Context, string) (*volume.PV, error) { return answer.pv, answer.err }
		if s.sweep(t.Context()); len(n.Store.Trashed()) != answer.kept {
			t.Errorf("%+v: the trash has %v", answer, n.Store.Trashed())
		}
	}
}

func TestWhatIsPurgedEarly(t *testing.T) {
	now := time.Now()
	old := func(bytes int64) measured {
		left := store.Leftover{Record: store.Record{Retention: volume.DefaultRetention}, Deleted: now.Add(-minimumAge)}
		return measured{left, safefs.Usage{Bytes: bytes, Inodes: 1}}
	}
	young, byFlag, byClass, manyFiles := old(300), old(300), old(300), old(1)
	young.Deleted, byFlag.Retention, byClass.Claim.TrashRetention, manyFiles.Inodes = now, "1h0m0s", "1h0m0s", 200
	type items = []measured
	for name, c := range map[string]struct {
		usedBytes, usedInodes int64 // of 1000
		items                 items
		want                  string
	}{
		"the disk has room":                       {800, 0, items{old(300)}, "[]"},
		"other files keep the disk 85% full":      {850, 0, items{old(20), old(29)}, "[]"},
		"the largest is enough":                   {850, 0, items{old(20), old(60), old(30)}, "[1]"},
		"several add up":                          {850, 0, items{old(20), old(5), old(30)}, "[2 0]"},
		"only new trash would be enough":          {850, 0, items{old(20), young}, "[]"},
		"2% is free":                              {980, 0, items{old(100), young}, "[]"},
		"less than 2% is free":                    {981, 0, items{old(100), young}, "[1]"},
		"old trash goes first if it is enough":    {990, 0, items{old(200), young}, "[0]"},
		"the disk stays nearly full":              {999, 0, items{old(4), old(5)}, "[1 0]"},
		"the trash is tiny beside the free space": {985, 0, items{old(1)}, "[]"},
		"an item has not been measured":           {1000, 0, items{old(0)}, "[]"},
		"the user has set the retention":          {1000, 1000, items{byFlag, byClass}, "[]"},
		"inodes are scarce, bytes are not":        {0, 900, items{old(500), manyFiles}, "[1]"},
	} {
		for i := range c.items {
			c.items[i].Item = fmt.Sprint(i)
		}
		var got []string
		disk := protocol.Disk{
			Used: c.usedBytes, Free: 1000 - c.usedBytes, Inodes: 1000, FreeInodes: 1000 - c.usedInodes,
		}
		for _, item := range toPurgeEarly(disk, c.items, now) {
			got = append(got, item.Item)
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestTrashThatMayShareItsBlocksGoesOnlyFromADiskThatIsAboutToFill(t *testing.T) {
	items := []measured{
		{store.Leftover{Record: store.Record{Retention: volume.DefaultRetention}}, safefs.Usage{Bytes: 300}},
	}
	for used, want := range map[int64]int{850: 0, 990: 1} {
		if got := toPurgeEarly(protocol.Disk{Used: used, Free: 1000 - used, SharesBlocks: true}, items,
			time.Now()); len(got) != want {
			t.Errorf("with %d of 1000 used, %d items go", used, len(got))
		}
	}
}

func TestTrashIsHeldWhileTheClusterRefersToIt(t *testing.T) {
	lose := func(n *agenttest.Node, pv *volume.PV) {
		n.Claim("db", func(claim *v1.PersistentVolumeClaim) { claim.Spec.VolumeName = pv.Name })
	}
	restoreAndDelete := func(n *agenttest.Node, pv *volume.PV) {
		n.Must(n.Store.Restore(
			"later", store.Claim{Namespace: "shop", Name: "db"}, []string{"shop/db"}, n.Store.Trashed()[0]))
		n.Must(errors.Join(n.Store.Commit("later"), n.Store.Trash("later", n.Root.Relative(pv.Dir))))
	}
	andAgain := func(n *agenttest.Node, pv *volume.PV) {
		n.Must(n.Store.Restore(
			"last", store.Claim{Namespace: "shop", Name: "db"}, []string{"shop/db"}, n.Store.Trashed()[0]))
		n.Must(errors.Join(n.Store.Commit("last"), n.Store.Trash("last", n.Root.Relative(pv.Dir))))
	}
	bringBack := func(n *agenttest.Node, pv *volume.PV) { n.Must(n.View.Volumes.GetStore().Add(pv)) }
	release := func(_ *agenttest.Node, pv *volume.PV) { pv.Phase = v1.VolumeReleased }
	type steps = []func(*agenttest.Node, *volume.PV)
	for name, c := range map[string]struct {
		steps steps
		kept  int
	}{
		"the PV is Released":                           {steps{release, bringBack}, 0},
		"the PV is Released, and a new claim names it": {steps{release, bringBack, lose}, 1},
		"the PV is Bound":                              {steps{bringBack}, 1},
		"the data was restored and deleted again":      {steps{restoreAndDelete}, 0},
		"the PV that it was restored from is Bound":    {steps{restoreAndDelete, bringBack}, 1},
		"its PV of two restores ago is Bound":          {steps{restoreAndDelete, andAgain, bringBack}, 1},
		"a claim names the PV it was restored from":    {steps{restoreAndDelete, lose}, 1},
	} {
		n, catalog := newCatalog(t)
		n.Store.Retention = "0s"
		pv := n.Trash(n.Bound("db"))
		for _, step := range c.steps {
			step(n, pv)
		}
		s := &Sweeper{Catalog: catalog, Root: n.Root}
		if s.sweep(t.Context()); s.sweep(t.Context()) != c.kept {
			t.Errorf("%s: the trash has %v", name, n.Store.Trashed())
		}
	}
}

func TestAHoldEndsAlsoIfItsRecordCannotBeWritten(t *testing.T) {
	n, c := newCatalog(t)
	n.Store.Retention = "0s"
	n.Trash(n.Bound("db"))
	item := n.Store.Trashed()[0]
	n.Must(n.Store.SetReferenced(item, true))
	n.Must(os.MkdirAll(n.Root.Path+"/.storage-provisioner/trash/"+item.Item+".json"+safefs.TempSuffix+"/x", 0o700))
	s := &Sweeper{Catalog: c, Root: n.Root}
	for range 2 {
		s.sweep(t.Context())
	}
	if trashed := n.Store.Trashed(); len(trashed) > 0 {
		t.Errorf("the trash has %v", trashed)
	}
}
