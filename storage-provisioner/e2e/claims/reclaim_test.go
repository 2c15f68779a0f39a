//go:build linux

package claims

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestClaimMadeAgainStartsEmpty(t *testing.T) {
	f := NewFixture(t)
	f.Class("keep", Retained)
	f.Start()
	kept := f.Filled("db", InClass("keep"))
	f.DeleteClaim("db")
	f.AwaitReleased(kept)

	claim := f.Claim("db")
	second := f.Bound(claim)
	if want := f.PathOf(claim); DirOf(second) != want {
		t.Fatalf("got %s, want %s", DirOf(second), want)
	}
	f.WantEmpty(DirOf(second))
	f.Write(DirOf(second), "second")

	// The next claim is already there when the agent first sees the earlier PV Released.
	f.Agent.Stop()
	f.DeleteClaim("db")
	f.AwaitReleased(second)
	f.DeletePV(kept)
	f.AwaitGone(kept)
	claim = f.Claim("db")
	f.Start()
	f.WantEmpty(DirOf(f.Bound(claim)))
	f.AwaitReclaimed(second)
	f.WantData(DirOf(kept), "db")
	f.Keep(DirOf(kept), f.Record("volumes", kept.Name))
}

func TestRetainedVolumeBoundAgainByHand(t *testing.T) {
	f := InParallel(t)
	f.Class("keep", Retained)
	volume := f.Filled("first", InClass("keep"))
	f.DeleteClaim("first")
	f.AwaitReleased(volume)
	f.PatchPV(volume, `{"spec":{"claimRef":null}}`)
	f.Bound(f.Claim("second", InClass("keep"), func(c *PVC) { c.Spec.VolumeName = volume.Name }))
	f.SetPolicy(volume, v1.PersistentVolumeReclaimDelete)
	f.RoundTrip()
	f.WantData(DirOf(volume), "first")
}

func TestPVDeletedBeforeItsClaim(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	seen, unseen := f.Filled("seen"), f.Filled("unseen")
	f.DeletePV(seen)
	f.DeletePV(unseen)
	f.RoundTrip()
	f.WantData(DirOf(seen), "seen")
	f.DeleteClaim("seen")
	f.AwaitReclaimed(seen)

	f.Agent.Stop()
	f.DeleteClaim("unseen")
	f.AwaitGone(unseen)
	f.Start()
	f.RoundTrip()
	f.WantData(DirOf(unseen), "unseen")
	f.Keep(DirOf(unseen), f.Record("volumes", unseen.Name))
}

func TestTakeOverFromTheOldProvisioner(t *testing.T) {
	f := NewFixture(t)
	retain := func(v *PV) { v.Spec.PersistentVolumeReclaimPolicy = v1.PersistentVolumeReclaimRetain }
	flat := f.Root + "/flat" // where minikube 1.12 put a claim
	for _, dir := range []string{f.Path("live"), f.Path("stranded"), f.Path("retained"), flat, flat + "/inner"} {
		f.Plant(dir, "old")
	}
	claim := f.Claim("live")
	live, kept := f.OldPV(claim, f.Path("live")), f.StrandedPV(f.Path("retained"), retain)
	f.Bound(claim)
	var stranded []*PV
	for _, dir := range []string{
		f.Path("live"), f.Path("live") + "/", f.Path("live/data"), f.Root + "/" + f.NS, f.Path("retained"),
		f.Path("stranded"), f.Path("stranded"), f.Path("stranded"), f.Path("missing"), flat, flat + "/inner",
	} {
		stranded = append(stranded, f.StrandedPV(dir))
		f.AwaitReleased(stranded[len(stranded)-1])
	}

	f.Start()
	f.AwaitGone(stranded...)
	f.WantData(f.Path("live"), "old")
	// What the old provisioner left Released stays until the user discards it.
	f.WantData(f.Path("stranded"), "old")
	f.WantData(flat+"/inner", "old")
	f.AwaitListed("gone", "Orphaned")
	f.CLI("discard", "--all", "-n", f.NS, "--yes")
	if f.Exists(f.Path("stranded")) || f.Exists(flat+"/inner") {
		t.Fatalf("the root holds %q", f.Leftovers())
	}
	f.Must(os.RemoveAll(flat)) // it has no record if the PV inside it came first
	f.Filled("retained")
	f.DeleteClaim("live")
	f.AwaitReclaimed(live)
	f.DeletePV(kept)
	f.RoundTrip()
	f.WantData(f.Path("retained"), "old")
	f.Keep(f.Path("retained"))
}

func TestReleasedPVCannotRemoveWhatIsNotItsOwn(t *testing.T) {
	f := NewFixture(t)
	f.Class("keep", Retained)
	f.Start()
	orphan := f.Filled("orphan", InClass("keep"))
	f.DeleteClaim("orphan")
	f.DeletePV(orphan)
	f.AwaitGone(orphan)
	f.Keep(DirOf(orphan), f.Record("volumes", orphan.Name))
	f.AwaitGone(f.StrandedPV(DirOf(orphan)), f.StrandedPV(f.Root+"/"+f.NS))

	outside := f.Root + "-sibling"
	f.Plant(outside, "outside")
	for _, dir := range []string{outside, f.Root, f.Scratch, f.Root + "/" + MetaDir} {
		volume := f.StrandedPV(dir)
		f.AwaitWarning(volume, "VolumeFailedDelete", "nothing is deleted")
		f.DeletePV(volume)
		f.AwaitGone(volume)
	}
	f.Plant(f.Path("twin"), "this node's")
	f.Keep(f.Path("twin"))
	elsewhere := f.StrandedPV(f.Path("twin"), func(v *PV) {
		v.Spec.NodeAffinity = orphan.Spec.NodeAffinity.DeepCopy()
		v.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0].Values = []string{Away}
	})
	f.AwaitWarning(elsewhere, "VolumeFailedDelete", "another node")
	f.DeletePV(elsewhere)
	f.RoundTrip()
	f.WantData(DirOf(orphan), "orphan")
	f.WantData(outside, "outside")
}

func TestVolumeIsKeptWhileAnotherPVOverlapsIt(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	for name, relative := range map[string]string{"at": ".", "below": "sub", "above": "../../.."} {
		volume := f.Filled(name)
		other := f.HandMadePV(name, filepath.Join(DirOf(volume), relative))
		f.DeleteClaim(name)
		f.AwaitWarning(volume, "VolumeFailedDelete", "PV "+name, "kept until")
		f.WantData(DirOf(volume), name)
		f.DeletePV(other)
		f.AwaitReclaimed(volume)
	}
}

func TestSwappedRoot(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	claim := f.Claim("bound")
	bound, released := f.Bound(claim), f.Filled("released")
	f.Write(DirOf(bound), "bound")
	f.Must(os.Rename(f.Root, f.Root+".unmounted"))

	f.AwaitWarning(claim, "RootChanged", bound.Name, "Mount the disk")
	f.WantDoctorToReport("RootChanged", claim)
	f.DeleteClaim("released")
	f.AwaitWarning(released, "RootChanged")
	// The real disk may have old data under any plain name.
	f.Class("plain", PlainPaths)
	newcomer := f.Filled("new", InClass("plain"))
	if f.Exists(DirOf(bound)) || f.Exists(DirOf(released)) || f.Exists(f.Path("new")) {
		t.Fatalf("the stand-in root holds %q", f.Leftovers())
	}
	f.DeleteClaim("new")
	f.AwaitReclaimed(newcomer)

	// A mount covers the old root in one step, and so does this.
	f.Must(unix.Renameat2(unix.AT_FDCWD, f.Root+".unmounted", unix.AT_FDCWD, f.Root, unix.RENAME_EXCHANGE))
	f.AwaitReclaimed(released)
	f.WantData(DirOf(bound), "bound")
}

func TestNewerRecordIsLeftUntouched(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	volume := f.Filled("data")
	record := f.Committed(volume)
	f.Agent.Stop()
	original, err := os.ReadFile(record)
	f.Must(err)
	f.Must(os.WriteFile(record, []byte(`{"version":2}`), 0o600))

	f.Start()
	f.DeleteClaim("data")
	f.AwaitWarning(volume, "VolumeFailedDelete", record, "newer storage-provisioner")
	f.RoundTrip()
	f.WantData(DirOf(volume), "data")
	f.Must(os.WriteFile(record, original, 0o600))
}

func TestVolumeRemovedByHand(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	claim := f.Claim("wiped")
	wiped, unrecorded := f.Bound(claim), f.Filled("unrecorded")
	record := f.Committed(unrecorded)
	f.Agent.Stop()
	f.Must(os.Remove(DirOf(wiped)))
	f.Start()
	f.AwaitWarning(claim, "DirectoryMissing", DirOf(wiped), "delete the claim")
	f.WantDoctorToReport("DirectoryMissing", claim)

	f.Must(os.Remove(record))
	f.DeleteClaim("unrecorded")
	f.AwaitGone(unrecorded)
	f.Agent.AwaitLog("the volume has no metadata file, so")
	f.Keep(DirOf(unrecorded))
}

func TestOldVolumeWaitsForAPVThatSpansTheRoot(t *testing.T) {
	f := NewFixture(t)
	f.Plant(f.Path("old"), "old")
	spanning, old := f.HandMadePV("spanning", f.Scratch), f.StrandedPV(f.Path("old"))
	f.Start()
	f.AwaitWarning(old, "VolumeFailedDelete", "PV spanning")
	f.WantData(DirOf(old), "old")
	f.DeletePV(spanning)
	f.AwaitGone(old)
	f.WantData(DirOf(old), "old")
	f.Keep(DirOf(old), f.Record("volumes", old.Name))
}

func TestWrongNodeNameNeitherLosesNorStrandsData(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	volume := f.Filled("data")
	f.Agent.Stop()
	f.Plant(f.Path("shared"), "shared")
	f.Keep(f.Path("shared"))
	user := f.HandMadePV("user", f.Path("shared"), func(v *PV) { v.Spec.NodeAffinity = volume.Spec.NodeAffinity })
	stranded := f.StrandedPV(f.Path("shared"))

	f.Start(Launch{Args: []string{"--node-name", "mistyped"}})
	f.AwaitGone(stranded)
	f.WantData(f.Path("shared"), "shared")
	f.DeleteClaim("data")
	f.AwaitReclaimed(volume)
	f.DeletePV(user)
}

func TestAnOldPVThatComesBackDoesNotGetTheDataOfANewClaim(t *testing.T) {
	f := NewFixture(t)
	f.Start(Launch{Args: []string{"--trash-retention", "0"}})
	old := f.Deleted(f.Filled("db"))
	if again := f.Filled("db"); DirOf(again) == DirOf(old) || f.Exists(DirOf(old)) {
		t.Fatalf("the new claim is at %s, and the old PV points at %s", DirOf(again), DirOf(old))
	}
}
