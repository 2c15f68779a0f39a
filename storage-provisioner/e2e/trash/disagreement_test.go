//go:build linux

package trash

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func awaitData(f *Fixture, dir, want string) {
	f.Helper()
	f.Await(dir+" has its data", func() bool { return f.Exists(dir + "/data") })
	f.WantData(dir, want)
}

// awaitSweep waits until the agent has looked at its trash again, and has purged what is due.
func awaitSweep(f *Fixture) {
	f.Helper()
	volume := f.Deleted(f.Filled("swept"))
	age(f, volume, 2*time.Hour)
	f.AwaitPurged(volume)
}

func TestPVThatComesBackGetsItsDataFromTheTrash(t *testing.T) {
	f := NewFixture(t)
	f.Plant(f.Root+"/flat", "minikube's")
	flatClaim := f.Claim("flat")
	f.OldPV(flatClaim, f.Root+"/flat")
	flat := f.Bound(flatClaim)
	f.Start()
	volume, purged := f.Deleted(f.Filled("db")), f.Deleted(f.Filled("purged"))
	f.Deleted(flat)
	f.CLI("discard", purged.Name, "--yes")

	f.FromBackup(volume, "db")
	f.FromBackup(flat, "flat")
	awaitData(f, DirOf(volume), "db")
	awaitData(f, DirOf(flat), "minikube's")
	f.FindsNothing()
	f.WantTrashed(f.Deleted(volume), f.Deleted(flat))

	// Data that expired while the agent was away is still given back.
	f.Agent.Stop()
	f.FromBackup(volume, "db")
	age(f, volume, 2*time.Hour)
	age(f, flat, 2*time.Hour)
	f.Start()
	f.AwaitPurged(flat)
	awaitData(f, DirOf(volume), "db")

	f.AwaitWarning(f.FromBackup(purged, "purged"), "DirectoryMissing")
	f.Finds("directory-missing", f.NS+"/purged")
}

func TestPVThatComesBackToATakenPathIsAConflict(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	f.Class("plain", PlainPaths)
	old := f.Deleted(f.Filled("db", InClass("plain")))
	newClaim := f.Claim("db", InClass("plain"))
	newer := f.Bound(newClaim)
	f.Write(DirOf(newer), "newer")

	oldClaim := f.FromBackup(old, "from-backup")
	f.AwaitWarning(oldClaim, "VolumeConflict", newer.Name, "restore "+old.Name+" --name NAME")
	f.WantDoctorToReport("VolumeConflict", oldClaim)
	f.AwaitWarning(newClaim, "VolumeConflict", old.Name)
	f.Finds("volume-conflict", f.NS+"/db", f.NS+"/from-backup", old.Name, newer.Name)
	age(f, old, 2*time.Hour)
	awaitSweep(f)
	f.WantTrashed(old)
	f.WantText(f.CLI("volumes", "-n", f.NS), "\theld\t"+old.Name)
	f.Refused([]string{"discard", old.Name, "--yes"}, "PV "+old.Name)

	f.CLI("restore", old.Name, "--name", "rescued")
	f.WantData(DirOf(f.PVOf("rescued")), "db")
	f.Finds("volume-conflict")
	f.DeleteClaim("from-backup")
	f.AwaitGone(old)
	f.WantData(DirOf(newer), "newer")
	f.FindsNothing()

	// A directory that no record names is in the way too, until it is removed.
	blocked := f.Deleted(f.Filled("blocked"))
	f.Plant(DirOf(blocked), "made by hand")
	f.AwaitWarning(f.FromBackup(blocked, "blocked"), "VolumeConflict", "in the trash")
	f.WantData(DirOf(blocked), "made by hand")
	f.Must(os.RemoveAll(DirOf(blocked)))
	awaitData(f, DirOf(blocked), "blocked")
}

func awaitLost(f *Fixture, name string) *PVC {
	f.Helper()
	f.Await(name+" is Lost", func() bool { return f.Latest(NewClaim(name)).Status.Phase == v1.ClaimLost })
	return f.Latest(NewClaim(name))
}

func replaceByForce(f *Fixture, name string) *PVC {
	f.Helper()
	f.Do(Shell("kubectl get pvc -n " + f.NS + " " + name + " -o yaml | kubectl replace --force -f -"))
	return awaitLost(f, name)
}

func TestLostClaimHoldsItsDataAndIsRestored(t *testing.T) {
	f := NewFixture(t)
	f.Class("keep", Retained)
	f.Start()
	volume, given, foreign := f.Filled("db"), f.Filled("given-up"), f.Deleted(f.Filled("foreign"))
	lost := replaceByForce(f, "db")
	replaceByForce(f, "given-up")
	f.AwaitGone(volume, given)
	owner := f.NS
	f.UseNamespace(owner + "-other")
	thief := f.Claim("foreign", Restoring(foreign.Name), func(c *PVC) { c.Spec.VolumeName = foreign.Name })
	f.NS = owner
	for _, trashed := range []*PV{volume, given, foreign} {
		age(f, trashed, 2*time.Hour)
	}
	f.AwaitPurged(foreign)
	awaitSweep(f)
	f.WantTrashed(volume, given)
	f.Must(Admin.CoreV1().PersistentVolumeClaims(thief.Namespace).Delete(Ctx, thief.Name, AtOnce))

	// The retention starts again when the hold ends, also if the agent is away then.
	f.Agent.Stop()
	f.DeleteClaim("given-up")
	f.Start()
	awaitSweep(f)
	f.WantTrashed(given)

	f.Plant(DirOf(volume), "in the way")
	f.Keep(DirOf(volume))
	f.Cure(f.Finds("claim-lost", "restore"), lost)
	if f.WantData(DirOf(f.PVOf("db")), "db"); f.Latest(lost).UID != lost.UID || f.PVOf("db").Name != volume.Name {
		t.Fatalf("got %+v", f.Latest(lost))
	}
	f.FindsNothing()
	f.WantTrashed(f.Deleted(volume))

	kept := f.Filled("kept", InClass("keep"))
	lost = replaceByForce(f, "kept")
	f.Cure(f.Finds("claim-lost", "Released"), lost)
	f.WantData(DirOf(kept), "kept")
	f.SetPolicy(kept, v1.PersistentVolumeReclaimDelete)
}

// The agent's list still names the Lost claim when the second command begins.
func TestRestoreStraightAfterItsCure(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	volume := f.Filled("db")
	f.Committed(volume)
	f.DeletePV(volume)
	f.PatchPV(volume, `{"metadata":{"finalizers":null}}`)
	awaitLost(f, "db")
	f.Await("restore asks for the Lost claim to be deleted", func() bool {
		_, _, stderr := f.Run("restore", volume.Name, "--name", "again", "--dry-run")
		return strings.Contains(stderr, "Delete that claim first")
	})
	f.DeleteClaim("db")
	f.CLI("restore", volume.Name, "--name", "again")
	f.WantData(DirOf(f.PVOf("again")), "db")
}

// The agent is away while the objects vanish, so the disks are as after a rebuild of the cluster.
func TestReimportAfterARebuild(t *testing.T) {
	c := Installed(t, Node("n1"), Node("n2"))
	volume, onlyClaim := c.FilledOn("n1", c.Claim("ledger", InClass("standard"))), c.FilledFor("n2", "only-claim")
	saved := filepath.Join(c.Scratch, "saved.yaml")
	c.Do(Shell("kubectl get -n " + c.NS + " pvc/ledger pvc/only-claim pv/" + volume.Name + " -o yaml >" + saved))
	for _, agent := range c.Agents {
		agent.Stop()
	}
	c.DeleteWorkloads()
	for _, gone := range []*PV{volume, onlyClaim} {
		c.AwaitReleased(gone)
		c.DeletePV(gone)
		c.PatchPV(gone, `{"metadata":{"finalizers":null}}`)
		c.AwaitGone(gone)
	}
	c.Install("--trash-retention", "0")
	c.StartAgent("n1")
	c.StartAgent("n2")
	c.Kubectl("create", "-f", saved)
	c.AwaitGone(volume)
	awaitLost(c.Fixture, "ledger")
	awaitLost(c.Fixture, "only-claim")
	c.Finds("claim-lost", "restore ledger", "restore only-claim")
	c.Refused([]string{"restore", onlyClaim.Name, "--name", "other"}, "may still be using")

	c.WantText(c.CLI("restore", "--all"), "ledger is Bound", "only-claim is Bound")
	c.WantData(c.Dir(c.PVOf("ledger")), "ledger")
	c.WantData(c.Dir(c.PVOf("only-claim")), "only-claim")
	c.FindsNothing()
}

func TestOrphanStaysOneWhenItsRestoreDoesNotComplete(t *testing.T) {
	f := NewFixture(t)
	f.Class("keep", Retained)
	f.Start(Launch{Args: []string{"--trash-retention", "0"}})
	orphan := f.Filled("db", InClass("keep"))
	f.DeleteClaim("db")
	f.DeletePV(orphan)
	f.AwaitGone(orphan)

	awaitPolicy := func(active bool) {
		f.Await("the policy has changed", func() bool {
			_, err := Admin.CoreV1().PersistentVolumes().Create(Ctx, NewPV("probe", "/probe"),
				metav1.CreateOptions{DryRun: []string{"All"}})
			return (err != nil) == active
		})
	}
	removePolicy := func() {
		f.Kubectl("delete", "--ignore-not-found", "validatingadmissionpolicybinding,validatingadmissionpolicy",
			"reject-pvs")
		awaitPolicy(false)
	}
	f.Cleanup(removePolicy)
	f.Apply(DenyingPolicy("reject-pvs", "CREATE", "persistentvolumes", "false"))
	awaitPolicy(true)
	f.AwaitWarning(f.Claim("db", Restoring("db")), "ProvisioningFailed", "rejected the PV")
	f.DeleteClaim("db")
	removePolicy()
	f.AwaitListed("db", "Orphaned")

	// This time the PV is created, and the claim is deleted before Kubernetes can bind the two.
	f.Agent.Stop()
	claim := f.Claim("db", Restoring("db"))
	f.Await("the controller manager has annotated the claim", func() bool {
		return len(f.Latest(claim).Annotations) > 1
	})
	resume := f.PauseControllers()
	f.Start(Launch{Args: []string{"--trash-retention", "0"}})
	f.Await("the PV exists", func() bool { return f.PV(NameFor(claim)) != nil })
	if policy := f.PV(NameFor(claim)).Spec.PersistentVolumeReclaimPolicy; policy != v1.PersistentVolumeReclaimRetain {
		t.Fatalf("the volume of a class that retains came back with the policy %s", policy)
	}
	f.SetPolicy(f.PV(NameFor(claim)), v1.PersistentVolumeReclaimDelete)
	f.Kubectl("delete", "-n", f.NS, "pvc", "db", "--wait=false")
	f.Kubectl("patch", "-n", f.NS, "pvc", "db", "-p", `{"metadata":{"finalizers":null}}`)
	resume()
	f.AwaitNoPVs()
	f.WantData(DirOf(orphan), "db")

	// After a restore that did complete, the volume is reclaimed like any other.
	f.CLI("restore", "db", "-n", f.NS)
	f.WantData(DirOf(f.PVOf("db")), "db")
	f.SetPolicy(f.PVOf("db"), v1.PersistentVolumeReclaimDelete)
}

func copyTree(f *Fixture, from, to string) {
	f.Helper()
	f.Must(os.MkdirAll(to, 0o755))
	if out, err := exec.Command("cp", "-a", from+"/.", to).CombinedOutput(); err != nil {
		f.Fatalf("%v: %s", err, out)
	}
}

func TestCopyOfARootIsNotTheVolume(t *testing.T) {
	c := Installed(t, Node("n2"))
	c.Root = c.Hosts["n2"] + AddonRoot
	volumes := map[string]*PV{}
	for _, name := range []string{"db", "by-annotation", "first-release", "expired"} {
		volumes[name] = c.FilledFor("n2", name)
		c.Committed(volumes[name])
	}
	// The copy is on the node that sorts first.
	c.AddNode(Node("n1"))
	copied := c.Hosts["n1"] + AddonRoot
	copyTree(c.Fixture, c.Root, copied)
	record := filepath.Join(copied, MetaDir, "volumes", volumes["first-release"].Name+".json")
	data, err := os.ReadFile(record)
	c.Must(err)
	c.Must(os.WriteFile(record, []byte(strings.Replace(string(data), `,"node":"n2"`, "", 1)), 0o600))
	c.StartAgent("n1")
	for _, volume := range volumes {
		c.Write(c.Dir(volume), "newer")
	}
	c.Finds("root-copied", "n1", "n2", "root.json")

	c.Running["n2"].Stop()
	for name := range volumes {
		c.Release(name)
		c.AwaitReleased(volumes[name])
	}
	Pause()
	for name, volume := range volumes {
		if c.WantData(c.Hosts["n1"]+DirOf(volume), name); c.PV(volume.Name) == nil {
			t.Fatalf("n1 has deleted the PV of %s", name)
		}
	}
	c.StartAgent("n2")
	c.CLI("restore", "db", "-n", c.NS)
	c.WantData(c.Dir(c.PVOf("db")), "newer")
	c.WantData(c.Dir(c.Bound(c.Claim("by-annotation", InClass("standard"), Restoring("by-annotation")))), "newer")

	c.Refused([]string{"discard", volumes["first-release"].Name, "--yes"}, "--node", "on node n1", "on node n2")
	c.WantText(c.CLI("restore", "--all", "-n", c.NS), "is a copy of a volume that is in the trash on node n2",
		"nothing to restore")
	c.CLI("discard", "first-release", "-n", c.NS, "--node", "n2", "--yes")
	c.Refused([]string{"restore", "first-release", "-n", c.NS}, "--node", "on node n1")

	c.CLI("discard", "expired", "-n", c.NS, "--node", "n2", "--yes")
	c.Refused([]string{"restore", "expired", "-n", c.NS}, "--node", "a copy")
	c.CLI("restore", "expired", "-n", c.NS, "--node", "n1")
	own := c.PVOf("expired")
	c.WantData(c.Dir(own), "expired")
	c.Root = copied
	c.Committed(own)
	c.Root = c.Hosts["n2"] + AddonRoot

	// The cure gives n1's root an ID of its own. The volume that n1 serves stays healthy.
	c.Must(os.Remove(filepath.Join(copied, MetaDir, "root.json")))
	c.FindsNothing()
	for _, name := range []string{"db", "by-annotation", "first-release"} {
		c.CLI("discard", volumes[name].Name, "--node", "n1", "--yes")
	}
}

func TestBackupUnpackedOverAFreshRoot(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	old := f.Filled("old")
	f.Committed(old)
	backup := filepath.Join(f.Scratch, "backup")
	f.Must(os.Rename(f.Root, backup))
	claim := f.Claim("fresh")
	fresh := f.Bound(claim)
	f.Write(DirOf(fresh), "fresh")
	f.Committed(fresh)

	f.Agent.Stop()
	copyTree(f, backup, f.Root)
	f.Start()
	f.WantData(DirOf(f.Bound(f.Claim("copy", CloneOf("fresh")))), "fresh")
	f.AwaitListed("fresh", "Bound")
	f.FindsNothing()
	if warnings := f.Warnings(claim); len(warnings) > 0 {
		t.Fatalf("got %v", warnings)
	}
	f.WantTrashed(f.Deleted(fresh), f.Deleted(old))
}

func TestRestoreDoesNotGuessBetweenVolumesOfOneName(t *testing.T) {
	f := NewFixture(t)
	f.Class("keep", Retained)
	f.Start()
	withData, empty := f.Deleted(f.Filled("healed")), f.Deleted(f.Bound(f.Claim("healed")))
	f.Refused([]string{"restore", "healed", "-n", f.NS}, "is empty", withData.Name, empty.Name)
	f.CLI("restore", withData.Name)
	f.WantData(DirOf(f.PVOf("healed")), "healed")
	f.CLI("discard", empty.Name, "--yes")

	older, kept := f.Deleted(f.Filled("kept")), f.Filled("kept", InClass("keep"))
	f.DeleteClaim("kept")
	f.Refused([]string{"restore", "kept", "-n", f.NS}, "Retain", kept.Name, older.Name)
	f.SetPolicy(kept, v1.PersistentVolumeReclaimDelete)
	f.AwaitGone(kept)

	// Another PV keeps the newer volume from the trash for a while.
	f.Deleted(f.Filled("db"))
	newer := f.Filled("db")
	f.Write(DirOf(newer), "newer")
	obstacle := f.HandMadePV("obstacle", DirOf(newer)+"/sub")
	f.DeleteClaim("db")
	all := []string{"restore", "--all", "--include-trash", "-n", f.NS}
	f.Refused(append(all, "--dry-run", "--timeout", "1s"), "has not reached the trash yet",
		"Would restore "+f.NS+"/kept")
	restore := Command(all...)
	f.Must(restore.Start())
	time.Sleep(5 * time.Second) // longer than the command takes when it does not wait
	f.DeletePV(obstacle)
	f.Must(restore.Wait())
	f.WantData(DirOf(f.PVOf("db")), "newer")
	f.SetPolicy(f.PVOf("kept"), v1.PersistentVolumeReclaimDelete)
}
