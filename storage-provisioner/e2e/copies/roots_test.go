//go:build linux

package copies

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// newRootsRig has one agent with two roots, and the claim db in the first.
func newRootsRig(t *testing.T) (r moveRig, claim *PVC, first, second string) {
	r = moveRig{Addon: NewAddon(t, Node("n1")), through: map[string]*Proxy{}}
	first, second = r.Hosts["n1"]+AddonRoot, r.Scratch+"/disk"+AddonRoot
	r.flags = []string{"--root", second}
	r.start(TestBuild)
	r.Hosts["disk"] = r.Scratch + "/disk" // so that it is checked for leaks
	return r, r.filledOnN1("db"), first, second
}

// settledIn is settled, and returns the volume's root.
func (r moveRig) settledIn(claim *PVC) string {
	r.Helper()
	r.settled(claim)
	return r.PVOf(claim.Name).Annotations["storage-provisioner/root"]
}

func (r moveRig) oldCopiesIn(root string) []string {
	found, _ := filepath.Glob(root + "/" + MetaDir + "/trash/*_old-*/data")
	return found
}

// The agent proposes the move, makes two dry runs, accepts, deletes the PV, removes its finalizers, and creates it
// again after a dry run.
const proposes, accepts, deletes, creates = 1, 4, 5, 8

func TestAddonMoveBetweenRootsSurvivesAKillAtEachWrite(t *testing.T) {
	r, claim, from, to := newRootsRig(t)
	for nth := int32(proposes); nth <= creates; nth++ {
		await, before := r.stopAt("n1", nth), len(r.oldCopiesIn(from))
		move, _ := r.InBackground("move", "db", "--to-root", to)
		await()
		_ = move.Kill() // it may have failed already
		if nth%2 == 0 {
			r.Running["n1"].Kill()
		}
		if r.through["n1"].Apply(PassAll); nth%2 == 0 {
			r.restart("n1")
		}
		// While the move is only proposed, either root may be the first to change the annotation.
		if got := r.settledIn(claim); nth < accepts && got != from || nth > accepts && got != to {
			r.Fatalf("after a kill at write %d, the volume is in %s", nth, got)
		}
		r.Verb("move", "db", "--to-root", to)
		if got := r.settledIn(claim); got != to {
			r.Fatalf("running the command again has left the volume in %s", got)
		}
		r.Await("the original is in the trash", func() bool { return len(r.oldCopiesIn(from)) == before+1 })
		from, to = to, from
	}
}

func TestAddonMoveLosesNothingToARootThatHangsOrIsSwapped(t *testing.T) {
	r, claim, first, second := newRootsRig(t)
	dir := DirOf(r.PVOf("db"))
	r.Must(os.WriteFile(dir+"/large", bytes.Repeat([]byte{1}, 1<<20), 0o600))
	wantInFirst := func() {
		r.Helper()
		if got := r.settledIn(claim); got != first {
			r.Fatalf("the volume is in %s", got)
		}
	}
	awaitIn := func(root string) {
		r.Await("the move to "+root+" has ended", func() bool {
			record, _ := os.ReadFile(root + "/" + MetaDir + "/volumes/" + NameFor(claim) + ".json")
			return record != nil && !bytes.Contains(record, []byte("arrival"))
		})
	}
	// whileDown restarts the agent, with a disk taken out or put back in between.
	whileDown := func(script string) {
		r.Running["n1"].Kill()
		r.Sh(script)
		r.through["n1"].Apply(PassAll)
		r.restart("n1")
	}

	// The fence is lifted while the new root still hangs.
	r.Must(os.WriteFile(second+"/.block-writes", nil, 0o600))
	move, _ := r.InBackground("move", "db", "--to-root", second)
	r.Await("the copy is being made", func() bool {
		items, _ := filepath.Glob(second + "/" + MetaDir + "/trash/*/large")
		return items != nil
	})
	r.Must(move.Kill())
	wantInFirst()
	r.Must(os.Remove(second + "/.block-writes"))

	// The new root is swapped after it has accepted the volume, and comes back later.
	await := r.stopAt("n1", deletes)
	r.InBackground("move", "db", "--to-root", second)
	await()
	whileDown("mv disk taken")
	r.Await("the fence is lifted", func() bool { return r.Exists(dir + "/data") })
	whileDown("rm -r disk; mv taken disk")
	wantInFirst()

	// The old root misses the end of the move.
	await = r.stopAt("n1", creates)
	r.InBackground("move", "db", "--to-root", second)
	await()
	whileDown("mv n1 taken")
	awaitIn(second)
	whileDown("rm -r n1; mv taken n1")
	r.Await("the original is in the trash", func() bool { return len(r.oldCopiesIn(first)) == 1 })

	// The original does not expire while the new root is missing.
	whileDown("mv disk taken")
	r.AwaitDiagnosis("the old copy", func(d Diagnosis) bool { return Having(d.Notes, "old-copy-held", nil) >= 0 })
	r.RefusedIn("discard --yes "+r.SupersededID(r.oldCopiesIn(first)[0]), "is held in the trash")
	r.RefusedIn("move --from n1 --from-root "+first+" --to-root "+second, "do not delete the root "+first)

	// A root that was copied by hand has the same ID.
	whileDown("rm -r disk; mv taken disk; mv n1 taken; cp -a disk n1")
	r.RefusedIn("move db --to-root "+first, "a copy of that root")
	whileDown("rm -r n1; mv taken n1")

	// The PV is lost before the old root returns, so both roots have the volume of a Lost claim.
	await = r.stopAt("n1", creates)
	r.InBackground("move", "db", "--to-root", first)
	await()
	whileDown("mv disk taken")
	awaitIn(first)
	moved := r.PVOf("db")
	r.Write(DirOf(moved), "newer")
	r.Running["n1"].Kill()
	r.DeletePV(moved)
	r.PatchPV(moved, `{"metadata":{"finalizers":null}}`)
	whileDown("rm -r disk; mv taken disk")
	r.Await("the claim is Lost", func() bool { return r.Latest(claim).Status.Phase == v1.ClaimLost })
	r.Cure(r.FindsAmong("claim-lost"), claim)
	r.WantData(DirOf(r.PVOf("db")), "newer")
	// The stale copy does not stand in the way of a later move.
	r.Verb("move", "db", "--to-root", second)
	r.WantData(DirOf(r.PVOf("db")), "newer")
}

func TestAddonChangesADisk(t *testing.T) {
	const old, small = "/mnt/old", AddonRoot
	c := NewAddon(t, Node("n1"), Node("n2"))
	c.Roots = []string{small, old} // the node's disk is mounted at the first
	n1 := c.Boot("n1", WithDisk("512Mi"))
	n1.Needs("mkfs.xfs")
	c.Boot("n2")
	c.Install("--sized-volumes", "--root", old, "--root", small)
	c.StartAgent("n1", PodLaunch{Race: true})
	c.StartAgent("n2")
	c.AwaitDisks(4)
	c.ImageClass("xfs", map[string]string{"fsType": "xfs", "sparse": "true"})
	wantIn := func(node, root string, names ...string) {
		c.Helper()
		for _, name := range names {
			if volume := c.PVOf(name); NodeOf(volume) != node || !strings.HasPrefix(VolumeDir(volume), root+"/") {
				c.Fatalf("claim %s has %+v", name, volume)
			}
		}
	}
	data := c.Claim("data", InClass("local"), SentTo("n1"))
	wal := c.Claim("wal", InClass("xfs"), Asking("300Mi"), SentTo("n1"))
	c.FilledOn("n1", data)
	c.FilledOn("n1", wal)
	c.Bound(c.Claim("huge", InClass("sized"), RawDevice, Asking("500Mi"), SentTo("n1")))
	link := DeviceLinks + "/" + c.Bound(c.Claim("raw", InClass("sized"), RawDevice, Asking("4Mi"), SentTo("n1"))).Name
	raw := c.StartApp("raw", "raw", "")
	raw.Sh("printf raw | dd of=/dev/data conv=fsync")
	c.RefusedIn("move raw --to-root "+small, "in use by 1 pod (raw)")
	raw.Remove()

	c.RefusedIn("move data --to-root /mnt/new", `no root "/mnt/new"`, old, small)
	c.RefusedIn("move --from n1 --from-root /mnt --to-root "+small, `no root "/mnt"`, old, small)
	c.WantText(c.Verb("move", "data", "--to", "n1"), "already on node n1", "--to-root")
	c.WantText(c.Verb("move", "data", "--to-root", old+"/"), "already on the root "+old)

	// The pod's other volume stays where it is.
	c.Kubectl("cordon", "n1")
	c.Pod("app", "data", "", AlsoUsing("wal"))
	c.WantText(c.Verb("move", "data", "--to-root", small, "--dry-run"), "Would move", "to the root "+small)
	wantIn("n1", old, "data")
	c.SupersededID(c.Verb("move", "data", "--to-root", small))
	wantIn("n1", small, "data")
	wantIn("n1", old, "wal")
	c.Kubectl("delete", "pod", "app", "-n", c.NS)
	c.Kubectl("uncordon", "n1")

	// No pod can get the copy of a raw block volume while the move can still be cancelled.
	c.Apply(DenyingPolicy("no-accept", "UPDATE", "persistentvolumes",
		`!object.metadata.?annotations[?'storage-provisioner/move'].orValue('').contains('accepted')`))
	c.Await("the policy is in force", func() bool {
		_, err := Cluster("run", "kubectl", "annotate", "pv", filepath.Base(link), "--dry-run=server",
			"storage-provisioner/move=accepted")
		return err != nil
	})
	c.Running["n1"].Denied = true
	move, _ := c.InBackground("move", "raw", "--to-root", small)
	c.Await("the agent has tried to accept the copy", func() bool {
		return strings.Contains(c.Running["n1"].Logged(), "no-accept")
	})
	n1.Sh("test ! -L " + link)
	c.Must(move.Kill())
	c.Await("the move is cancelled", func() bool { return c.PVOf("raw").Annotations["storage-provisioner/move"] == "" })
	c.Kubectl("delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", "no-accept")
	raw = c.ScheduleApp("raw", "raw", "")
	raw.AwaitMount()
	raw.Sh("head -c 3 /dev/data | grep raw")
	raw.Remove()

	// One volume does not fit, so the old disk has to stay.
	empty := "move --from n1 --from-root " + old + " --to-root " + small
	c.RefusedIn(empty, "/huge", "free space", "stays on the root "+old, "1 of 3 volumes")
	wantIn("n1", old, "huge")
	c.Verb("move", "--from", "n1", "--from-root", old, "--to", "n2", "--to-root", small)
	wantIn("n2", small, "huge")
	wantIn("n1", small, "data", "wal", "raw")
	if said := c.CLI(strings.Fields(empty)...); strings.Contains(said, "PV ") {
		c.Fatalf("a volume of another root is listed: %s", said)
	}
	n1.WantAttached(2)
	raw = c.StartApp("raw", "raw", "")
	raw.Sh("head -c 3 /dev/data | grep raw")
	raw.Remove()

	// A volume works as before outside its class's root.
	c.Resize(wal, "320Mi")
	c.AwaitSize(wal, "320Mi")
	c.WantData(c.Dir(c.Bound(c.Claim("copy", InClass("local"), CloneOf("data")))), "data")
	for _, claim := range []*PVC{data, wal} {
		c.Verb("snapshot", claim.Name)
		c.Write(c.Dir(c.PVOf(claim.Name)), "changed")
		c.Verb("rollback", claim.Name)
		wantOn(c, "n1", claim)
	}
	c.AwaitUsage("data", c.Dir(c.PVOf("data")))
	c.FindsNothing()
	c.Verb("move", "wal", "--to", "n2")
	wantIn("n2", old, "wal")
	wantOn(c, "n2", wal)
	c.Deleted(c.PVOf("data"))
	c.Verb("restore", "data")
	wantIn("n1", small, "data")
	c.WantData(c.Dir(c.PVOf("data")), "data")
	c.Running["n1"].WantNoRace()
}

// These are the commands of the manual.
func TestAddonRenamesAClaimAndChangesItsClassAndSize(t *testing.T) {
	c := WithExec(t, Node("n1"))
	c.FilledOn("n1", c.Claim("db", InClass("local"), SentTo("n1")))
	run := func(script string) {
		c.Sh(strings.ReplaceAll(script, "kubectl", Checkout+"/.tools/bin/kubectl -n "+c.NS))
	}

	run("kubectl delete pvc db && sp restore db --name pg")
	c.WantData(c.Dir(c.PVOf("pg")), "db")

	for _, size := range []string{"64Mi", "32Mi"} {
		run("sp export pg -f pg.tar && kubectl delete pvc pg && sp import pg -f pg.tar --class sized --size " + size)
		c.Sh("rm pg.tar")
		volume := c.PVOf("pg")
		if c.WantData(c.Dir(volume), "db"); volume.Spec.StorageClassName != "sized" ||
			volume.Spec.Capacity.Storage().String() != size {
			c.Fatalf("got %+v", volume)
		}
	}
}
