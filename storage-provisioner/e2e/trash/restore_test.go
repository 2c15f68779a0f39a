//go:build linux

package trash

import (
	"maps"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestOldProvisionersVolumesComeBackToo(t *testing.T) {
	f := NewFixture(t)
	f.Plant(f.Root+"/flat", "deleted")
	f.Plant(f.Path("found"), "never had a record")
	claim := f.Claim("flat", Annotated("note", "kept"))
	old := f.OldPV(claim, f.Root+"/flat")
	f.Bound(claim)
	f.Start()
	f.WantData(DirOf(f.Bound(f.Claim("copy", CloneOf("flat")))), "deleted")
	f.Deleted(old)
	claim = f.Claim("flat", Restoring("flat"))
	if f.WantData(DirOf(f.Bound(claim)), "deleted"); f.Latest(claim).Annotations["note"] != "kept" {
		t.Fatalf("got %v", f.Latest(claim).Annotations)
	}
	lost := f.Claim("found", func(c *PVC) { c.Spec.VolumeName = "removed-by-force" })
	f.Await("the claim protects the directory", func() bool {
		return strings.Contains(f.CLI("volumes", "-n", f.NS), "has lost its PV")
	})
	f.DeleteClaim(lost.Name)
	f.Await("it does no longer", func() bool {
		return !strings.Contains(f.CLI("volumes", "-n", f.NS), "has lost its PV")
	})
	f.CLI("restore", f.AwaitListed("found", "Orphaned").Volume)
	f.WantData(DirOf(f.PVOf("found")), "never had a record")
}

func TestDataNeverCrossesNamespaces(t *testing.T) {
	f := InParallel(t)
	f.Class("keep", Retained)
	owner, trashed, live := f.NS, f.Deleted(f.Filled("trashed")), f.Filled("live")
	given := f.Filled("given", InClass("keep"))
	f.DeleteClaim("given")
	f.AwaitReleased(given)

	f.UseNamespace(owner + "-other")
	// A PV that is made to look like ours, and points at the other namespace's volume.
	decoy := f.Claim("decoy", InClass("keep"), func(c *PVC) { c.Spec.VolumeName = "decoy" })
	forged := f.HandMadePV("decoy", DirOf(live), ProvisionedFor(decoy, Provisioner), func(v *PV) {
		maps.Copy(v.Annotations, live.Annotations)
	})
	f.Bound(decoy)
	for text, claim := range map[string]*PVC{
		trashed.Name:      f.Claim("by-pv", Restoring(trashed.Name)),
		`named "trashed"`: f.Claim("by-name", Restoring("trashed")),
		"cannot be restored from another namespace": f.Claim("by-path", Restoring(owner+"/trashed")),
		`no claim "live"`:               f.Claim("clone", CloneOf("live")),
		"may not belong to this volume": f.Claim("forged", CloneOf("decoy")),
	} {
		f.AwaitWarning(claim, "ProvisioningFailed", text)
	}
	f.Refused([]string{"restore", trashed.Name, "-n", f.NS}, "there is one in "+owner)
	f.WantTrashed(trashed)

	// Once a PV is bound by hand in another namespace, its data is that namespace's.
	f.PatchPV(given, `{"spec":{"claimRef":null}}`)
	f.Bound(f.Claim("taken", InClass("keep"), func(c *PVC) { c.Spec.VolumeName = given.Name }))
	f.SetPolicy(given, v1.PersistentVolumeReclaimDelete)
	f.Deleted(f.PV(given.Name))
	f.WantData(DirOf(f.Bound(f.Claim("taken", Restoring(given.Name)))), "given")
	f.DeleteWorkloads()
	f.AwaitGone(forged)
	f.WantData(DirOf(live), "live")
	f.NS = owner
}

func TestRestoreThatLosesToThePurgeIsRefused(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	volume := f.Deleted(f.Filled("db"))
	f.AwaitListed("db", "Trashed")
	// The inventory of the stopped agent still lists the volume, whose purge has begun.
	f.Agent.Kill()
	f.Must(os.Remove(f.TrashOf(f.Root, volume)[1]))
	restore := Command("restore", volume.Name)
	var out strings.Builder
	restore.Stdout, restore.Stderr = &out, &out
	f.Must(restore.Start())
	f.Await("the claim is made", func() bool {
		_, err := Admin.CoreV1().PersistentVolumeClaims(f.NS).Get(Ctx, "db", Get)
		return err == nil
	})
	f.Start(Launch{Args: []string{"--trash-retention", "0"}})
	if restore.Wait() == nil {
		t.Fatal(out.String())
	}
	f.WantText(out.String(), "was deleted permanently", "the new claim has been deleted")
	f.AwaitPurged(volume)
	f.WantNoPVs()
}

func TestReuse(t *testing.T) {
	f := NewFixture(t)
	f.Class("keep", Retained, PlainPaths)
	f.Class("reuse", WithParameters(map[string]string{"reuse": "true", "mode": "0700"}))
	f.Plant(f.Path("plain"), "the host's")
	f.Must(os.Chmod(f.Path("plain"), 0o751))
	f.Start()
	var last *PV
	for range 2 {
		last = f.Bound(f.Claim("plain", InClass("reuse")))
		f.WantData(DirOf(last), "the host's")
		f.Deleted(last)
	}
	if info, err := os.Stat(f.Path("plain")); err != nil || info.Mode().Perm() != 0o751 {
		t.Fatalf("got %v, %v", info, err)
	}
	// Neither a stranded PV nor a discard can remove it, and a class without reuse does not get it.
	f.AwaitGone(f.StrandedPV(f.Path("plain")))
	f.Filled("plain")
	f.Await("the orphan is listed under its last PV's name", func() bool {
		return f.AwaitListed("plain", "Orphaned").Volume == last.Name
	})
	f.Refused([]string{"discard", last.Name, "--yes"}, "never deletes it")
	f.WantData(f.Path("plain"), "the host's")

	held := f.Filled("held", InClass("keep"))
	f.DeleteClaim("held")
	claim := f.Claim("held", InClass("reuse"))
	f.AwaitWarning(claim, "ProvisioningFailed", held.Name, "when that PV is deleted")
	f.DeletePV(held)
	f.WantData(DirOf(f.Bound(claim)), "held")
	f.Filled("fresh", InClass("reuse"))
	f.Keep(f.Path("plain"), f.Record("volumes", last.Name), f.Path("held"), f.Record("volumes", NameFor(claim)))
}

func TestANewNamespaceGetsAnEarlierOnesDataOnlyFromAnAdministrator(t *testing.T) {
	c := Installed(t, Node("n1"))
	volumes := map[string]*PV{}
	for _, name := range []string{"by-claim", "by-pv", "lost", "unasked"} {
		volumes[name] = c.FilledOn("n1", c.Claim(name, InClass("standard")))
	}
	c.Class("keep", Retained, PlainPaths)
	c.Class("reuse", WithParameters(map[string]string{"reuse": "true"}))
	kept := c.FilledOn("n1", c.Claim("kept", InClass("keep")))
	c.Kubectl("delete", "namespace", c.NS)
	c.DeletePV(kept)
	c.AwaitNoPVs()
	c.UseNamespace(c.NS)
	claims := []*PVC{
		c.Claim("by-claim", InClass("standard"), Restoring("by-claim")),
		c.Claim("by-pv", InClass("standard"), Restoring(volumes["by-pv"].Name)),
		c.Claim("lost", InClass("standard"), Restoring(volumes["lost"].Name), func(c *PVC) {
			c.Spec.VolumeName = volumes["lost"].Name
		}),
	}
	for _, claim := range claims {
		c.AwaitAnyWarning(claim, "ProvisioningFailed", "an earlier namespace", "restore "+volumes[claim.Name].Name)
	}
	c.AwaitAnyWarning(c.Claim("kept", InClass("reuse")), "ProvisioningFailed", "an earlier namespace")
	c.DeleteClaim("kept")
	c.CLI("discard", kept.Name, "--yes")
	// Each restore gives away only the volume that it names.
	for i, claim := range claims {
		if pvs := c.AllPVs(); len(pvs) != i {
			t.Fatalf("after %d restores there are the PVs %v", i, pvs)
		}
		c.CLI("restore", volumes[claim.Name].Name, "-n", c.NS, "--name", claim.Name)
		c.WantData(c.Dir(c.PVOf(claim.Name)), claim.Name)
	}
	c.CLI("restore", "unasked", "-n", c.NS)
	c.Deleted(c.PVOf("unasked"))
	c.WantData(c.Dir(c.Bound(c.Claim("unasked", InClass("standard"), Restoring("unasked")))), "unasked")
}

func TestARestoredVolumeKeepsThePolicyRetain(t *testing.T) {
	f := InParallel(t)
	volume := f.Filled("db")
	f.SetPolicy(volume, v1.PersistentVolumeReclaimRetain)
	f.Await("the agent has seen the policy", func() bool {
		record, _ := os.ReadFile(f.Committed(volume))
		return strings.Contains(string(record), `"retain":true`)
	})
	f.DeleteClaim("db")
	f.AwaitReleased(volume)
	f.DeletePV(volume)
	f.Sh("sp export db -f db.tar && sp restore db && sp import imported -f db.tar")
	for _, name := range []string{"db", "imported"} {
		if got := f.PVOf(name); got.Spec.PersistentVolumeReclaimPolicy != v1.PersistentVolumeReclaimRetain {
			t.Fatalf("%s has %+v", name, got.Spec)
		}
		f.SetPolicy(f.PVOf(name), v1.PersistentVolumeReclaimDelete)
	}
}
