//go:build linux

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// stalled makes a claim and waits until its directory exists; the proxy keeps its PV from being made.
func (f *fixture) stalled(name string, changes ...func(*pvc)) *pvc {
	f.Helper()
	claim := f.claim(name, changes...)
	f.awaitWarning(claim, "ProvisioningFailed", "rejected the PV")
	if !f.exists(f.record("pending", nameFor(claim))) || !f.exists(f.pathOf(claim)) {
		f.Fatal("the PV was offered before its record and directory existed")
	}
	return claim
}

func TestRejectedPVIsOfferedUntilAccepted(t *testing.T) {
	f := newFixture(t)
	f.class("mended")
	p := f.startBehindProxy(failPVs(http.MethodPost))
	claim := f.stalled("data", inClass("mended"))
	f.await("the library's usual five attempts are used up", func() bool { return p.refused.Load() > 5 })
	impatient := f.stalled("impatient")
	f.deleteClaim("impatient")
	f.await("the deleted claim's volume is undone", func() bool { return !f.exists(f.pathOf(impatient)) })
	f.must(admin.StorageV1().StorageClasses().Delete(ctx, "mended", now))
	f.class("mended", func(c *storagev1.StorageClass) { c.MountOptions = []string{"noexec"} })
	refused := p.refused.Load()
	f.await("it has tried once more", func() bool { return p.refused.Load() > refused })
	p.apply(passAll)
	if volume := f.bound(claim); len(volume.Spec.MountOptions) != 1 {
		t.Fatalf("the PV was made for the earlier class: %+v", volume.Spec)
	}
}

func TestKillBetweenDirectoryAndPV(t *testing.T) {
	f := newFixture(t)
	f.startBehindProxy(failPVs(http.MethodPost))
	finished, samePath, otherPath := f.stalled("finished"), f.stalled("same-path"), f.stalled("other-path")
	undone := f.stalled("undone")
	written, lost := f.stalled("written"), f.stalled("lost")
	f.agent.kill()
	f.deleteClaim("undone")
	f.deleteClaim("written")
	f.write(f.pathOf(written), "somebody's")
	f.keep(f.pathOf(written), f.record("volumes", nameFor(written)))
	// One claim gets its PV and loses it again. A pod may be using the directory.
	forced := f.oldPV(lost, f.pathOf(lost))
	f.bound(lost)
	f.deletePV(forced)
	f.patchPV(forced, `{"metadata":{"finalizers":null}}`)
	f.awaitGone(forced)
	f.keep(f.pathOf(lost), f.record("volumes", forced.Name))
	// Meanwhile a rival serves two of the claims.
	f.oldPV(samePath, f.pathOf(samePath))
	f.oldPV(otherPath, f.path("rival"))

	f.start()
	if dir := dirOf(f.bound(finished)); dir != f.pathOf(finished) {
		t.Fatalf("got %s", dir)
	}
	f.await("nothing is pending", func() bool {
		pending, err := filepath.Glob(f.record("pending", "*"))
		return err == nil && len(pending) == 0
	})
	if f.exists(f.pathOf(undone)) || f.exists(f.pathOf(otherPath)) || !f.exists(f.pathOf(samePath)) {
		t.Fatalf("the root holds %q", f.leftovers())
	}
}

func TestKillsDuringABurst(t *testing.T) {
	f := newFixture(t)
	var claims []*pvc
	for round := range 5 {
		f.start()
		for i := range 8 {
			claims = append(claims, f.claim(fmt.Sprint("data-", round, "-", i)))
		}
		f.agent.kill()
	}
	f.start()
	for _, claim := range claims {
		if dir := dirOf(f.bound(claim)); dir != f.pathOf(claim) {
			t.Fatalf("%s is at %s", claim.Name, dir)
		}
		f.write(f.pathOf(claim), claim.Name)
	}
	f.deleteWorkloads()
	for range 3 {
		f.agent.kill()
		f.start()
	}
}

func TestKillBetweenTrashAndPVDeletion(t *testing.T) {
	f := newFixture(t)
	p := f.startBehindProxy(failPVs(http.MethodDelete))
	volume := f.filled("data")
	f.deleteClaim("data")
	f.await("the PV's deletion has failed", func() bool { return p.refused.Load() > 0 })
	f.agent.kill()
	f.plant(dirOf(volume), "came later")
	f.keep(dirOf(volume))
	f.start()
	f.awaitGone(volume)
	f.wantData(dirOf(volume), "came later")
}

func TestBusyAgentHasNoDataRace(t *testing.T) {
	f := newFixture(t)
	f.start(launch{binary: f.raceBinary()})
	for round := range 3 {
		var claims []*pvc
		for i := range 20 {
			claims = append(claims, f.claim(fmt.Sprint("data-", round, "-", i)))
			f.strandedPV(f.pathOf(claims[i/2]))
		}
		f.class(fmt.Sprint("class-", round))
		f.deletePV(f.bound(claims[0]))
		f.deleteWorkloads()
	}
	f.roundTrip()
	f.awaitNoPVs()
	// A directory that was left to a stranded PV is an orphan.
	f.cli("discard", "--all", "-n", f.ns, "--yes")
	if strings.Contains(f.agent.log(), "DATA RACE") {
		t.Fatal("the race detector has a finding")
	}
}

// The watches deliver changes from the moment that they open, while the agent is still starting.
func TestStartInABusyClusterHasNoDataRace(t *testing.T) {
	f := newFixture(t)
	program := f.raceBinary()
	f.claim("busy", inClass("none"))
	busy, stop := context.WithCancel(ctx)
	defer stop()
	for range 2 {
		go func() {
			for i := 0; busy.Err() == nil; i++ {
				patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"change":"%d"}}}`, i)
				_, _ = admin.CoreV1().PersistentVolumeClaims(f.ns).Patch(busy, "busy", types.MergePatchType, patch, metav1.PatchOptions{})
			}
		}()
	}
	for range 3 {
		f.start(launch{binary: program}).stop() // a binary that has found a race exits with 66
	}
}

func TestAbsentAPIServerIsWaitedFor(t *testing.T) {
	f := newFixture(t)
	start := func() { f.do(cluster("start-apiserver")) }
	t.Cleanup(start)

	f.do(cluster("stop-apiserver"))
	f.launch().awaitLog("connection refused")
	f.agent.stop()
	f.launch().awaitLog("connection refused")
	start()
	volume := f.filled("data")

	f.do(cluster("stop-apiserver"))
	f.agent.awaitLog("Failed to renew lease")
	start()
	// The controller manager is the slower to come back, so go by the PV alone.
	claim := f.claim("later")
	f.await("the claim has a PV", func() bool { return f.pv(nameFor(claim)) != nil })
	f.bound(claim)
	f.wantData(dirOf(volume), "data")
}
