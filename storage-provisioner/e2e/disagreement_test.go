//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// asBackedUp returns a PV and its claim as Velero creates them: with no UIDs, and not yet bound.
func asBackedUp(volume *pv) (*pv, *pvc) {
	saved, ref := volume.DeepCopy(), volume.Spec.ClaimRef
	saved.ResourceVersion, saved.UID, saved.Spec.ClaimRef = "", "", &v1.ObjectReference{Namespace: ref.Namespace, Name: ref.Name}
	return saved, newClaim(ref.Name, inClass(volume.Spec.StorageClassName), func(c *pvc) { c.Spec.VolumeName = volume.Name })
}

// fromBackup creates a deleted PV and its claim again, and waits until they are Bound.
func (f *fixture) fromBackup(volume *pv, claimName string) *pvc {
	f.Helper()
	saved, claim := asBackedUp(volume)
	saved.Spec.ClaimRef.Name, claim.Name = claimName, claimName
	f.do(admin.CoreV1().PersistentVolumes().Create(ctx, saved, create))
	claim, err := admin.CoreV1().PersistentVolumeClaims(f.ns).Create(ctx, claim, create)
	f.must(err)
	f.bound(claim)
	return claim
}

func (f *fixture) awaitData(dir, want string) {
	f.Helper()
	f.await(dir+" has its data", func() bool { return f.exists(dir + "/data") })
	f.wantData(dir, want)
}

// awaitSweep waits until the agent has looked at its trash again, and has purged what is due.
func (f *fixture) awaitSweep() {
	f.Helper()
	volume := f.deleted(f.filled("swept"))
	f.age(volume, 2*time.Hour)
	f.awaitPurged(volume)
}

func TestPVThatComesBackGetsItsDataFromTheTrash(t *testing.T) {
	f := newFixture(t)
	f.plant(f.root+"/flat", "minikube's")
	flatClaim := f.claim("flat")
	f.oldPV(flatClaim, f.root+"/flat")
	flat := f.bound(flatClaim)
	f.start()
	volume, purged := f.deleted(f.filled("db")), f.deleted(f.filled("purged"))
	f.deleted(flat)
	f.cli("discard", purged.Name, "--yes")

	f.fromBackup(volume, "db")
	f.fromBackup(flat, "flat")
	f.awaitData(dirOf(volume), "db")
	f.awaitData(dirOf(flat), "minikube's")
	f.findsNothing()
	f.wantTrashed(f.deleted(volume), f.deleted(flat))

	// Data that expired while the agent was away is still given back.
	f.agent.stop()
	f.fromBackup(volume, "db")
	f.age(volume, 2*time.Hour)
	f.age(flat, 2*time.Hour)
	f.start()
	f.awaitPurged(flat)
	f.awaitData(dirOf(volume), "db")

	f.awaitWarning(f.fromBackup(purged, "purged"), "DirectoryMissing")
	f.finds("directory-missing", f.ns+"/purged")
}

func TestPVThatComesBackToATakenPathIsAConflict(t *testing.T) {
	f := newFixture(t)
	f.start()
	f.class("plain", plainPaths)
	old := f.deleted(f.filled("db", inClass("plain")))
	newClaim := f.claim("db", inClass("plain"))
	newer := f.bound(newClaim)
	f.write(dirOf(newer), "newer")

	oldClaim := f.fromBackup(old, "from-backup")
	f.awaitWarning(oldClaim, "VolumeConflict", newer.Name, "restore "+old.Name+" --as NAME")
	f.awaitWarning(newClaim, "VolumeConflict", old.Name)
	f.finds("volume-conflict", f.ns+"/db", f.ns+"/from-backup", old.Name, newer.Name)
	f.age(old, 2*time.Hour)
	f.awaitSweep()
	f.wantTrashed(old)
	f.wantText(f.cli("volumes", "-n", f.ns), "\theld\t"+old.Name)
	f.refused([]string{"discard", old.Name, "--yes"}, "PV "+old.Name)

	f.cli("restore", old.Name, "--as", "rescued")
	f.wantData(dirOf(f.pvOf("rescued")), "db")
	f.finds("volume-conflict")
	f.deleteClaim("from-backup")
	f.awaitGone(old)
	f.wantData(dirOf(newer), "newer")
	f.findsNothing()

	// A directory that no record names is in the way too, until it is removed.
	blocked := f.deleted(f.filled("blocked"))
	f.plant(dirOf(blocked), "made by hand")
	f.awaitWarning(f.fromBackup(blocked, "blocked"), "VolumeConflict", "in the trash")
	f.wantData(dirOf(blocked), "made by hand")
	f.must(os.RemoveAll(dirOf(blocked)))
	f.awaitData(dirOf(blocked), "blocked")
}

func (f *fixture) awaitLost(name string) *pvc {
	f.Helper()
	f.await(name+" is Lost", func() bool { return f.latest(newClaim(name)).Status.Phase == v1.ClaimLost })
	return f.latest(newClaim(name))
}

func (f *fixture) replaceByForce(name string) *pvc {
	f.Helper()
	f.do(shell("kubectl get pvc -n " + f.ns + " " + name + " -o yaml | kubectl replace --force -f -"))
	return f.awaitLost(name)
}

func TestLostClaimHoldsItsDataAndIsRestored(t *testing.T) {
	f := newFixture(t)
	f.class("keep", retained)
	f.start()
	volume, given, foreign := f.filled("db"), f.filled("given-up"), f.deleted(f.filled("foreign"))
	lost := f.replaceByForce("db")
	f.replaceByForce("given-up")
	f.awaitGone(volume, given)
	owner := f.ns
	f.useNamespace(owner + "-other")
	thief := f.claim("foreign", restoring(foreign.Name), func(c *pvc) { c.Spec.VolumeName = foreign.Name })
	f.ns = owner
	for _, trashed := range []*pv{volume, given, foreign} {
		f.age(trashed, 2*time.Hour)
	}
	f.awaitPurged(foreign)
	f.awaitSweep()
	f.wantTrashed(volume, given)
	f.must(admin.CoreV1().PersistentVolumeClaims(thief.Namespace).Delete(ctx, thief.Name, now))

	// The retention starts again when the hold ends, also if the agent is away then.
	f.agent.stop()
	f.deleteClaim("given-up")
	f.start()
	f.awaitSweep()
	f.wantTrashed(given)

	f.plant(dirOf(volume), "in the way")
	f.keep(dirOf(volume))
	f.cure(f.finds("claim-lost", "restore"), lost)
	if f.wantData(dirOf(f.pvOf("db")), "db"); f.latest(lost).UID != lost.UID || f.pvOf("db").Name != volume.Name {
		t.Fatalf("got %+v", f.latest(lost))
	}
	f.findsNothing()
	f.wantTrashed(f.deleted(volume))

	kept := f.filled("kept", inClass("keep"))
	lost = f.replaceByForce("kept")
	f.cure(f.finds("claim-lost", "Released"), lost)
	f.wantData(dirOf(kept), "kept")
	f.setPolicy(kept, v1.PersistentVolumeReclaimDelete)
}

// The agent's list still names the Lost claim when the second command begins.
func TestRestoreStraightAfterItsCure(t *testing.T) {
	f := newFixture(t)
	f.start()
	volume := f.filled("db")
	f.committed(volume)
	f.deletePV(volume)
	f.patchPV(volume, `{"metadata":{"finalizers":null}}`)
	f.awaitLost("db")
	f.await("restore asks for the Lost claim to be deleted", func() bool {
		_, _, stderr := f.run("restore", volume.Name, "--as", "again", "--dry-run")
		return strings.Contains(stderr, "Delete that claim first")
	})
	f.deleteClaim("db")
	f.cli("restore", volume.Name, "--as", "again")
	f.wantData(dirOf(f.pvOf("again")), "db")
}

// The agent is away while the objects vanish, so the disks are as after a rebuild of the cluster.
func TestReimportAfterARebuild(t *testing.T) {
	c := installed(t, node("n1"), node("n2"))
	volume, onlyClaim := c.filledOn("n1", c.claim("ledger", inClass("standard"))), c.filledFor("n2", "only-claim")
	saved := filepath.Join(c.scratch, "saved.yaml")
	c.do(shell("kubectl get -n " + c.ns + " pvc/ledger pvc/only-claim pv/" + volume.Name + " -o yaml >" + saved))
	for _, agent := range c.agents {
		agent.stop()
	}
	c.deleteWorkloads()
	for _, gone := range []*pv{volume, onlyClaim} {
		c.awaitReleased(gone)
		c.deletePV(gone)
		c.patchPV(gone, `{"metadata":{"finalizers":null}}`)
		c.awaitGone(gone)
	}
	c.install("--trash-retention", "0")
	c.startAgent("n1")
	c.startAgent("n2")
	c.kubectl("create", "-f", saved)
	c.awaitGone(volume)
	c.awaitLost("ledger")
	c.awaitLost("only-claim")
	c.finds("claim-lost", "restore ledger", "restore only-claim")
	c.refused([]string{"restore", onlyClaim.Name, "--as", "other"}, "may still be using")

	c.wantText(c.cli("restore", "--all"), "ledger is Bound", "only-claim is Bound")
	c.wantData(c.dir(c.pvOf("ledger")), "ledger")
	c.wantData(c.dir(c.pvOf("only-claim")), "only-claim")
	c.findsNothing()
}

const rejectPVs = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: reject-pvs}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [persistentvolumes]}]}
  validations: [{expression: "false"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: reject-pvs}
spec: {policyName: reject-pvs, validationActions: [Deny]}
`

func TestOrphanStaysOneWhenItsRestoreDoesNotComplete(t *testing.T) {
	f := newFixture(t)
	f.class("keep", retained)
	f.start(launch{args: []string{"--trash-retention", "0"}})
	orphan := f.filled("db", inClass("keep"))
	f.deleteClaim("db")
	f.deletePV(orphan)
	f.awaitGone(orphan)

	awaitPolicy := func(active bool) {
		f.await("the policy has changed", func() bool {
			_, err := admin.CoreV1().PersistentVolumes().Create(ctx, newPV("probe", "/probe"), metav1.CreateOptions{DryRun: []string{"All"}})
			return (err != nil) == active
		})
	}
	removePolicy := func() {
		f.kubectl("delete", "--ignore-not-found", "validatingadmissionpolicybinding,validatingadmissionpolicy", "reject-pvs")
		awaitPolicy(false)
	}
	f.Cleanup(removePolicy)
	f.apply(rejectPVs)
	awaitPolicy(true)
	f.awaitWarning(f.claim("db", restoring("db")), "ProvisioningFailed", "rejected the PV")
	f.deleteClaim("db")
	removePolicy()
	f.awaitListed("db", "Orphaned")

	// This time the PV is created, and the claim is deleted before Kubernetes can bind the two.
	f.agent.stop()
	claim := f.claim("db", restoring("db"))
	f.await("the controller manager has annotated the claim", func() bool { return len(f.latest(claim).Annotations) > 1 })
	resume := f.pauseControllers()
	f.start(launch{args: []string{"--trash-retention", "0"}})
	f.await("the PV exists", func() bool { return f.pv(nameFor(claim)) != nil })
	if policy := f.pv(nameFor(claim)).Spec.PersistentVolumeReclaimPolicy; policy != v1.PersistentVolumeReclaimRetain {
		t.Fatalf("the volume of a class that retains came back with the policy %s", policy)
	}
	f.setPolicy(f.pv(nameFor(claim)), v1.PersistentVolumeReclaimDelete)
	f.kubectl("delete", "-n", f.ns, "pvc", "db", "--wait=false")
	f.kubectl("patch", "-n", f.ns, "pvc", "db", "-p", `{"metadata":{"finalizers":null}}`)
	resume()
	f.awaitNoPVs()
	f.wantData(dirOf(orphan), "db")

	// After a restore that did complete, the volume is reclaimed like any other.
	f.cli("restore", "db", "-n", f.ns)
	f.wantData(dirOf(f.pvOf("db")), "db")
	f.setPolicy(f.pvOf("db"), v1.PersistentVolumeReclaimDelete)
}

func (f *fixture) copyTree(from, to string) {
	f.Helper()
	f.must(os.MkdirAll(to, 0o755))
	if out, err := exec.Command("cp", "-a", from+"/.", to).CombinedOutput(); err != nil {
		f.Fatalf("%v: %s", err, out)
	}
}

func TestCopyOfARootIsNotTheVolume(t *testing.T) {
	c := installed(t, node("n2"))
	c.root = c.hosts["n2"] + addonRoot
	volumes := map[string]*pv{}
	for _, name := range []string{"db", "by-annotation", "first-release", "expired"} {
		volumes[name] = c.filledFor("n2", name)
		c.committed(volumes[name])
	}
	// The copy is on the node that sorts first.
	c.addNode(node("n1"))
	copied := c.hosts["n1"] + addonRoot
	c.copyTree(c.root, copied)
	record := filepath.Join(copied, meta, "volumes", volumes["first-release"].Name+".json")
	data, err := os.ReadFile(record)
	c.must(err)
	c.must(os.WriteFile(record, []byte(strings.Replace(string(data), `,"node":"n2"`, "", 1)), 0o600))
	c.startAgent("n1")
	for _, volume := range volumes {
		c.write(c.dir(volume), "newer")
	}
	c.finds("root-copied", "n1", "n2", "root.json")

	c.running["n2"].stop()
	for name := range volumes {
		c.release(name)
		c.awaitReleased(volumes[name])
	}
	pause()
	for name, volume := range volumes {
		if c.wantData(c.hosts["n1"]+dirOf(volume), name); c.pv(volume.Name) == nil {
			t.Fatalf("n1 has deleted the PV of %s", name)
		}
	}
	c.startAgent("n2")
	c.cli("restore", "db", "-n", c.ns)
	c.wantData(c.dir(c.pvOf("db")), "newer")
	c.wantData(c.dir(c.bound(c.claim("by-annotation", inClass("standard"), restoring("by-annotation")))), "newer")

	c.refused([]string{"discard", volumes["first-release"].Name, "--yes"}, "--node", "on node n1", "on node n2")
	c.wantText(c.cli("restore", "--all", "-n", c.ns), "is a copy of a volume that is in the trash on node n2", "nothing to restore")
	c.cli("discard", "first-release", "-n", c.ns, "--node", "n2", "--yes")
	c.refused([]string{"restore", "first-release", "-n", c.ns}, "--node", "on node n1")

	c.cli("discard", "expired", "-n", c.ns, "--node", "n2", "--yes")
	c.refused([]string{"restore", "expired", "-n", c.ns}, "--node", "a copy")
	c.cli("restore", "expired", "-n", c.ns, "--node", "n1")
	own := c.pvOf("expired")
	c.wantData(c.dir(own), "expired")

	// The cure gives n1's root an ID of its own. The volume that n1 serves stays healthy.
	c.must(os.Remove(filepath.Join(copied, meta, "root.json")))
	c.findsNothing()
	for _, name := range []string{"db", "by-annotation", "first-release"} {
		c.cli("discard", volumes[name].Name, "--node", "n1", "--yes")
	}
}

func TestBackupUnpackedOverAFreshRoot(t *testing.T) {
	f := newFixture(t)
	f.start()
	old := f.filled("old")
	f.committed(old)
	backup := filepath.Join(f.scratch, "backup")
	f.must(os.Rename(f.root, backup))
	claim := f.claim("fresh")
	fresh := f.bound(claim)
	f.write(dirOf(fresh), "fresh")
	f.committed(fresh)

	f.agent.stop()
	f.copyTree(backup, f.root)
	f.start()
	f.wantData(dirOf(f.bound(f.claim("copy", cloneOf("fresh")))), "fresh")
	f.awaitListed("fresh", "Bound")
	f.findsNothing()
	if warnings := f.warnings(claim); len(warnings) > 0 {
		t.Fatalf("got %v", warnings)
	}
	f.wantTrashed(f.deleted(fresh), f.deleted(old))
}

func TestRestoreDoesNotGuessBetweenVolumesOfOneName(t *testing.T) {
	f := newFixture(t)
	f.class("keep", retained)
	f.start()
	withData, empty := f.deleted(f.filled("healed")), f.deleted(f.bound(f.claim("healed")))
	f.refused([]string{"restore", "healed", "-n", f.ns}, "is empty", withData.Name, empty.Name)
	f.cli("restore", withData.Name)
	f.wantData(dirOf(f.pvOf("healed")), "healed")
	f.cli("discard", empty.Name, "--yes")

	older, kept := f.deleted(f.filled("kept")), f.filled("kept", inClass("keep"))
	f.deleteClaim("kept")
	f.refused([]string{"restore", "kept", "-n", f.ns}, "Retain", kept.Name, older.Name)
	f.setPolicy(kept, v1.PersistentVolumeReclaimDelete)
	f.awaitGone(kept)

	// Another PV keeps the newer volume from the trash for a while.
	f.deleted(f.filled("db"))
	newer := f.filled("db")
	f.write(dirOf(newer), "newer")
	obstacle := f.handMadePV("obstacle", dirOf(newer)+"/sub")
	f.deleteClaim("db")
	all := []string{"restore", "--all", "--include-trash", "-n", f.ns}
	f.refused(append(all, "--dry-run", "--timeout", "1s"), "has not reached the trash yet", "Would restore "+f.ns+"/kept")
	restore := command(all...)
	f.must(restore.Start())
	time.Sleep(5 * time.Second) // longer than the command takes when it does not wait
	f.deletePV(obstacle)
	f.must(restore.Wait())
	f.wantData(dirOf(f.pvOf("db")), "newer")
	f.setPolicy(f.pvOf("kept"), v1.PersistentVolumeReclaimDelete)
}
