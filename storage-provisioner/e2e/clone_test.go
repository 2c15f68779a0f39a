//go:build linux

package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// stall makes a copy of a volume wait at one of its files until resume is called: it holds a lease on the file.
func (f *fixture) stall(dir string) (resume func()) {
	f.Helper()
	file, err := os.Open(dir + "/data")
	f.must(err)
	f.await("the lease is had", func() bool {
		_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
		return err == nil
	})
	resume = func() { _ = file.Close() }
	f.Cleanup(resume)
	return resume
}

func (f *fixture) awaitProgress(claim *pvc) {
	f.Helper()
	f.await(claim.Name+" reports its progress", func() bool {
		events, err := admin.CoreV1().Events(f.ns).List(ctx, metav1.ListOptions{FieldSelector: "reason=Cloning,involvedObject.uid=" + string(claim.UID)})
		return err == nil && len(events.Items) > 0 && strings.Contains(events.Items[0].Message, " of about ")
	})
}

func TestLongCloneHoldsItsSourceAndNothingElse(t *testing.T) {
	f := newFixture(t)
	f.start()
	source := f.filled("source")
	resume := f.stall(dirOf(source))
	kept, dropped := f.claim("kept", cloneOf("source")), f.claim("dropped", cloneOf("source"))
	f.awaitProgress(kept)
	f.awaitProgress(dropped)
	f.notes("cloning", "Copying claim source")
	f.roundTrip()

	f.deleteClaim("dropped")
	f.await("its copy has stopped", func() bool { return !f.exists(f.record("pending", nameFor(dropped))) })
	f.deleteClaim("source")
	f.awaitWarning(source, "VolumeFailedDelete", "a clone still has to be copied")
	f.agent.kill()
	f.start()
	f.roundTrip()
	if f.pv(nameFor(kept)) != nil || f.exists(f.pathOf(kept)) || !f.exists(dirOf(source)) {
		t.Fatalf("before the copy is whole, the root holds %q", f.leftovers())
	}
	resume()
	clone := f.bound(kept)
	if f.wantData(dirOf(clone), "source"); clone.Annotations["storage-provisioner/cloned-from"] != source.Name {
		t.Fatalf("got %v", clone.Annotations)
	}
	f.awaitReclaimed(source)
}

func TestCloneWaitsForItsSourceAndForRoom(t *testing.T) {
	f := newFixture(t)
	f.class("late", waiting)
	f.must(os.Mkdir(f.root, 0o755))
	f.start(launch{sandbox: []string{"--size", "8388608", "--tmpfs", f.root}})
	early := f.claim("early", cloneOf("source"), inClass("late"), annotated(selectedNode, away))
	// On tmpfs the agent cannot see every change, and under these rights it cannot see that no pod uses the source.
	live := annotated("storage-provisioner/snapshot-mode", "live")
	source := f.filled("source")
	f.awaitAnyWarning(early, "ProvisioningFailed", "does not let the agent detect every change", "snapshot-mode=unused")
	f.kubectl("annotate", "pvc", "early", "-n", f.ns, "storage-provisioner/snapshot-mode=unused")
	if nodeOf(f.bound(early)) != home {
		t.Fatal("the clone is not with its source")
	}

	hog := f.filled("hog")
	f.fill(f.mounted+dirOf(hog)+"/big", 3<<20)
	f.fill(f.mounted+dirOf(source)+"/big", 3<<20)
	claim := f.claim("clone", cloneOf("source"), live)
	f.awaitWarning(claim, "ProvisioningFailed", "would not fit", "3.0Mi")
	f.deleted(hog)
	f.awaitAnyWarning(claim, "ProvisioningFailed", "The trash on that disk holds 3.0Mi", "would not fit", "discard")
	f.cli("discard", hog.Name, "--yes")
	f.wantData(dirOf(f.bound(claim)), "source")
	f.awaitPurged(hog)
}

func TestAddonSendsClonesAndRestoresToTheirData(t *testing.T) {
	c := newAddon(t, node("n1"), node("n2"))
	c.install("--trash-retention", "2d")
	c.install()
	c.startAgent("n1", podLaunch{race: true})
	c.startAgent("n2", podLaunch{race: true})
	c.filledOn("n1", c.claim("at-home", inClass("standard")))
	source := c.filledFor("n2", "db")
	wantCopy := func(claim *pvc) {
		t.Helper()
		if volume := c.bound(claim); nodeOf(volume) != "n2" {
			t.Fatalf("%s is on %s", claim.Name, nodeOf(volume))
		} else {
			c.wantData(c.dir(volume), "db")
		}
	}
	wantCopy(c.claim("at-once", inClass("standard"), cloneOf("db")))

	// With no leader at work, the scheduler is the first to choose, and it prefers the wrong node.
	c.must(syscall.Kill(c.running["n1"].pid, syscall.SIGSTOP))
	late := c.claim("late", inClass("local"), cloneOf("db"))
	c.pod("late", "late", "", func(pod *v1.Pod) {
		pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{{
			Weight: 100, Preference: v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: v1.LabelHostname, Operator: "In", Values: []string{"n1"}}}},
		}}}}
	})
	c.await("the scheduler has chosen", func() bool { return c.latest(late).Annotations[selectedNode] == "n1" })
	c.must(syscall.Kill(c.running["n1"].pid, syscall.SIGCONT))
	wantCopy(late)
	c.await("the pod is with its data", func() bool {
		return c.kubectl("get", "pod", "late", "-n", c.ns, "-o", "jsonpath={.spec.nodeName}") == "n2"
	})

	// The newest volume of a name is on a node whose agent dies before it can list it.
	c.release("db")
	c.awaitGone(source)
	c.deleted(c.filledOn("n1", c.claim("twice", inClass("standard"))))
	c.awaitListed("twice", "Trashed")
	reports := admin.CoreV1().ConfigMaps("kube-node-lease")
	report, err := reports.Get(ctx, "storage-provisioner-n2", get)
	c.must(err)
	c.deleted(c.bound(c.claim("twice", inClass("standard"), restoring(source.Name))))
	c.running["n2"].kill()
	report.ResourceVersion = ""
	c.do(reports.Update(ctx, report, metav1.UpdateOptions{}))
	twice := c.claim("twice", inClass("standard"), restoring("twice"))
	time.Sleep(2500 * time.Millisecond)
	c.startAgent("n2")
	wantCopy(twice)

	discarded := c.deleted(c.pvOf("at-once"))
	if listed := c.awaitListed("at-once", "Trashed"); listed.Node != "n2" || listed.Expires.Sub(listed.Deleted) != 48*time.Hour {
		t.Fatalf("got %+v", listed)
	}
	c.cli("discard", discarded.Name, "-y")
	c.await("it is purged", func() bool { return len(c.trashOf(c.hosts["n2"]+addonRoot, discarded)) == 0 })
}
