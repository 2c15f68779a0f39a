//go:build linux

package copies

import (
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestContentsOfMinikubesOwnVolumeAreReplaced(t *testing.T) {
	f := NewFixture(t)
	claim := f.Claim("old")
	f.Plant(f.Path("old"), "old")
	f.OldPV(claim, f.Path("old"))
	f.Bound(claim)
	f.Start()
	f.AwaitDisks(1)
	f.Verb("snapshot", "old")
	f.Write(f.Path("old"), "changed")
	f.Pod("app", "old", "", Pinned(Home), InStatefulSet)
	f.RefusedIn("rollback old --restart-pods", "hostPath", "patch statefulset/db")
	f.Must(Admin.CoreV1().Pods(f.NS).Delete(Ctx, "app", AtOnce))
	f.Verb("rollback", "old")
	f.WantData(f.Path("old"), "old")

	// The kubelet would give a pod that comes meanwhile the fence's file.
	f.Sh("mkfifo pipe; head -c 8M /dev/urandom >large; tar -cf large.tar large")
	_, wait := f.InBackground("import", "old", "--replace", "-f", f.Scratch+"/pipe")
	pipe, err := os.OpenFile(f.Scratch+"/pipe", os.O_WRONLY, 0)
	f.Must(err)
	f.Do(pipe.Write(f.Read(f.Scratch + "/large.tar")[:6<<20]))
	f.Pod("late", "old", "", Pinned(Home))
	f.Do(pipe.Write(f.Read(f.Scratch + "/large.tar")[6<<20:]))
	f.Must(pipe.Close())
	_, said := wait()
	f.WantText(said, "pod late has just started, and may have an empty file", "kubectl -n "+f.NS+" delete pod late")
}

func TestRollbackRestartsPodsBehindAFence(t *testing.T) {
	c := WithExec(t, Node("n1"))
	for _, class := range []string{"local", "sized"} {
		c.Bound(c.Claim(class, InClass(class), Asking("16Mi"), SentTo("n1")))
		bare := c.StartApp("bare", class, "")
		bare.Sh("echo seeded >/data/state")
		c.Verb("snapshot", class)
		bare.Sh("echo changed >/data/state")
		c.RefusedIn("rollback "+class, "in use by 1 pod (bare)", "delete pod bare", "--restart-pods")
		c.RefusedIn("rollback "+class+" --restart-pods", "no controller")
		bare.Remove()

		// The command is killed while it waits for the pod, and then the agent is.
		for _, killAgent := range []bool{false, true} {
			first := c.StartApp("first", class, "", InStatefulSet)
			rollback, wait := c.InBackground("rollback", class, "--restart-pods")
			c.AwaitTerminating("first")
			second := c.ScheduleApp("second", class, "", InStatefulSet)
			if second.Mount() == nil {
				c.Fatal("a pod has mounted a fenced volume")
			}
			first.Sh("echo " + fmt.Sprint(killAgent) + " >/data/state")
			if killAgent {
				c.Running["n1"].Kill()
				if code, said := wait(); code != 1 ||
					!strings.Contains(said, "The contents of claim "+c.NS+"/"+class+" are unchanged") {
					c.Fatalf("exit %d: %s", code, said)
				}
				c.StartAgent("n1")
			} else {
				c.Must(rollback.Kill())
			}
			second.AwaitMount()
			c.WantText(second.Sh("cat /data/state"), fmt.Sprint(killAgent))
			first.Remove()
			second.Remove()
		}

		first := c.StartApp("first", class, "", InStatefulSet)
		_, wait := c.InBackground("rollback", class, "--restart-pods")
		c.AwaitTerminating("first")
		second := c.ScheduleApp("second", class, "", InStatefulSet)
		first.Sh("echo last >/data/state")
		first.Remove()
		code, said := wait()
		if c.Must(second.Mount()); code != 0 || second.Sh("cat /data/state") != "seeded" {
			c.Fatalf("exit %d: %s", code, said)
		}
		second.Remove()
		c.WantText(c.Sh("sp export "+c.SupersededID(said)+" -f - | tar -xO ./state"), "last")
	}
}

func TestTrashThatIsBeingRestoredOverAClaimIsNotPurgedEarly(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	c.Boot("n1", WithDisk("128Mi"))
	c.Install()
	c.StartAgent("n1")
	c.AwaitDisks(1)
	earlier := c.Bound(c.Claim("db", InClass("standard")))
	c.Sh("head -c 48M /dev/urandom >" + c.Dir(earlier) + "/large")
	c.Deleted(earlier)
	c.Running["n1"].Stop()
	c.Nodes["n1"].AgeTrash(AddonRoot, 30*time.Minute)
	c.StartAgent("n1")
	c.Bound(c.Claim("db", InClass("standard")))
	c.AwaitListed("db", "Trashed")

	// The copy takes the disk beyond the level at which old trash goes.
	c.StartApp("app", "db", "", InStatefulSet)
	restore, wait := c.InBackground("restore", earlier.Name, "--replace", "--restart-pods")
	c.AwaitTerminating("app")
	Pause()
	c.Must(restore.Kill())
	wait()
	c.Await("the copy is purged", func() bool {
		return len(strings.Fields(c.Nodes["n1"].Sh("ls "+AddonRoot+"/"+MetaDir+"/trash"))) <= 2
	})
	if left := c.TrashOf(c.Hosts["n1"]+AddonRoot, earlier); len(left) != 2 {
		c.Fatalf("the trash has %q of the source", left)
	}
}

func TestACopyOfABusyVolumeIsOfOneInstantOrFails(t *testing.T) {
	f := StockWithExec(t)
	dir := DirOf(f.Filled("db"))
	stop := f.KeepWriting(dir)
	f.RefusedIn("snapshot db --name busy", "keep changing", "--live", "No snapshot was created")
	f.WantNoClaim("busy")
	f.Verb("snapshot", "db", "--name", "live", "--live")
	f.Bound(f.Claim("live-clone", CloneOf("db"), Annotated("storage-provisioner/snapshot-mode", "live")))
	clone := f.Claim("clone", CloneOf("db"))
	f.AwaitWarning(clone, "ProvisioningFailed", "keep changing", "snapshot-mode=live")

	// The terminal is lost while the agent is slow. Under nohup, a command would inherit that SIGHUP is ignored.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	defer signal.Reset(syscall.SIGHUP)
	f.Agent.Suspend()
	for name, lost := range map[string]syscall.Signal{"hung-up": syscall.SIGHUP, "killed": syscall.SIGKILL} {
		snapshot, wait := f.InBackground("snapshot", "db", "--name", name)
		f.Await("the snapshot has a claim", func() bool {
			_, err := Admin.CoreV1().PersistentVolumeClaims(f.NS).Get(Ctx, name, Get)
			return err == nil
		})
		f.Must(snapshot.Signal(lost))
		wait()
	}
	f.Must(syscall.Kill(f.Agent.PID, syscall.SIGCONT))
	f.WantNoClaim("hung-up")
	killed := f.Latest(NewClaim("killed"))
	f.AwaitWarning(killed, "ProvisioningFailed", "keep changing", "failed for good")

	stop()
	f.Write(dir, "broken")
	f.WantData(DirOf(f.Bound(clone)), "broken")
	f.Await("the failed snapshot has let go of its source", func() bool {
		return !f.Exists(f.Record("pending", NameFor(killed)))
	})
	f.Verb("rollback", "db", "--to", "live")
	f.WantData(dir, "db")
	f.RefusedIn("rollback db", "killed")

	// A snapshot that has to wait has the time of its data.
	f.Agent.Stop()
	late := f.Claim("late", CloneOf("db"), Annotated("storage-provisioner/snapshot-of", "db"))
	written := time.Now()
	f.Start()
	f.Bound(late)
	taken, err := time.Parse(time.RFC3339, f.Latest(late).Annotations["storage-provisioner/snapshot-time"])
	if err != nil || taken.Before(written) || taken.After(time.Now()) {
		t.Fatalf("the snapshot of data from %v has the time %v (%v)", written, taken, err)
	}
}

func TestAClaimThatACommandCreatesGetsOnlyItsOwnPV(t *testing.T) {
	f := StockWithExec(t)
	f.Filled("db")
	f.Deleted(f.Filled("deleted"))
	f.Plant(f.Scratch+"/theirs", "another namespace's")
	theirs := f.HandMadePV("theirs", f.Scratch+"/theirs", func(v *PV) {
		v.Spec.StorageClassName, v.Spec.PersistentVolumeReclaimPolicy = "standard", v1.PersistentVolumeReclaimDelete
	})
	f.Await("their PV is Available", func() bool { return f.PV(theirs.Name).Status.Phase == v1.VolumeAvailable })
	f.Sh(
		"sp snapshot db --name snapshot && sp restore deleted && sp export db -f db.tar && sp import imported -f db.tar")
	for name, data := range map[string]string{"snapshot": "db", "deleted": "deleted", "imported": "db"} {
		f.WantData(DirOf(f.PVOf(name)), data)
	}
	// The PV does fit these claims.
	if got := f.Bound(f.Claim("ordinary")); got.Name != theirs.Name {
		t.Fatalf("an ordinary claim got %s", got.Name)
	}
	f.SetPolicy(theirs, v1.PersistentVolumeReclaimRetain)
	f.DeletePV(theirs)
}
