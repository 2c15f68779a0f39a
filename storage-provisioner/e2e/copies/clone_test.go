//go:build linux

package copies

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// stall makes a copy of a volume wait at one of its files until resume is called: it holds a lease on the file.
func stall(f *Fixture, dir string) (resume func()) {
	f.Helper()
	file, err := os.Open(dir + "/data")
	f.Must(err)
	f.Await("the lease is had", func() bool {
		_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
		return err == nil
	})
	resume = func() { _ = file.Close() }
	f.Cleanup(resume)
	return resume
}

func awaitProgress(f *Fixture, claim *PVC) {
	f.Helper()
	f.Await(claim.Name+" reports its progress", func() bool {
		events, err := Admin.CoreV1().Events(f.NS).List(Ctx,
			metav1.ListOptions{FieldSelector: "reason=Cloning,involvedObject.uid=" + string(claim.UID)})
		return err == nil && len(events.Items) > 0 && strings.Contains(events.Items[0].Message, " of about ")
	})
}

func TestLongCloneHoldsItsSourceAndNothingElse(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	source := f.Filled("source")
	resume := stall(f, DirOf(source))
	kept, dropped := f.Claim("kept", CloneOf("source")), f.Claim("dropped", CloneOf("source"))
	awaitProgress(f, kept)
	awaitProgress(f, dropped)
	f.Notes("cloning", "Copying claim source")
	f.RoundTrip()

	f.DeleteClaim("dropped")
	f.Await("its copy has stopped", func() bool { return !f.Exists(f.Record("pending", NameFor(dropped))) })
	f.DeleteClaim("source")
	f.AwaitWarning(source, "VolumeFailedDelete", "a clone still has to be copied")
	f.Agent.Kill()
	f.Start()
	f.RoundTrip()
	if f.PV(NameFor(kept)) != nil || f.Exists(f.PathOf(kept)) || !f.Exists(DirOf(source)) {
		t.Fatalf("before the copy is whole, the root holds %q", f.Leftovers())
	}
	resume()
	clone := f.Bound(kept)
	if f.WantData(DirOf(clone), "source"); clone.Annotations["storage-provisioner/cloned-from"] != source.Name {
		t.Fatalf("got %v", clone.Annotations)
	}
	f.AwaitReclaimed(source)
}

func TestCloneWaitsForItsSourceAndForRoom(t *testing.T) {
	f := NewFixture(t)
	f.Class("late", Waiting)
	f.Must(os.Mkdir(f.Root, 0o755))
	f.Start(Launch{Sandbox: []string{"--size", "8388608", "--tmpfs", f.Root}})
	early := f.Claim("early", CloneOf("source"), InClass("late"), Annotated(SelectedNode, Away))
	// On tmpfs the agent cannot see every change, and under these rights it cannot see that no pod uses the source.
	live := Annotated("storage-provisioner/snapshot-mode", "live")
	source := f.Filled("source")
	f.AwaitAnyWarning(early, "ProvisioningFailed", "does not let the agent detect every change", "snapshot-mode=unused")
	f.Kubectl("annotate", "pvc", "early", "-n", f.NS, "storage-provisioner/snapshot-mode=unused")
	if NodeOf(f.Bound(early)) != Home {
		t.Fatal("the clone is not with its source")
	}

	hog := f.Filled("hog")
	f.Fill(f.Mounted+DirOf(hog)+"/big", 3<<20)
	f.Fill(f.Mounted+DirOf(source)+"/big", 3<<20)
	claim := f.Claim("clone", CloneOf("source"), live)
	f.AwaitWarning(claim, "ProvisioningFailed", "would not fit", "3.0Mi")
	f.Deleted(hog)
	f.AwaitAnyWarning(claim, "ProvisioningFailed", "The trash on that disk holds 3.0Mi", "would not fit", "discard")
	f.CLI("discard", hog.Name, "--yes")
	f.WantData(DirOf(f.Bound(claim)), "source")
	f.AwaitPurged(hog)
}

func TestAddonSendsClonesAndRestoresToTheirData(t *testing.T) {
	c := NewAddon(t, Node("n1"), Node("n2"))
	c.Install("--trash-retention", "2d")
	c.Install()
	c.StartAgent("n1", PodLaunch{Race: true})
	c.StartAgent("n2", PodLaunch{Race: true})
	c.FilledOn("n1", c.Claim("at-home", InClass("standard")))
	source := c.FilledFor("n2", "db")
	wantCopy := func(claim *PVC) {
		t.Helper()
		if volume := c.Bound(claim); NodeOf(volume) != "n2" {
			t.Fatalf("%s is on %s", claim.Name, NodeOf(volume))
		} else {
			c.WantData(c.Dir(volume), "db")
		}
	}
	wantCopy(c.Claim("at-once", InClass("standard"), CloneOf("db")))

	// With no leader at work, the scheduler is the first to choose, and it prefers the wrong node.
	c.Running["n1"].Suspend()
	late := c.Claim("late", InClass("local"), CloneOf("db"))
	c.Pod("late", "late", "", func(pod *v1.Pod) {
		pod.Spec.Affinity =
			&v1.Affinity{NodeAffinity: &v1.NodeAffinity{
				PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{{
					Weight: 100,
					Preference: v1.NodeSelectorTerm{
						MatchExpressions: []v1.NodeSelectorRequirement{
							{Key: v1.LabelHostname, Operator: "In", Values: []string{"n1"}},
						},
					},
				}},
			}}
	})
	c.Await("the scheduler has chosen", func() bool { return c.Latest(late).Annotations[SelectedNode] == "n1" })
	c.Must(syscall.Kill(c.Running["n1"].PID, syscall.SIGCONT))
	wantCopy(late)
	c.Await("the pod is with its data", func() bool {
		return c.Kubectl("get", "pod", "late", "-n", c.NS, "-o", "jsonpath={.spec.nodeName}") == "n2"
	})

	// The newest volume of a name is on a node whose agent dies before it can list it.
	c.Release("db")
	c.AwaitGone(source)
	c.Deleted(c.FilledOn("n1", c.Claim("twice", InClass("standard"))))
	c.AwaitListed("twice", "Trashed")
	reports := Admin.CoreV1().ConfigMaps("kube-node-lease")
	report, err := reports.Get(Ctx, "storage-provisioner-n2", Get)
	c.Must(err)
	c.Deleted(c.Bound(c.Claim("twice", InClass("standard"), Restoring(source.Name))))
	c.Running["n2"].Kill()
	report.ResourceVersion = ""
	c.Do(reports.Update(Ctx, report, metav1.UpdateOptions{}))
	twice := c.Claim("twice", InClass("standard"), Restoring("twice"))
	time.Sleep(2500 * time.Millisecond)
	c.StartAgent("n2")
	wantCopy(twice)

	discarded := c.Deleted(c.PVOf("at-once"))
	if listed := c.AwaitListed("at-once", "Trashed"); listed.Node != "n2" ||
		listed.Expires.Sub(listed.Deleted) != 48*time.Hour {
		t.Fatalf("got %+v", listed)
	}
	c.CLI("discard", discarded.Name, "-y")
	c.Await("it is purged", func() bool { return len(c.TrashOf(c.Hosts["n2"]+AddonRoot, discarded)) == 0 })
}
