//go:build linux

package e2e

import (
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

const helmClaim = `
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: db
  labels: {app.kubernetes.io/managed-by: Helm, addonmanager.kubernetes.io/mode: Reconcile}
  annotations: {meta.helm.sh/release-name: shop}
spec:
  storageClassName: late
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 3Gi}}
`

func TestUndelete(t *testing.T) {
	f := newFixture(t)
	f.class("late", waiting)
	f.start()
	older := f.deleted(f.filled("db"))
	f.apply(helmClaim)
	f.pod("db", "db", home)
	newer := f.bound(newClaim("db"))
	f.wantEmpty(dirOf(newer))
	f.write(dirOf(newer), "newer")
	f.kubectl("label", "-n", f.ns, "pvc", "db", "added=later")
	f.deleteWorkloads()

	// This does not wait for the deletion, nor for the agent to report it.
	f.wantText(f.cli("restore", "db", "-n", f.ns), newer.Name, "newest of 2", "is Bound")
	claim, restored := f.latest(newClaim("db")), f.pvOf("db")
	f.wantData(f.pathOf(claim), "newer")
	if !maps.Equal(claim.Labels, map[string]string{"app.kubernetes.io/managed-by": "Helm", "added": "later"}) || claim.Annotations["meta.helm.sh/release-name"] != "shop" ||
		*claim.Spec.StorageClassName != "late" || claim.Spec.AccessModes[0] != v1.ReadWriteMany || restored.Spec.Capacity.Storage().String() != "3Gi" || len(f.warnings(claim)) > 0 {
		t.Fatalf("got %+v, with the warnings %v", claim, f.warnings(claim))
	}
	f.apply(helmClaim)

	listed := f.awaitListed("db", "Trashed")
	if listed.Volume != older.Name || listed.Expires.Sub(listed.Deleted) != time.Hour || *listed.UsedBytes != f.du(f.trashOf(f.root, older)[0], "-B1") {
		t.Fatalf("got %+v", listed)
	}
	f.wantText(f.cli("volumes", "-n", f.ns), "db\tTrashed\t"+home+"\t1Gi\t", "in 59m\t"+older.Name)
	f.refused([]string{"restore", older.Name}, "is taken by a new claim", "--as", "run `restore "+older.Name+"`")
	f.wantText(f.cli("restore", older.Name, "--as", "before", "--dry-run"), "Would restore "+f.ns+"/before")
	f.wantTrashed(older)
	f.cli("restore", older.Name, "--as", "before")
	f.wantData(dirOf(f.pvOf("before")), "db")

	f.deleted(f.pvOf("before"))
	f.wantData(dirOf(f.bound(f.claim("by-yaml", restoring("before")))), "db")
}

func TestOldProvisionersVolumesComeBackToo(t *testing.T) {
	f := newFixture(t)
	f.plant(f.root+"/flat", "deleted")
	f.plant(f.path("found"), "never had a record")
	claim := f.claim("flat", annotated("note", "kept"))
	old := f.oldPV(claim, f.root+"/flat")
	f.bound(claim)
	f.start()
	f.wantData(dirOf(f.bound(f.claim("copy", cloneOf("flat")))), "deleted")
	f.deleted(old)
	claim = f.claim("flat", restoring("flat"))
	if f.wantData(dirOf(f.bound(claim)), "deleted"); f.latest(claim).Annotations["note"] != "kept" {
		t.Fatalf("got %v", f.latest(claim).Annotations)
	}
	lost := f.claim("found", func(c *pvc) { c.Spec.VolumeName = "removed-by-force" })
	f.await("the claim protects the directory", func() bool { return strings.Contains(f.cli("volumes", "-n", f.ns), "has lost its PV") })
	f.deleteClaim(lost.Name)
	f.await("it does no longer", func() bool { return !strings.Contains(f.cli("volumes", "-n", f.ns), "has lost its PV") })
	f.cli("restore", f.awaitListed("found", "Orphaned").Volume)
	f.wantData(dirOf(f.pvOf("found")), "never had a record")
}

func TestDataNeverCrossesNamespaces(t *testing.T) {
	f := newFixture(t)
	f.class("keep", retained)
	f.start()
	owner, trashed, live := f.ns, f.deleted(f.filled("trashed")), f.filled("live")
	given := f.filled("given", inClass("keep"))
	f.deleteClaim("given")
	f.awaitReleased(given)

	f.useNamespace(owner + "-other")
	// A PV that is made to look like ours, and points at the other namespace's volume.
	decoy := f.claim("decoy", inClass("keep"), func(c *pvc) { c.Spec.VolumeName = "decoy" })
	forged := f.handMadePV("decoy", dirOf(live), provisionedFor(decoy, provisioner), func(v *pv) { maps.Copy(v.Annotations, live.Annotations) })
	f.bound(decoy)
	for text, claim := range map[string]*pvc{
		trashed.Name:      f.claim("by-pv", restoring(trashed.Name)),
		`named "trashed"`: f.claim("by-name", restoring("trashed")),
		"cannot be restored from another namespace": f.claim("by-path", restoring(owner+"/trashed")),
		`no claim "live"`:               f.claim("clone", cloneOf("live")),
		"may not belong to this volume": f.claim("forged", cloneOf("decoy")),
	} {
		f.awaitWarning(claim, "ProvisioningFailed", text)
	}
	f.refused([]string{"restore", trashed.Name, "-n", f.ns}, "there is one in "+owner)
	f.wantTrashed(trashed)

	// Once a PV is bound by hand in another namespace, its data is that namespace's.
	f.patchPV(given, `{"spec":{"claimRef":null}}`)
	f.bound(f.claim("taken", inClass("keep"), func(c *pvc) { c.Spec.VolumeName = given.Name }))
	f.setPolicy(given, v1.PersistentVolumeReclaimDelete)
	f.deleted(f.pv(given.Name))
	f.wantData(dirOf(f.bound(f.claim("taken", restoring(given.Name)))), "given")
	f.deleteWorkloads()
	f.awaitGone(forged)
	f.wantData(dirOf(live), "live")
	f.ns = owner
}

func TestRestoreThatLosesToThePurgeIsRefused(t *testing.T) {
	f := newFixture(t)
	f.start()
	volume := f.deleted(f.filled("db"))
	f.awaitListed("db", "Trashed")
	// The inventory of the stopped agent still lists the volume, whose purge has begun.
	f.agent.kill()
	f.must(os.Remove(f.trashOf(f.root, volume)[1]))
	restore := command("restore", volume.Name)
	var out strings.Builder
	restore.Stdout, restore.Stderr = &out, &out
	f.must(restore.Start())
	f.await("the claim is made", func() bool {
		_, err := admin.CoreV1().PersistentVolumeClaims(f.ns).Get(ctx, "db", get)
		return err == nil
	})
	f.start(launch{args: []string{"--trash-retention", "0"}})
	if restore.Wait() == nil {
		t.Fatal(out.String())
	}
	f.wantText(out.String(), "was deleted permanently", "the new claim has been deleted")
	f.awaitPurged(volume)
	f.wantNoPVs()
}

func TestReuse(t *testing.T) {
	f := newFixture(t)
	f.class("keep", retained, plainPaths)
	f.class("reuse", withParameters(map[string]string{"reuse": "true", "mode": "0700"}))
	f.plant(f.path("plain"), "the host's")
	f.must(os.Chmod(f.path("plain"), 0o751))
	f.start()
	var last *pv
	for range 2 {
		last = f.bound(f.claim("plain", inClass("reuse")))
		f.wantData(dirOf(last), "the host's")
		f.deleted(last)
	}
	if info, err := os.Stat(f.path("plain")); err != nil || info.Mode().Perm() != 0o751 {
		t.Fatalf("got %v, %v", info, err)
	}
	// Neither a stranded PV nor a discard can remove it, and a class without reuse does not get it.
	f.awaitGone(f.strandedPV(f.path("plain")))
	f.filled("plain")
	f.await("the orphan is listed under its last PV's name", func() bool { return f.awaitListed("plain", "Orphaned").Volume == last.Name })
	f.refused([]string{"discard", last.Name, "--yes"}, "never deletes it")
	f.wantData(f.path("plain"), "the host's")

	held := f.filled("held", inClass("keep"))
	f.deleteClaim("held")
	claim := f.claim("held", inClass("reuse"))
	f.awaitWarning(claim, "ProvisioningFailed", held.Name, "when that PV is deleted")
	f.deletePV(held)
	f.wantData(dirOf(f.bound(claim)), "held")
	f.filled("fresh", inClass("reuse"))
	f.keep(f.path("plain"), f.record("volumes", last.Name), f.path("held"), f.record("volumes", nameFor(claim)))
}

func TestANewNamespaceGetsAnEarlierOnesDataOnlyFromAnAdministrator(t *testing.T) {
	c := installed(t, node("n1"))
	volumes := map[string]*pv{}
	for _, name := range []string{"by-claim", "by-pv", "lost", "unasked"} {
		volumes[name] = c.filledOn("n1", c.claim(name, inClass("standard")))
	}
	c.class("keep", retained, plainPaths)
	c.class("reuse", withParameters(map[string]string{"reuse": "true"}))
	kept := c.filledOn("n1", c.claim("kept", inClass("keep")))
	c.kubectl("delete", "namespace", c.ns)
	c.deletePV(kept)
	c.awaitNoPVs()
	c.useNamespace(c.ns)
	claims := []*pvc{
		c.claim("by-claim", inClass("standard"), restoring("by-claim")),
		c.claim("by-pv", inClass("standard"), restoring(volumes["by-pv"].Name)),
		c.claim("lost", inClass("standard"), restoring(volumes["lost"].Name), func(c *pvc) { c.Spec.VolumeName = volumes["lost"].Name }),
	}
	for _, claim := range claims {
		c.awaitAnyWarning(claim, "ProvisioningFailed", "an earlier namespace", "restore "+volumes[claim.Name].Name)
	}
	c.awaitAnyWarning(c.claim("kept", inClass("reuse")), "ProvisioningFailed", "an earlier namespace")
	c.deleteClaim("kept")
	c.cli("discard", kept.Name, "--yes")
	// Each restore gives away only the volume that it names.
	for i, claim := range claims {
		if pvs := c.allPVs(); len(pvs) != i {
			t.Fatalf("after %d restores there are the PVs %v", i, pvs)
		}
		c.cli("restore", volumes[claim.Name].Name, "-n", c.ns, "--name", claim.Name)
		c.wantData(c.dir(c.pvOf(claim.Name)), claim.Name)
	}
	c.cli("restore", "unasked", "-n", c.ns)
	c.deleted(c.pvOf("unasked"))
	c.wantData(c.dir(c.bound(c.claim("unasked", inClass("standard"), restoring("unasked")))), "unasked")
}

func TestARestoredVolumeKeepsThePolicyRetain(t *testing.T) {
	f := stockWithExec(t)
	volume := f.filled("db")
	f.setPolicy(volume, v1.PersistentVolumeReclaimRetain)
	f.await("the agent has seen the policy", func() bool {
		record, _ := os.ReadFile(f.committed(volume))
		return strings.Contains(string(record), `"retain":true`)
	})
	f.deleteClaim("db")
	f.awaitReleased(volume)
	f.deletePV(volume)
	f.sh("sp export db -f db.tar && sp restore db && sp import imported -f db.tar")
	for _, name := range []string{"db", "imported"} {
		if got := f.pvOf(name); got.Spec.PersistentVolumeReclaimPolicy != v1.PersistentVolumeReclaimRetain {
			t.Fatalf("%s has %+v", name, got.Spec)
		}
		f.setPolicy(f.pvOf(name), v1.PersistentVolumeReclaimDelete)
	}
}
