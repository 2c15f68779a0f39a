//go:build linux

package claims

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// stalled makes a claim and waits until its directory exists; the proxy keeps its PV from being made.
func stalled(f *Fixture, name string, changes ...func(*PVC)) *PVC {
	f.Helper()
	claim := f.Claim(name, changes...)
	f.AwaitWarning(claim, "ProvisioningFailed", "rejected the PV")
	if !f.Exists(f.Record("pending", NameFor(claim))) || !f.Exists(f.PathOf(claim)) {
		f.Fatal("the PV was offered before its record and directory existed")
	}
	return claim
}

func TestRejectedPVIsOfferedUntilAccepted(t *testing.T) {
	f := NewFixture(t)
	f.Class("mended")
	p := f.StartBehindProxy(FailPVs(http.MethodPost))
	claim := stalled(f, "data", InClass("mended"))
	f.Await("the library's usual five attempts are used up", func() bool { return p.Refused.Load() > 5 })
	impatient := stalled(f, "impatient")
	f.DeleteClaim("impatient")
	f.Await("the deleted claim's volume is undone", func() bool { return !f.Exists(f.PathOf(impatient)) })
	f.Must(Admin.StorageV1().StorageClasses().Delete(Ctx, "mended", AtOnce))
	f.Class("mended", func(c *storagev1.StorageClass) { c.MountOptions = []string{"noexec"} })
	refused := p.Refused.Load()
	f.Await("it has tried once more", func() bool { return p.Refused.Load() > refused })
	p.Apply(PassAll)
	if volume := f.Bound(claim); len(volume.Spec.MountOptions) != 1 {
		t.Fatalf("the PV was made for the earlier class: %+v", volume.Spec)
	}
}

func TestKillBetweenDirectoryAndPV(t *testing.T) {
	f := NewFixture(t)
	f.StartBehindProxy(FailPVs(http.MethodPost))
	finished, samePath, otherPath := stalled(f, "finished"), stalled(f, "same-path"), stalled(f, "other-path")
	undone := stalled(f, "undone")
	written, lost := stalled(f, "written"), stalled(f, "lost")
	f.Agent.Kill()
	f.DeleteClaim("undone")
	f.DeleteClaim("written")
	f.Write(f.PathOf(written), "somebody's")
	f.Keep(f.PathOf(written), f.Record("volumes", NameFor(written)))
	// One claim gets its PV and loses it again. A pod may be using the directory.
	forced := f.OldPV(lost, f.PathOf(lost))
	f.Bound(lost)
	f.DeletePV(forced)
	f.PatchPV(forced, `{"metadata":{"finalizers":null}}`)
	f.AwaitGone(forced)
	f.Keep(f.PathOf(lost), f.Record("volumes", forced.Name))
	// Meanwhile a rival serves two of the claims.
	f.OldPV(samePath, f.PathOf(samePath))
	f.OldPV(otherPath, f.Path("rival"))

	f.Start()
	if dir := DirOf(f.Bound(finished)); dir != f.PathOf(finished) {
		t.Fatalf("got %s", dir)
	}
	f.Await("nothing is pending", func() bool {
		pending, err := filepath.Glob(f.Record("pending", "*"))
		return err == nil && len(pending) == 0
	})
	if f.Exists(f.PathOf(undone)) || f.Exists(f.PathOf(otherPath)) || !f.Exists(f.PathOf(samePath)) {
		t.Fatalf("the root holds %q", f.Leftovers())
	}
}

func TestKillsDuringABurst(t *testing.T) {
	f := NewFixture(t)
	var claims []*PVC
	for round := range 5 {
		f.Start()
		for i := range 8 {
			claims = append(claims, f.Claim(fmt.Sprint("data-", round, "-", i)))
		}
		f.Agent.Kill()
	}
	f.Start()
	for _, claim := range claims {
		if dir := DirOf(f.Bound(claim)); dir != f.PathOf(claim) {
			t.Fatalf("%s is at %s", claim.Name, dir)
		}
		f.Write(f.PathOf(claim), claim.Name)
	}
	f.DeleteWorkloads()
	for range 3 {
		f.Agent.Kill()
		f.Start()
	}
}

func TestKillBetweenTrashAndPVDeletion(t *testing.T) {
	f := NewFixture(t)
	p := f.StartBehindProxy(FailPVs(http.MethodDelete))
	volume := f.Filled("data")
	f.DeleteClaim("data")
	f.Await("the PV's deletion has failed", func() bool { return p.Refused.Load() > 0 })
	f.Agent.Kill()
	f.Plant(DirOf(volume), "came later")
	f.Keep(DirOf(volume))
	f.Start()
	f.AwaitGone(volume)
	f.WantData(DirOf(volume), "came later")
}

func TestBusyAgentHasNoDataRace(t *testing.T) {
	f := NewFixture(t)
	f.Start(Launch{Binary: RaceBuild})
	stranded := map[string]bool{}
	for round := range 3 {
		var claims []*PVC
		for i := range 20 {
			claims = append(claims, f.Claim(fmt.Sprint("data-", round, "-", i)))
			stranded[DirOf(f.StrandedPV(f.PathOf(claims[i/2])))] = true
		}
		f.Class(fmt.Sprint("class-", round))
		f.DeletePV(f.Bound(claims[0]))
		f.DeleteWorkloads()
	}
	f.RoundTrip()
	f.AwaitNoPVs()
	// A directory that was left to a stranded PV is an orphan.
	f.CLI("discard", "--all", "-n", f.NS, "--yes")
	// That skips a directory whose record was dropped, because its claim went while only a stranded PV had its path.
	for _, orphan := range f.Volumes().Volumes {
		if f.WantEmpty(orphan.Path); orphan.RequestedBytes != 0 || !stranded[orphan.Path] {
			t.Fatalf("this is left: %+v", orphan)
		}
		f.CLI("discard", orphan.Volume, "-n", f.NS, "--yes")
	}
	f.Agent.WantNoRace()
}

// The watches deliver changes from the moment that they open, while the agent is still starting.
func TestStartInABusyClusterHasNoDataRace(t *testing.T) {
	f := NewFixture(t)
	program := RaceBuild
	f.Claim("busy", InClass("none"))
	busy, stop := context.WithCancel(Ctx)
	defer stop()
	for range 2 {
		go func() {
			for i := 0; busy.Err() == nil; i++ {
				patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"change":"%d"}}}`, i)
				_, _ = Admin.CoreV1().PersistentVolumeClaims(f.NS).Patch(busy, "busy", types.MergePatchType, patch,
					metav1.PatchOptions{})
			}
		}()
	}
	for range 3 {
		f.Start(Launch{Binary: program}).Stop() // a binary that has found a race exits with 66
	}
}

func TestAbsentAPIServerIsWaitedFor(t *testing.T) {
	f := NewFixture(t)
	start := func() { f.Do(Cluster("start-apiserver")) }
	t.Cleanup(start)

	f.Do(Cluster("stop-apiserver"))
	f.Launch().AwaitLog("connection refused")
	f.Agent.Stop()
	f.Launch().AwaitLog("connection refused")
	start()
	volume := f.Filled("data")

	f.Do(Cluster("stop-apiserver"))
	f.Agent.AwaitLog("Failed to renew lease")
	start()
	// The controller manager is the slower to come back, so go by the PV alone.
	claim := f.Claim("later")
	f.Await("the claim has a PV", func() bool { return f.PV(NameFor(claim)) != nil })
	f.Bound(claim)
	f.WantData(DirOf(volume), "data")
}
