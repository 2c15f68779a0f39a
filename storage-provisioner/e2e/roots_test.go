//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestARenamedNodeIsToldHowToBindItsData(t *testing.T) {
	c := newAddon(t, node("node1"), node("node2"))
	c.install()
	c.startAgent("node1", podLaunch{race: true}) // this build waits less long for a missing node
	c.startAgent("node2")
	filled := func(name string) *pv {
		return c.filledOn("node2", c.claim(name, inClass("local"), annotated(selectedNode, "node2")))
	}
	ledger, retained := filled("ledger"), filled("retained")
	c.pod("ledger", "ledger", "", onNode("node2"))
	c.setPolicy(retained, v1.PersistentVolumeReclaimRetain)
	c.running["node2"].stop()
	c.kubectl("delete", "node", "node2")
	c.must(admin.CoreV1().Pods("kube-system").DeleteCollection(ctx, now, listOn("node2")))
	c.findsAmong("node-gone", ledger.Name, "may still be on that node's disk")

	c.addNode(node("node3"))
	c.must(os.Rename(c.hosts["node2"], c.hosts["node3"]))
	delete(c.hosts, "node2")
	c.startAgent("node3")
	c.serveSandboxedExec("node1")
	c.serveSandboxedExec("node3")
	c.awaitAnyWarning(c.claimNamed("ledger"), "NodeGone", "node3 has the data", "storage-provisioner move "+c.ns+"/ledger --to node3")
	c.cure(c.finds("node-gone", "node3 has the data", "/ledger", "/retained"))
	for _, name := range []string{"ledger", "retained"} {
		volume := c.bound(c.claimNamed(name))
		c.wantPinned(volume, "node3")
		c.wantData(c.dir(volume), name)
	}
	if c.pvOf("ledger").Spec.ClaimRef.UID != ledger.Spec.ClaimRef.UID || len(c.trashOf(c.hosts["node3"]+addonRoot, &pv{})) > 0 {
		c.Fatal("the claim was created again, or the data was copied")
	}
	c.setPolicy(retained, v1.PersistentVolumeReclaimDelete)
	c.must(admin.CoreV1().Pods(c.ns).DeleteCollection(ctx, now, list))
	c.findsNothing()
}

func TestANewRootIsClosedToOtherUsersOnce(t *testing.T) {
	f := newFixture(t)
	f.must(os.MkdirAll(filepath.Join(f.root, "lost+found"), 0o755))
	f.keep(filepath.Join(f.root, "lost+found"))
	agent := f.start()
	volume := f.filled("private")
	wantMode := func(want os.FileMode) {
		t.Helper()
		if info, err := os.Stat(f.root); err != nil || info.Mode().Perm() != want {
			t.Fatalf("got %v, %v; want mode %o", info.Mode(), err, want)
		}
		if os.Getuid() == 0 {
			read := exec.Command("cat", dirOf(volume)+"/data")
			read.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
			if read.Run() == nil { // the namespace's directory is closed too
				t.Fatalf("with mode %o, another user can read the volume", want)
			}
		}
	}
	wantMode(0o700)

	f.must(os.Chmod(f.root, 0o755))
	agent.stop()
	f.start()
	f.notes("root-open", "chmod 700 "+f.root)
	wantMode(0o755)
}

func TestDoctorFindsAVolumeThatItsAgentCannotReach(t *testing.T) {
	f := newFixture(t)
	second := filepath.Join(f.scratch, "second")
	f.class("second", inRoot(second))
	both := launch{args: []string{"--root", second}}
	agent := f.start(both)
	outside, missing := f.filled("outside", inClass("second")), f.filled("missing")
	agent.stop()

	// Under the stock rights a new agent has no earlier figures, so it never measures the directory.
	f.must(os.Rename(dirOf(missing), filepath.Join(f.scratch, "moved")))
	agent = f.start()
	f.findsAmong("outside-roots", dirOf(outside), "--root")
	f.findsAmong("directory-missing", dirOf(missing))

	f.must(os.Rename(filepath.Join(f.scratch, "moved"), dirOf(missing)))
	agent.stop()
	f.start(both)
	f.findsNothing()
}
