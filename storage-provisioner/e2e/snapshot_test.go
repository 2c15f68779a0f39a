//go:build linux

package e2e

import (
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

func TestSnapshotRollbackAndReplaceUnderStockRights(t *testing.T) {
	f := stockWithExec(t)
	claim := f.claim("db", func(c *pvc) { c.Labels = map[string]string{"app.kubernetes.io/managed-by": "Helm"} })
	db := f.bound(claim)
	dir := dirOf(db)
	f.refusedIn("rollback db", "has no snapshot")
	f.write(dir, "seeded")
	f.verb("snapshot", "db", "--name", "seeded")
	f.write(dir, "second")
	f.verb("snapshot", "db")
	if snapshot := f.latest(newClaim("seeded")); len(snapshot.Labels)+len(snapshot.OwnerReferences) > 0 {
		f.Fatalf("got %+v", snapshot)
	}
	f.wantText(f.verb("volumes"), "SNAPSHOT\tSOURCE\tAGE", "seeded\tdb\t")
	f.refusedIn("snapshot db --name seeded", "already exists")
	f.verb("snapshot", "seeded", "--name", "nested")
	f.refusedIn("rollback db --to nested", "is not a snapshot of claim")
	f.refusedIn("rollback db --to seedd", "the nearest is seeded")

	f.write(dir, "changed")
	undo := f.supersededID(f.verb("rollback", "db"))
	f.wantData(dir, "second")
	for range 2 {
		f.write(dir, "spoilt")
		f.verb("rollback", "db", "--to", "seeded")
		f.wantData(dir, "seeded")
	}
	f.verb("restore", undo, "--replace")
	f.wantData(dir, "changed")
	f.awaitEvent(claim, "RolledBack")
	if f.pvOf("db").UID != db.UID {
		f.Fatal("the PV has changed")
	}

	// Only its ID chooses superseded data, also for the release's command.
	f.refusedIn("restore db --name other", "only superseded contents", undo)
	f.wantText(f.verb("restore", "--all", "--include-trash"), "nothing to restore")
	old := command("restore", "db", "--as", "other", "-n", f.ns)
	if old.Path = released; old.Run() == nil {
		f.Fatal("the release has restored superseded contents")
	}

	// A controller has created the deleted claim again, and its snapshot has outlived it.
	f.deleted(db)
	dir = dirOf(f.bound(f.claim("db")))
	f.refusedIn("restore db", "--replace")
	f.verb("restore", "db", "--replace")
	f.wantData(dir, "changed")
	f.verb("rollback", "db", "--to", "seeded")
	f.wantData(dir, "seeded")

	f.refusedIn("discard "+undo+" nothing --yes", "no deleted or orphaned volume")
	f.wantText(f.verb("discard", undo, db.Name, "--yes"), "Discarded "+undo, "Discarded "+db.Name)
	f.refusedIn("discard --all", "This removes:", "superseded by rollback", "nothing was discarded")
	f.verb("discard", "--all", "--yes")
	f.await("the trash is empty", func() bool { return f.sh("ls "+f.root+"/"+meta+"/trash") == "" })
}

func TestContentsOfMinikubesOwnVolumeAreReplaced(t *testing.T) {
	f := newFixture(t)
	claim := f.claim("old")
	f.plant(f.path("old"), "old")
	f.oldPV(claim, f.path("old"))
	f.bound(claim)
	f.start()
	f.servePlainExec(home, binary)
	f.awaitDisks(1)
	f.verb("snapshot", "old")
	f.write(f.path("old"), "changed")
	f.pod("app", "old", "", pinned(home), inStatefulSet)
	f.refusedIn("rollback old --restart-pods", "hostPath", "patch statefulset/db")
	f.must(admin.CoreV1().Pods(f.ns).Delete(ctx, "app", now))
	f.verb("rollback", "old")
	f.wantData(f.path("old"), "old")
}

func TestRollbackRestartsPodsBehindAFence(t *testing.T) {
	c := withExec(t, node("n1"))
	for _, class := range []string{"local", "sized"} {
		c.bound(c.claim(class, inClass(class), asking("16Mi"), sentTo("n1")))
		bare := c.startApp("bare", class, "")
		bare.sh("echo seeded >/data/state")
		c.verb("snapshot", class)
		bare.sh("echo changed >/data/state")
		c.refusedIn("rollback "+class, "in use by 1 pod (bare)", "delete pod bare", "--restart-pods")
		c.refusedIn("rollback "+class+" --restart-pods", "no controller")
		bare.remove()

		// The command is killed while it waits for the pod, and then the agent is.
		for _, killAgent := range []bool{false, true} {
			first := c.startApp("first", class, "", inStatefulSet)
			rollback, wait := c.inBackground("rollback", class, "--restart-pods")
			c.awaitTerminating("first")
			second := c.scheduleApp("second", class, "", inStatefulSet)
			if second.mount() == nil {
				c.Fatal("a pod has mounted a fenced volume")
			}
			first.sh("echo " + fmt.Sprint(killAgent) + " >/data/state")
			if killAgent {
				c.running["n1"].kill()
				if code, said := wait(); code != 1 || !strings.Contains(said, "The contents of claim "+c.ns+"/"+class+" are unchanged") {
					c.Fatalf("exit %d: %s", code, said)
				}
				c.startAgent("n1")
			} else {
				c.must(rollback.Kill())
			}
			second.awaitMount()
			c.wantText(second.sh("cat /data/state"), fmt.Sprint(killAgent))
			first.remove()
			second.remove()
		}

		first := c.startApp("first", class, "", inStatefulSet)
		_, wait := c.inBackground("rollback", class, "--restart-pods")
		c.awaitTerminating("first")
		second := c.scheduleApp("second", class, "", inStatefulSet)
		first.sh("echo last >/data/state")
		first.remove()
		code, said := wait()
		if c.must(second.mount()); code != 0 || second.sh("cat /data/state") != "seeded" {
			c.Fatalf("exit %d: %s", code, said)
		}
		second.remove()
		c.wantText(c.sh("sp export "+c.supersededID(said)+" -f - | tar -xO ./state"), "last")
	}
}

func TestTrashThatIsBeingRestoredOverAClaimIsNotPurgedEarly(t *testing.T) {
	c := newAddon(t, node("n1"))
	c.boot("n1", withDisk("128Mi")).serveExec()
	c.install()
	c.startAgent("n1")
	c.awaitDisks(1)
	earlier := c.bound(c.claim("db", inClass("standard")))
	c.sh("head -c 48M /dev/urandom >" + c.dir(earlier) + "/large")
	c.deleted(earlier)
	c.running["n1"].stop()
	c.nodes["n1"].sh("cd " + addonRoot + "/" + meta + "/trash; past=$(date -d '-30 minutes' +%s%N); for old in *; do mv $old ${past}_${old#*_}; done")
	c.startAgent("n1")
	c.bound(c.claim("db", inClass("standard")))
	c.awaitListed("db", "Trashed")

	// The copy takes the disk beyond the level at which old trash goes.
	c.startApp("app", "db", "", inStatefulSet)
	restore, wait := c.inBackground("restore", earlier.Name, "--replace", "--restart-pods")
	c.awaitTerminating("app")
	time.Sleep(3 * time.Second) // longer than the pause between two sweeps
	c.must(restore.Kill())
	wait()
	c.await("the copy is purged", func() bool { return len(strings.Fields(c.nodes["n1"].sh("ls "+addonRoot+"/"+meta+"/trash"))) <= 2 })
	if left := c.trashOf(c.hosts["n1"]+addonRoot, earlier); len(left) != 2 {
		c.Fatalf("the trash has %q of the source", left)
	}
}

// keepWriting changes a directory until stop is called.
func (f *fixture) keepWriting(dir string) (stop func()) {
	stopped := make(chan struct{})
	var writing sync.WaitGroup
	writing.Go(func() {
		for ; !isClosed(stopped); time.Sleep(time.Millisecond) {
			_ = os.WriteFile(dir+"/busy", []byte("x"), 0o644)
		}
	})
	stop = sync.OnceFunc(func() {
		close(stopped)
		writing.Wait()
	})
	f.Cleanup(stop)
	return stop
}

func TestACopyOfABusyVolumeIsOfOneInstantOrFails(t *testing.T) {
	f := stockWithExec(t)
	dir := dirOf(f.filled("db"))
	stop := f.keepWriting(dir)
	f.refusedIn("snapshot db --name busy", "keep changing", "--live", "No snapshot was created")
	f.wantNoClaim("busy")
	f.verb("snapshot", "db", "--name", "live", "--live")
	f.bound(f.claim("live-clone", cloneOf("db"), annotated("storage-provisioner/snapshot-mode", "live")))
	clone := f.claim("clone", cloneOf("db"))
	f.awaitWarning(clone, "ProvisioningFailed", "keep changing", "snapshot-mode=live")

	// The terminal is lost while the agent is slow. Under nohup, a command would inherit that SIGHUP is ignored.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	defer signal.Reset(syscall.SIGHUP)
	f.must(syscall.Kill(f.agent.pid, syscall.SIGSTOP))
	for name, lost := range map[string]syscall.Signal{"hung-up": syscall.SIGHUP, "killed": syscall.SIGKILL} {
		snapshot, wait := f.inBackground("snapshot", "db", "--name", name)
		f.await("the snapshot has a claim", func() bool {
			_, err := admin.CoreV1().PersistentVolumeClaims(f.ns).Get(ctx, name, get)
			return err == nil
		})
		f.must(snapshot.Signal(lost))
		wait()
	}
	f.must(syscall.Kill(f.agent.pid, syscall.SIGCONT))
	f.wantNoClaim("hung-up")
	killed := f.latest(newClaim("killed"))
	f.awaitWarning(killed, "ProvisioningFailed", "keep changing", "failed for good")

	stop()
	f.write(dir, "broken")
	f.wantData(dirOf(f.bound(clone)), "broken")
	f.await("the failed snapshot has let go of its source", func() bool { return !f.exists(f.record("pending", nameFor(killed))) })
	f.verb("rollback", "db", "--to", "live")
	f.wantData(dir, "db")
	f.refusedIn("rollback db", "killed")

	// A snapshot that has to wait has the time of its data.
	f.agent.stop()
	late := f.claim("late", cloneOf("db"), annotated("storage-provisioner/snapshot-of", "db"))
	written := time.Now()
	f.start()
	f.bound(late)
	taken, err := time.Parse(time.RFC3339, f.latest(late).Annotations["storage-provisioner/snapshot-time"])
	if err != nil || taken.Before(written) || taken.After(time.Now()) {
		t.Fatalf("the snapshot of data from %v has the time %v (%v)", written, taken, err)
	}
}

func TestAClaimThatACommandCreatesGetsOnlyItsOwnPV(t *testing.T) {
	f := stockWithExec(t)
	f.filled("db")
	f.deleted(f.filled("deleted"))
	f.plant(f.scratch+"/theirs", "another namespace's")
	theirs := f.handMadePV("theirs", f.scratch+"/theirs", func(v *pv) {
		v.Spec.StorageClassName, v.Spec.PersistentVolumeReclaimPolicy = "standard", v1.PersistentVolumeReclaimDelete
	})
	f.await("their PV is Available", func() bool { return f.pv(theirs.Name).Status.Phase == v1.VolumeAvailable })
	f.sh("sp snapshot db --name snapshot && sp restore deleted && sp export db -f db.tar && sp import imported -f db.tar")
	for name, data := range map[string]string{"snapshot": "db", "deleted": "deleted", "imported": "db"} {
		f.wantData(dirOf(f.pvOf(name)), data)
	}
	// The PV does fit these claims.
	if got := f.bound(f.claim("ordinary")); got.Name != theirs.Name {
		t.Fatalf("an ordinary claim got %s", got.Name)
	}
	f.setPolicy(theirs, v1.PersistentVolumeReclaimRetain)
	f.deletePV(theirs)
}
