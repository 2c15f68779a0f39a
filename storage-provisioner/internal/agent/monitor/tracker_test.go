//go:build linux

package monitor

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/agenttest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func newTracker(t *testing.T) (*agenttest.Node, *Tracker) {
	n, changes := agenttest.NewNode(t, false), workqueue.NewTypedDelayingQueue[string]()
	t.Cleanup(changes.ShutDown)
	return n, &Tracker{
		Common: Common{View: n.View, Leftovers: &trash.Catalog{View: n.View}, Inventory: NewInventory("n1")},
		Meter:  &Meter{Changed: changes.Add}, Changes: changes,
	}
}

func (t *Tracker) measure(name string) {
	t.update(name)
	t.Meter.update(name, &pacer{ctx: context.Background(), began: time.Now()})
	t.update(name)
}

func (t *Tracker) changedShards() (count int) {
	for _, _, found := t.Inventory.TakeChangedShard(); found; _, _, found = t.Inventory.TakeChangedShard() {
		count++
	}
	return count
}

func TestADeletionChangesOneShardOnce(t *testing.T) {
	n, tracker := newTracker(t)
	var last *volume.PV
	for i := range 70 {
		last = n.Bound(fmt.Sprint("db-", i))
		tracker.measure(last.Name)
	}
	if all := tracker.Inventory.All(); len(all.Volumes) != 70 || all.Volumes[last.Name].Inodes != 2 ||
		tracker.changedShards() != 2 {
		t.Fatalf("got %+v", all)
	}
	tracker.update(n.Trash(last).Name)
	if all := tracker.Inventory.All(); len(all.Volumes) != 69 || len(all.Leftovers) != 1 ||
		all.Leftovers[0].Usage == nil || tracker.changedShards() != 1 {
		t.Fatalf("got %+v", all)
	}
	item := n.Store.Trashed()[0]
	before := tracker.Meter.TrashUsage(item)
	tracker.measure(last.Name)
	if after := tracker.Meter.TrashUsage(item); before.Inodes != 0 || after.Inodes != 2 ||
		tracker.changedShards() != 0 {
		t.Errorf("measuring the trash gave %v and then %v, or changed a shard", before, after)
	}
}

func TestMeasuringTrashAsksForASweep(t *testing.T) {
	n, tracker := newTracker(t)
	pv := n.Bound("db")
	sweepsAfterMeasuring := func() bool {
		for len(n.Root.Sweeps) > 0 {
			<-n.Root.Sweeps
		}
		tracker.measure(pv.Name)
		return len(n.Root.Sweeps) > 0
	}
	if sweepsAfterMeasuring() {
		t.Error("a live volume has caused a sweep")
	}
	if n.Trash(pv); !sweepsAfterMeasuring() {
		t.Error("the size of the trash has to wait for the next check")
	}
}

func TestARestartKeepsTheFiguresAndDropsWhatIsGone(t *testing.T) {
	n, tracker := newTracker(t)
	live := n.Bound("db")
	tracker.Inventory.Load(0, protocol.Inventory{
		Volumes:   map[string]protocol.Usage{live.Name: {Bytes: 7}},
		Leftovers: []protocol.Leftover{{Volume: "purged"}},
	})
	names, unlisted := tracker.rescan(t.Context())
	n.Must(unlisted)
	tracker.updateAll(names)
	if all := tracker.Inventory.All(); all.Volumes[live.Name].Bytes != 7 || len(all.Leftovers) > 0 {
		t.Errorf("got %+v", all)
	}
}

func TestAClaimIsWarnedAgainOnlyAfterItsProblemHasClearlyEnded(t *testing.T) {
	n, tracker := newTracker(t)
	claim := n.View.BoundClaim(n.Bound("db"))
	for i, step := range []struct {
		kibibytes int64
		events    int
	}{{1000, 0}, {1100, 1}, {1200, 0}, {1000, 0}, {1100, 0}, {500, 0}, {1100, 1}} {
		tracker.sendAlerts(claim.VolumeName, claim, n.Root, &protocol.Usage{Bytes: step.kibibytes << 10})
		if got := n.TakeEvents(); len(got) != step.events {
			t.Errorf("step %d, at %d KiB of 1 MiB: got %q", i, step.kibibytes, got)
		}
	}
}

func TestAMissingDirectoryIsNoticedBetweenRounds(t *testing.T) {
	n, tracker := newTracker(t)
	measured, unmeasured := n.Bound("measured"), n.Bound("unmeasured")
	tracker.measure(measured.Name)
	tracker.update(unmeasured.Name)
	for _, pv := range []*volume.PV{measured, unmeasured} {
		for _, step := range []struct{ from, to, want string }{
			{pv.Dir, pv.Dir + ".away", protocol.Missing}, {pv.Dir + ".away", pv.Dir, ""},
		} {
			n.Must(os.Rename(step.from, step.to))
			tracker.Meter.checkDirectories(t.Context(), n.Root)
			tracker.update(pv.Name)
			if got, listed := tracker.Inventory.All().Volumes[pv.Name]; !listed || got.Problem != step.want {
				t.Errorf("with the directory at %s, got %+v", step.to, got)
			}
		}
	}
}

func TestTrashAndOrphansAreAddedUpApartFromLiveVolumes(t *testing.T) {
	n, tracker := newTracker(t)
	live, deleted, retained := n.Bound("live"), n.Bound("deleted"), n.Bound("retained")
	n.Must(os.WriteFile(retained.Dir+"/large", make([]byte, 1<<20), 0o644))
	for _, pv := range []*volume.PV{live, deleted, retained} {
		tracker.measure(pv.Name)
	}
	totals := func() [4]int64 {
		used := tracker.Meter.RootUsage(n.Root)
		return [4]int64{used.TrashItems, used.Trash, used.OrphanItems, used.Orphans}
	}
	if got := totals(); got != [4]int64{} {
		t.Fatalf("with only live volumes, got %v", got)
	}
	small, large := tracker.Meter.get(deleted.Name).usage.Bytes, tracker.Meter.get(retained.Name).usage.Bytes
	tracker.measure(n.Trash(deleted).Name)
	tracker.measure(n.Orphan(retained).Name)
	tracker.update(n.Orphan(n.Bound("unmeasured")).Name)
	if got, want := totals(), [4]int64{1, small, 2, large}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAnIdleVolumeIsMeasuredAgainOnlyWhenItsDirectoryChangesOrAPodComes(t *testing.T) {
	n, tracker := newTracker(t)
	tracker.Pods = n.View.API.PodsWithClaims("")
	pv := n.Bound("db")
	n.Must(os.Mkdir(pv.Dir+"/deep", 0o700))
	inodesAfterRound := func(file string) int64 {
		time.Sleep(20 * time.Millisecond) // a step of the clock that gives files their times
		n.Must(os.WriteFile(pv.Dir+"/"+file, nil, 0o600))
		tracker.update(pv.Name)
		tracker.Meter.checkDirectories(t.Context(), n.Root)
		if tracker.Meter.get(pv.Name).isDue(true) {
			tracker.measure(pv.Name)
		}
		return tracker.Meter.get(pv.Name).usage.Inodes
	}
	got := []int64{inodesAfterRound("deep/a"), inodesAfterRound("deep/b"), inodesAfterRound("c")}

	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db"}}
	pod.Spec.Volumes = []v1.Volume{{VolumeSource: v1.VolumeSource{
		PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "db"},
	}}}
	n.Must(tracker.Pods.GetStore().Add(pod))
	got = append(got, inodesAfterRound("deep/d"), inodesAfterRound("deep/e"))
	if want := []int64{4, 4, 6, 7, 8}; !slices.Equal(got, want) {
		t.Errorf("got %v inodes, want %v", got, want)
	}
}
