//go:build linux

package e2e

import (
	"fmt"
	"path/filepath"
	"testing"
)

// stalled makes a claim and waits until its directory exists; the proxy keeps its PV from being made.
func (f *fixture) stalled(name string) *pvc {
	f.Helper()
	claim := f.claim(name)
	f.awaitWarning(claim, "ProvisioningFailed", "did not accept the PV")
	if !f.exists(f.record("pending", nameFor(claim))) || !f.exists(f.path(name)) {
		f.Fatal("the PV was offered before its record and directory existed")
	}
	return claim
}

func (f *fixture) startStalling() *proxy {
	p := f.newProxy()
	p.refusePVs.Store(true)
	f.start(launch{config: p.config})
	return p
}

func TestRejectedPVIsOfferedUntilAccepted(t *testing.T) {
	f := newFixture(t)
	p := f.startStalling()
	claim := f.stalled("data")
	f.await("the library's usual five attempts are used up", func() bool { return p.refused.Load() > 5 })
	f.stalled("impatient")
	f.deleteClaim("impatient")
	f.await("the deleted claim's volume is undone", func() bool { return !f.exists(f.path("impatient")) })
	p.refusePVs.Store(false)
	f.wantEmpty(dirOf(f.bound(claim)))
}

func TestKillBetweenDirectoryAndPV(t *testing.T) {
	f := newFixture(t)
	f.startStalling()
	finished, samePath, otherPath := f.stalled("finished"), f.stalled("same-path"), f.stalled("other-path")
	f.stalled("undone")
	written := f.stalled("written")
	f.agent.kill()
	f.deleteClaim("undone")
	f.deleteClaim("written")
	f.write(f.path("written"), "somebody's")
	f.keep(f.path("written"), f.record("volumes", nameFor(written)))
	// Meanwhile a rival serves two of the claims.
	f.oldPV(samePath, f.path("same-path"))
	f.oldPV(otherPath, f.path("rival"))

	f.start()
	if dir := dirOf(f.bound(finished)); dir != f.path("finished") {
		t.Fatalf("got %s", dir)
	}
	f.await("nothing is pending", func() bool {
		pending, err := filepath.Glob(f.record("pending", "*"))
		return err == nil && len(pending) == 0
	})
	if f.exists(f.path("undone")) || f.exists(f.path("other-path")) || !f.exists(f.path("same-path")) {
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
		if dir := dirOf(f.bound(claim)); dir != f.path(claim.Name) {
			t.Fatalf("%s is at %s", claim.Name, dir)
		}
		f.write(f.path(claim.Name), claim.Name)
	}
	f.deleteWorkloads()
	for range 3 {
		f.agent.kill()
		f.start()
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
