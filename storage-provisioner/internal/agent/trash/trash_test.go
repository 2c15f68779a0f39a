//go:build linux

package trash

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/agenttest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

func newCatalog(t *testing.T) (*agenttest.Node, *Catalog) {
	n := agenttest.NewNode(t, false)
	return n, &Catalog{ReadPV: func(_ context.Context, name string) (*volume.PV, error) { return n.View.PV(name), nil }, View: n.View, Roots: n.Roots, Retention: time.Hour}
}

func TestOnlyDataWithNoPVIsALeftover(t *testing.T) {
	n, c := newCatalog(t)
	live, orphan, trashed, lost := n.Bound("live"), n.Orphan(n.Bound("orphan")), n.Trash(n.Bound("trashed")), n.Bound("lost")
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
	for query, want := range map[[2]string]string{{"shop", "db"}: newer.Name, {"shop", older.Name}: older.Name, {"bank", "db"}: "", {"bank", older.Name}: ""} {
		if got := append(c.Matching(query[0], query[1]), Leftover{})[0]; got.Volume != want {
			t.Errorf("%q: got %q, want %q", query, got.Volume, want)
		}
	}
}

func TestDiscardTakesOnlyALeftover(t *testing.T) {
	n, c := newCatalog(t)
	live, trashed := n.Bound("live"), n.Trash(n.Bound("db"))
	n.Must(c.Discard(t.Context(), trashed.Name, nil))
	for _, name := range []string{live.Name, trashed.Name} {
		if err := c.Discard(t.Context(), name, nil); err == nil || volume.AsProblem(err).Code != volume.CodeNothingToDiscard {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if n.Root.IsMissing(live.Dir) || len(n.Store.Trashed()) > 0 {
		t.Error("the wrong volume was discarded")
	}
}

func TestSweepPurgesWhatHasExpiredAndCountsWhatMayGoEarly(t *testing.T) {
	n, c := newCatalog(t)
	s := &Sweeper{Catalog: c, Root: n.Root, Events: n.Events, UsageOf: func(store.Leftover) safefs.Usage { return safefs.Usage{Bytes: 10} }}
	n.Trash(n.Bound("plain"))
	wanted := n.Trash(n.Bound("wanted"))
	orphan := n.Orphan(n.Bound("orphan"))
	n.Claim("again", func(claim *v1.PersistentVolumeClaim) { claim.Annotations[volume.AnnRestoreFrom] = "wanted" })
	short := func(bytes int64) error { return store.NoRoomError{Short: safefs.Usage{Bytes: bytes}} }
	if s.sweep(t.Context()); len(n.Store.Trashed()) != 2 || !n.Root.PurgeWouldHelp(short(10)) || n.Root.PurgeWouldHelp(short(11)) {
		t.Error("want both items kept, and only the one that no claim asks for counted as purgeable")
	}
	c.Retention = 0
	s.sweep(t.Context())
	if left, err := os.ReadDir(n.Root.Path + "/.storage-provisioner/trash"); err != nil || len(left) != 2 || len(c.Named(wanted.Name)) != 1 || n.Root.IsMissing(orphan.Dir) {
		t.Errorf("want only the orphan and the item that a claim asks for kept, got %v, %v", left, err)
	}
}

func TestExpiryWaitsUntilTheAPIServerConfirmsThatThePVIsGone(t *testing.T) {
	n, c := newCatalog(t)
	s := &Sweeper{Catalog: c, Root: n.Root, Events: n.Events, UsageOf: func(store.Leftover) safefs.Usage { return safefs.Usage{} }}
	pv := n.Trash(n.Bound("db"))
	c.Retention = 0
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

func TestEarlyPurgeTakesOnlyWhatFreesRoomThatMatters(t *testing.T) {
	for name, c := range map[string]struct {
		usedBytes, usedInodes int64 // of 1000
		bytes, inodes         []int64
		want                  string
	}{
		"the disk has room":                {800, 0, []int64{300}, []int64{1}, "[]"},
		"other files fill the disk":        {850, 0, []int64{4, 5}, []int64{1, 1}, "[]"},
		"the largest is enough":            {850, 0, []int64{20, 60, 30}, []int64{1, 1, 1}, "[1]"},
		"the small rest stays":             {990, 0, []int64{4, 60, 30}, []int64{1, 1, 1}, "[1 2]"},
		"many small items add up":          {850, 0, []int64{4, 4, 4, 4}, []int64{1, 1, 1, 1}, "[0 1]"},
		"inodes are scarce, bytes are not": {0, 900, []int64{500, 1}, []int64{1, 200}, "[1]"},
	} {
		var items []measured
		for i := range c.bytes {
			items = append(items, measured{store.Leftover{Item: fmt.Sprint(i)}, safefs.Usage{Bytes: c.bytes[i], Inodes: c.inodes[i]}})
		}
		var got []string
		for _, item := range toRelieve(nodeapi.Disk{Used: c.usedBytes, Free: 1000 - c.usedBytes, Inodes: 1000, FreeInodes: 1000 - c.usedInodes}, items) {
			got = append(got, item.Item)
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestTrashIsHeldWhileTheClusterRefersToIt(t *testing.T) {
	lose := func(n *agenttest.Node, pv *volume.PV) {
		n.Claim("db", func(claim *v1.PersistentVolumeClaim) { claim.Spec.VolumeName = pv.Name })
	}
	restoreAndDelete := func(n *agenttest.Node, pv *volume.PV) {
		n.Must(n.Store.Restore("later", store.Claim{Namespace: "shop", Name: "db"}, []string{"shop/db"}, n.Store.Trashed()[0]))
		n.Must(errors.Join(n.Store.Commit("later"), n.Store.Trash("later", n.Root.Relative(pv.Dir))))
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
		"a claim names the PV it was restored from":    {steps{restoreAndDelete, lose}, 1},
	} {
		n, catalog := newCatalog(t)
		pv := n.Trash(n.Bound("db"))
		for _, step := range c.steps {
			step(n, pv)
		}
		catalog.Retention = 0
		s := &Sweeper{Catalog: catalog, Root: n.Root, Events: n.Events}
		if s.sweep(t.Context()); s.sweep(t.Context()) != c.kept {
			t.Errorf("%s: the trash has %v", name, n.Store.Trashed())
		}
	}
}

func TestAHoldEndsAlsoIfItsRecordCannotBeWritten(t *testing.T) {
	n, c := newCatalog(t)
	n.Trash(n.Bound("db"))
	item := n.Store.Trashed()[0]
	n.Must(n.Store.SetHeld(item, true))
	n.Must(os.MkdirAll(n.Root.Path+"/.storage-provisioner/trash/"+item.Item+".json"+safefs.TempSuffix+"/x", 0o700))
	c.Retention = 0
	s := &Sweeper{Catalog: c, Root: n.Root, Events: n.Events}
	for range 2 {
		s.sweep(t.Context())
	}
	if trashed := n.Store.Trashed(); len(trashed) > 0 {
		t.Errorf("the trash has %v", trashed)
	}
}
