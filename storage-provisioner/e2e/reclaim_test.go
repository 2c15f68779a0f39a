//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

func TestClaimMadeAgainStartsEmpty(t *testing.T) {
	f := newFixture(t)
	f.class("keep", retained)
	f.start()
	kept := f.filled("db", inClass("keep"))
	f.deleteClaim("db")
	f.awaitReleased(kept)

	claim := f.claim("db")
	second := f.bound(claim)
	if want := f.pathOf(claim); dirOf(second) != want {
		t.Fatalf("got %s, want %s", dirOf(second), want)
	}
	f.wantEmpty(dirOf(second))
	f.write(dirOf(second), "second")

	// The next claim is already there when the agent first sees the earlier PV Released.
	f.agent.stop()
	f.deleteClaim("db")
	f.awaitReleased(second)
	f.deletePV(kept)
	f.awaitGone(kept)
	claim = f.claim("db")
	f.start()
	f.wantEmpty(dirOf(f.bound(claim)))
	f.awaitReclaimed(second)
	f.wantData(dirOf(kept), "db")
	f.keep(dirOf(kept), f.record("volumes", kept.Name))
}

func TestRetainedVolumeBoundAgainByHand(t *testing.T) {
	f := newFixture(t)
	f.class("keep", retained)
	f.start()
	volume := f.filled("first", inClass("keep"))
	f.deleteClaim("first")
	f.awaitReleased(volume)
	f.patchPV(volume, `{"spec":{"claimRef":null}}`)
	f.bound(f.claim("second", inClass("keep"), func(c *pvc) { c.Spec.VolumeName = volume.Name }))
	f.setPolicy(volume, v1.PersistentVolumeReclaimDelete)
	f.roundTrip()
	f.wantData(dirOf(volume), "first")
}

func TestPVDeletedBeforeItsClaim(t *testing.T) {
	f := newFixture(t)
	f.start()
	seen, unseen := f.filled("seen"), f.filled("unseen")
	f.deletePV(seen)
	f.deletePV(unseen)
	f.roundTrip()
	f.wantData(dirOf(seen), "seen")
	f.deleteClaim("seen")
	f.awaitReclaimed(seen)

	f.agent.stop()
	f.deleteClaim("unseen")
	f.awaitGone(unseen)
	f.start()
	f.roundTrip()
	f.wantData(dirOf(unseen), "unseen")
	f.keep(dirOf(unseen), f.record("volumes", unseen.Name))
}

func TestTakeOverFromTheOldProvisioner(t *testing.T) {
	f := newFixture(t)
	retain := func(v *pv) { v.Spec.PersistentVolumeReclaimPolicy = v1.PersistentVolumeReclaimRetain }
	flat := f.root + "/flat" // where minikube 1.12 put a claim
	for _, dir := range []string{f.path("live"), f.path("stranded"), f.path("retained"), flat, flat + "/inner"} {
		f.plant(dir, "old")
	}
	claim := f.claim("live")
	live, kept := f.oldPV(claim, f.path("live")), f.strandedPV(f.path("retained"), retain)
	f.bound(claim)
	var stranded []*pv
	for _, dir := range []string{
		f.path("live"), f.path("live") + "/", f.path("live/data"), f.root + "/" + f.ns, f.path("retained"),
		f.path("stranded"), f.path("stranded"), f.path("stranded"), f.path("missing"), flat, flat + "/inner",
	} {
		stranded = append(stranded, f.strandedPV(dir))
		f.awaitReleased(stranded[len(stranded)-1])
	}

	f.start()
	f.awaitGone(stranded...)
	f.wantData(f.path("live"), "old")
	// What the old provisioner left Released stays until the user discards it.
	f.wantData(f.path("stranded"), "old")
	f.wantData(flat+"/inner", "old")
	f.awaitListed("gone", "Orphaned")
	f.cli("discard", "--all", "-n", f.ns, "--yes")
	if f.exists(f.path("stranded")) || f.exists(flat+"/inner") {
		t.Fatalf("the root holds %q", f.leftovers())
	}
	f.must(os.RemoveAll(flat)) // it has no record if the PV inside it came first
	f.filled("retained")
	f.deleteClaim("live")
	f.awaitReclaimed(live)
	f.deletePV(kept)
	f.roundTrip()
	f.wantData(f.path("retained"), "old")
	f.keep(f.path("retained"))
}

func TestReleasedPVCannotRemoveWhatIsNotItsOwn(t *testing.T) {
	f := newFixture(t)
	f.class("keep", retained)
	f.start()
	orphan := f.filled("orphan", inClass("keep"))
	f.deleteClaim("orphan")
	f.deletePV(orphan)
	f.awaitGone(orphan)
	f.keep(dirOf(orphan), f.record("volumes", orphan.Name))
	f.awaitGone(f.strandedPV(dirOf(orphan)), f.strandedPV(f.root+"/"+f.ns))

	outside := f.root + "-sibling"
	f.plant(outside, "outside")
	for _, dir := range []string{outside, f.root, f.scratch, f.root + "/" + meta} {
		volume := f.strandedPV(dir)
		f.awaitWarning(volume, "VolumeFailedDelete", "nothing is deleted")
		f.deletePV(volume)
		f.awaitGone(volume)
	}
	f.plant(f.path("twin"), "this node's")
	f.keep(f.path("twin"))
	elsewhere := f.strandedPV(f.path("twin"), func(v *pv) {
		v.Spec.NodeAffinity = orphan.Spec.NodeAffinity.DeepCopy()
		v.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values = []string{away}
	})
	f.awaitWarning(elsewhere, "VolumeFailedDelete", "another node")
	f.deletePV(elsewhere)
	f.roundTrip()
	f.wantData(dirOf(orphan), "orphan")
	f.wantData(outside, "outside")
}

func TestVolumeIsKeptWhileAnotherPVOverlapsIt(t *testing.T) {
	f := newFixture(t)
	f.start()
	for name, relative := range map[string]string{"at": ".", "below": "sub", "above": "../../.."} {
		volume := f.filled(name)
		other := f.handMadePV(name, filepath.Join(dirOf(volume), relative))
		f.deleteClaim(name)
		f.awaitWarning(volume, "VolumeFailedDelete", "PV "+name, "kept until")
		f.wantData(dirOf(volume), name)
		f.deletePV(other)
		f.awaitReclaimed(volume)
	}
}

func TestSwappedRoot(t *testing.T) {
	f := newFixture(t)
	f.start()
	claim := f.claim("bound")
	bound, released := f.bound(claim), f.filled("released")
	f.write(dirOf(bound), "bound")
	f.must(os.Rename(f.root, f.root+".unmounted"))

	f.awaitWarning(claim, "RootChanged", bound.Name, "Mount the disk")
	f.deleteClaim("released")
	f.awaitWarning(released, "RootChanged")
	// The real disk may have old data under any plain name.
	f.class("plain", plainPaths)
	newcomer := f.filled("new", inClass("plain"))
	if f.exists(dirOf(bound)) || f.exists(dirOf(released)) || f.exists(f.path("new")) {
		t.Fatalf("the stand-in root holds %q", f.leftovers())
	}
	f.deleteClaim("new")
	f.awaitReclaimed(newcomer)

	// A mount covers the old root in one step, and so does this.
	f.must(unix.Renameat2(unix.AT_FDCWD, f.root+".unmounted", unix.AT_FDCWD, f.root, unix.RENAME_EXCHANGE))
	f.awaitReclaimed(released)
	f.wantData(dirOf(bound), "bound")
}

func TestNewerRecordIsLeftUntouched(t *testing.T) {
	f := newFixture(t)
	f.start()
	volume := f.filled("data")
	record := f.committed(volume)
	f.agent.stop()
	original, err := os.ReadFile(record)
	f.must(err)
	f.must(os.WriteFile(record, []byte(`{"version":2}`), 0o600))

	f.start()
	f.deleteClaim("data")
	f.awaitWarning(volume, "VolumeFailedDelete", record, "newer storage-provisioner")
	f.roundTrip()
	f.wantData(dirOf(volume), "data")
	f.must(os.WriteFile(record, original, 0o600))
}

func TestVolumeRemovedByHand(t *testing.T) {
	f := newFixture(t)
	f.start()
	claim := f.claim("wiped")
	wiped, unrecorded := f.bound(claim), f.filled("unrecorded")
	record := f.committed(unrecorded)
	f.agent.stop()
	f.must(os.Remove(dirOf(wiped)))
	f.start()
	f.awaitWarning(claim, "DirectoryMissing", dirOf(wiped), "delete the claim")

	f.must(os.Remove(record))
	f.deleteClaim("unrecorded")
	f.awaitGone(unrecorded)
	f.agent.awaitLog("the volume has no metadata file, so")
	f.keep(dirOf(unrecorded))
}

func TestOldVolumeWaitsForAPVThatSpansTheRoot(t *testing.T) {
	f := newFixture(t)
	f.plant(f.path("old"), "old")
	spanning, old := f.handMadePV("spanning", f.scratch), f.strandedPV(f.path("old"))
	f.start()
	f.awaitWarning(old, "VolumeFailedDelete", "PV spanning")
	f.wantData(dirOf(old), "old")
	f.deletePV(spanning)
	f.awaitGone(old)
	f.wantData(dirOf(old), "old")
	f.keep(dirOf(old), f.record("volumes", old.Name))
}

func TestWrongNodeNameNeitherLosesNorStrandsData(t *testing.T) {
	f := newFixture(t)
	f.start()
	volume := f.filled("data")
	f.agent.stop()
	f.plant(f.path("shared"), "shared")
	f.keep(f.path("shared"))
	user := f.handMadePV("user", f.path("shared"), func(v *pv) { v.Spec.NodeAffinity = volume.Spec.NodeAffinity })
	stranded := f.strandedPV(f.path("shared"))

	f.start(launch{args: []string{"--node-name", "mistyped"}})
	f.awaitGone(stranded)
	f.wantData(f.path("shared"), "shared")
	f.deleteClaim("data")
	f.awaitReclaimed(volume)
	f.deletePV(user)
}

func TestAnOldPVThatComesBackDoesNotGetTheDataOfANewClaim(t *testing.T) {
	f := newFixture(t)
	f.start(launch{args: []string{"--trash-retention", "0"}})
	old := f.deleted(f.filled("db"))
	if again := f.filled("db"); dirOf(again) == dirOf(old) || f.exists(dirOf(old)) {
		t.Fatalf("the new claim is at %s, and the old PV points at %s", dirOf(again), dirOf(old))
	}
}
