//go:build linux

package lifecycle

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/agenttest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

type fixture struct {
	*agenttest.Node
	*Reconciler
}

// newFixture has no API client, so its node has minikube's stock rights, under which a restore reads no namespace.
func newFixture(t *testing.T) fixture {
	n := agenttest.NewNode(t, true)
	return fixture{n, newReconciler(n)}
}

// populate returns the file "data" of the volume, or a word for a volume that has none or is not done.
func (f fixture) populate(claim *volume.Claim) string {
	// The tests look at the events, which say more than the error does.
	if _ = f.Reconciler.populate(f.Context(),
		f.observe(&pass{name: claim.PVName()})); f.populatedClaim(claim.PVName()) == nil {
		return "not done"
	}
	data, err := os.ReadFile(f.Root.Path + "/" + f.Store.PathOf(claim.PVName()) + "/data")
	if errors.Is(err, fs.ErrNotExist) {
		return "empty"
	}
	return string(data)
}

func (f fixture) want(claim *volume.Claim, want string) {
	f.Helper()
	if got := f.populate(claim); got != want {
		f.Fatalf("claim %s: got %q, want %q; events: %q", claim.Name, got, want, f.TakeEvents())
	}
}

func restoring(name string) func(*v1.PersistentVolumeClaim) {
	return func(claim *v1.PersistentVolumeClaim) { claim.Annotations[volume.AnnRestoreFrom] = name }
}

func TestANewClaimStartsEmptyBesideAnOrphan(t *testing.T) {
	f := newFixture(t)
	f.Orphan(f.Bound("db"))
	f.want(f.Claim("db"), "empty")
}

func TestARestoreWaitsForTheControllerManager(t *testing.T) {
	f := newFixture(t)
	trashed := f.Trash(f.Bound("db"))
	// The fixture has no API client, so any write to this claim would panic.
	f.want(f.Claim("early", restoring("db"), func(claim *v1.PersistentVolumeClaim) {
		claim.Annotations[volume.AnnSelectedNode], claim.Annotations[volume.AnnProvisioner] = "n2", ""
	}), "not done")
	f.want(f.Claim("db", restoring("db")), trashed.Name)
}

func TestAMissingSourceIsReportedOnlyAfterAGracePeriod(t *testing.T) {
	f := newFixture(t)
	claim := f.Claim("db", restoring("db"))
	claim.Created = time.Now()
	if f.want(claim, "not done"); len(f.TakeEvents()) > 0 {
		t.Error("the claim was warned at once")
	}
	claim.Created = claim.Created.Add(-sourceGrace)
	f.want(claim, "not done")
	f.want(claim, "not done")
	if events := f.TakeEvents(); len(events) != 1 ||
		!strings.Contains(events[0], "code:"+string(volume.CodeNothingToRestore)) {
		t.Errorf("got %q", events)
	}
}

func cloneOfDB(claim *v1.PersistentVolumeClaim) {
	claim.Spec.DataSource = &v1.TypedLocalObjectReference{Kind: volume.ClaimKind, Name: "db"}
	claim.Annotations[volume.AnnSnapshotMode] = volume.SnapshotUnused // TMPDIR may be on any filesystem
}

func TestASnapshotCannotBeginAfterItsDeadline(t *testing.T) {
	f := newFixture(t)
	source := f.Bound("db")
	claim := f.Claim("late", cloneOfDB, func(claim *v1.PersistentVolumeClaim) {
		claim.Annotations[volume.AnnSnapshotOf], claim.CreationTimestamp.Time = "db", time.Now().Add(-snapshotDeadline)
	})
	f.want(claim, "not done")
	if events := f.TakeEvents(); len(events) != 1 || !strings.Contains(events[0], "failed for good") ||
		f.Roots.IsCloneSource(source.Name) {
		t.Errorf("got %q", events)
	}
}

func TestARestoreByNameDoesNotGuess(t *testing.T) {
	emptied := func(f fixture, pv *volume.PV) *volume.PV {
		f.Must(errors.Join(os.Remove(pv.Dir+"/data"), os.MkdirAll(pv.Dir+"/pgdata/base", 0o700)))
		return pv
	}
	for name, c := range map[string]struct {
		leave func(fixture, *volume.PV)
		want  string
	}{
		"newer trash is empty": {func(f fixture, pv *volume.PV) { f.Trash(emptied(f, pv)) },
			"is empty, and the older volume"},
		"a newer orphan is empty": {func(f fixture, pv *volume.PV) { f.Orphan(emptied(f, pv)) },
			"is empty, and the older volume"},
		"a newer PV is retained": {func(_ fixture, pv *volume.PV) {
			pv.Created, pv.DeletePolicy, pv.Phase = time.Now(), false, v1.VolumeReleased
		}, "Newer data of claim db still belongs to PV"},
	} {
		f := newFixture(t)
		older := f.Trash(f.Bound("db"))
		c.leave(f, f.Bound("db"))
		f.want(f.Claim("db", restoring("db")), "not done")
		if events := f.TakeEvents(); len(events) != 1 || !strings.Contains(events[0], c.want) {
			t.Errorf("%s: got %q", name, events)
		}
		f.want(f.Claim("db", restoring(older.Name)), older.Name)
	}
}

func TestACloneIsDoneOnlyAfterItsCopy(t *testing.T) {
	f := newFixture(t)
	source := f.Bound("db")
	claim := f.Claim("copy", cloneOfDB)
	f.want(claim, "not done")
	first, _ := f.queue.Get()
	if second, _ := f.queue.Get(); first != claim.PVName() || second != source.Name || f.copies.isRunning(first) {
		t.Errorf("the copy requeued %s and %s", first, second)
	}
	f.want(claim, source.Name)
}

func TestReuseTakesADirectoryOnlyIfNoPVHasIt(t *testing.T) {
	f := newFixture(t)
	f.Node.View.OurClass("ours").Parameters = map[string]string{"reuse": "true"}
	f.Bound("used")
	f.want(f.Claim("used"), "not done")
	f.want(f.Claim("new"), "empty")
	f.Must(
		errors.Join(os.Mkdir(f.Root.Path+"/shop/old", 0o700),
			os.WriteFile(f.Root.Path+"/shop/old/data", []byte("by hand"), 0o600)))
	f.want(f.Claim("old"), "by hand")
}
