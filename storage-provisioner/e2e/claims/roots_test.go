//go:build linux

package claims

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestARenamedNodeIsToldHowToBindItsData(t *testing.T) {
	c := NewAddon(t, Node("node1"), Node("node2"))
	c.Install()
	c.StartAgent("node1", PodLaunch{Race: true})
	c.StartAgent("node2")
	filled := func(name string) *PV {
		return c.FilledOn("node2", c.Claim(name, InClass("local"), Annotated(SelectedNode, "node2")))
	}
	ledger, retained := filled("ledger"), filled("retained")
	c.Pod("ledger", "ledger", "", Pinned("node2"))
	c.SetPolicy(retained, v1.PersistentVolumeReclaimRetain)
	c.Running["node2"].Stop()
	c.Kubectl("delete", "node", "node2")
	c.Must(Admin.CoreV1().Pods("kube-system").DeleteCollection(Ctx, AtOnce, ListOn("node2")))
	c.FindsAmong("node-gone", ledger.Name, "may still be on that node's disk")

	c.AddNode(Node("node3"))
	c.Must(os.Rename(c.Hosts["node2"], c.Hosts["node3"]))
	delete(c.Hosts, "node2")
	c.StartAgent("node3")
	c.AwaitAnyWarning(c.ClaimNamed("ledger"), "NodeGone", "node3 has the data",
		"storage-provisioner move "+c.NS+"/ledger --to node3")
	c.Cure(c.Finds("node-gone", "node3 has the data", "/ledger", "/retained"))
	for _, name := range []string{"ledger", "retained"} {
		volume := c.Bound(c.ClaimNamed(name))
		c.WantPinned(volume, "node3")
		c.WantData(c.Dir(volume), name)
	}
	if c.PVOf("ledger").Spec.ClaimRef.UID != ledger.Spec.ClaimRef.UID ||
		len(c.TrashOf(c.Hosts["node3"]+AddonRoot, &PV{})) > 0 {
		c.Fatal("the claim was created again, or the data was copied")
	}
	c.SetPolicy(retained, v1.PersistentVolumeReclaimDelete)
	c.Must(Admin.CoreV1().Pods(c.NS).DeleteCollection(Ctx, AtOnce, List))
	c.FindsNothing()
}

func TestANewRootIsClosedToOtherUsersOnce(t *testing.T) {
	f := NewFixture(t)
	f.Must(os.MkdirAll(filepath.Join(f.Root, "lost+found"), 0o755))
	f.Keep(filepath.Join(f.Root, "lost+found"))
	agent := f.Start()
	volume := f.Filled("private")
	wantMode := func(want os.FileMode) {
		t.Helper()
		if info, err := os.Stat(f.Root); err != nil || info.Mode().Perm() != want {
			t.Fatalf("got %v, %v; want mode %o", info.Mode(), err, want)
		}
		if os.Getuid() == 0 {
			read := exec.Command("cat", DirOf(volume)+"/data")
			read.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
			if read.Run() == nil { // the namespace's directory is closed too
				t.Fatalf("with mode %o, another user can read the volume", want)
			}
		}
	}
	wantMode(0o700)

	f.Must(os.Chmod(f.Root, 0o755))
	agent.Stop()
	f.Start()
	f.Notes("root-open", "chmod 700 "+f.Root)
	wantMode(0o755)
}

func TestDoctorFindsAVolumeThatItsAgentCannotReach(t *testing.T) {
	f := NewFixture(t)
	second := filepath.Join(f.Scratch, "second")
	f.Class("second", InRoot(second))
	both := Launch{Args: []string{"--root", second}}
	agent := f.Start(both)
	outside, missing := f.Filled("outside", InClass("second")), f.Filled("missing")
	agent.Stop()

	// Under the stock rights a new agent has no earlier figures, so it never measures the directory.
	f.Must(os.Rename(DirOf(missing), filepath.Join(f.Scratch, "moved")))
	agent = f.Start()
	f.FindsAmong("outside-roots", DirOf(outside), "--root")
	f.FindsAmong("directory-missing", DirOf(missing))

	f.Must(os.Rename(filepath.Join(f.Scratch, "moved"), DirOf(missing)))
	agent.Stop()
	f.Start(both)
	f.FindsNothing()
}
