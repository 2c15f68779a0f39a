//go:build linux

package mounts

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// wantListedOnce waits until the verb volumes has one disk for the shared root, and exactly these entries in it, as
// claim:status.
func wantListedOnce(c *Addon, want ...string) {
	c.Helper()
	slices.Sort(want)
	c.Await(fmt.Sprint("the shared root lists ", want), func() bool {
		time.Sleep(200 * time.Millisecond)
		var got []string
		listed, disks := c.Volumes(), 0
		for _, v := range listed.Volumes {
			if v.Shared && v.Node == "" && v.UsedBytes != nil {
				got = append(got, v.Claim+":"+v.Status)
			}
		}
		for _, disk := range listed.Disks {
			if disk.Shared {
				disks++
			}
		}
		return disks == 1 && slices.Equal(slices.Sorted(slices.Values(got)), want)
	})
}

func TestAddonSharesARootBetweenThreeNodes(t *testing.T) {
	c := NewAddon(t, Node("n1"), Node("n2"), Node("n3"))
	c.Roots = append(c.Roots, SharedPath)
	export := c.Scratch + "/export"
	c.Must(os.Mkdir(export, 0o755))
	for name := range c.Hosts {
		c.Boot(name, func(n *SimulatedNode) { n.Export = export })
	}
	onStorage := func(volume *PV) string { return export + strings.TrimPrefix(DirOf(volume), SharedPath) }
	c.Nodes["n1"].MountExport()
	c.Nodes["n2"].MountExport()
	c.Install("--shared-root", SharedPath)
	c.WantDefault("local")

	// The node that lacks the storage starts first.
	c.StartAgent("n3")
	c.StartAgent("n1", PodLaunch{Race: true})
	if Pause(); c.Exists(export + "/" + MetaDir) {
		c.Fatal("a folder that only one node has seen was set up")
	}
	// A claim that waited through the pause would be warned that the root has no manager.
	c.Kubectl("apply", "-n", c.NS, "-f", SharedExample)
	claim := c.ClaimNamed("common")
	c.StartAgent("n2", PodLaunch{Race: true})
	volume := c.Bound(claim)
	if NodeOf(volume) != "" || volume.Spec.Local == nil ||
		DirOf(volume) != SharedPath+"/"+c.NS+"/common_"+string(claim.UID) {
		c.Fatalf("got %+v", volume)
	}
	apps := map[string]*App{"n3": c.ScheduleApp("on-n3", "common", "n3", InStatefulSet)}
	c.WantText(fmt.Sprint(apps["n3"].Mount()), "does not exist")
	c.Finds("shared-root-unusable", "is not mounted on node n3")
	c.Await("the empty folder is as it was", func() bool { return c.Nodes["n3"].Sh("ls -A "+SharedPath) == "" })
	c.Nodes["n3"].MountExport()
	c.Must(apps["n3"].Mount())
	for _, node := range []string{"n1", "n2"} {
		apps[node] = c.StartApp("on-"+node, "common", node, InStatefulSet)
	}
	apps["n1"].Sh("printf common >/data/data")
	apps["n2"].Sh("grep -x common /data/data")
	apps["n3"].Sh("grep -x common /data/data")
	c.FindsNothing()
	c.WantNoWarningOn(claim)

	// An agent sees its node lose the storage. The manager has files open there, so the unmount is lazy.
	c.Nodes["n3"].Sh("umount --lazy " + SharedPath)
	c.Finds("shared-root-unusable", "is not mounted on node n3")
	c.Nodes["n3"].Sh("mount --bind " + ExportPath + " " + SharedPath)
	c.FindsNothing()

	// Without propagation, the agent keeps its own mount, so only the kubelet's event shows the loss.
	apps["n2"].Unmount()
	c.Nodes["n2"].Sh("mount --make-private / && umount " + SharedPath + " && mount --make-shared /")
	c.Warn("Pod", apps["n2"].Pod, "kubelet", "FailedMount", fmt.Sprint(apps["n2"].Mount()), 1, 0)
	c.Finds("shared-root-unusable", "Node n2")
	c.Nodes["n2"].MountExport()
	c.Must(apps["n2"].Mount())

	// The verbs work through whichever agent manages the root.
	c.Resize(claim, "2Gi")
	c.AwaitSize(claim, "2Gi")
	wantListedOnce(c, "common:Bound")
	c.Verb("snapshot", "common", "--name", "earlier")
	apps["n2"].Sh("printf changed >/data/data")
	c.RefusedIn("rollback common", "in use by 3 pods")
	for _, app := range apps {
		app.Remove()
	}
	c.Verb("rollback", "common")
	c.WantData(onStorage(volume), "common")
	c.RefusedIn("move common --to n2", "in the shared root")
	c.WantText(c.CLI("move", "--from", c.ManagerBut("")), "No Bound claim")
	c.WantText(c.Sh("sp export common -f - | sp import imported -f - 2>&1"), "in the shared root")
	imported := c.PVOf("imported")
	c.WantData(onStorage(imported), "common")
	c.DeleteClaim("imported")
	wantListedOnce(c, "common:Bound", "common:Trashed", "earlier:Bound", "imported:Trashed")

	// Data does not cross between the shared root and a node's own, and an image is never on it.
	c.Class("images", ProvidedBy("sized.storage-provisioner"), InRoot(SharedPath))
	c.FilledOn("n1", c.Claim("own", InClass("local"), SentTo("n1")))
	older := c.Bound(c.Claim("twice", ForManyNodes))
	c.DeleteClaim("twice")
	newer := c.FilledOn("n3", c.Claim("twice", InClass("local"), SentTo("n3")))
	c.DeleteClaim("twice")
	for refused, why := range map[*PVC]string{
		c.Claim("older", ForManyNodes, Restoring("twice")):       "The data that was found is volume " + newer.Name,
		c.Claim("image", InClass("images")):                      "corrupted if two nodes mount it at once",
		c.Claim("in", ForManyNodes, CloneOf("own")):              "The data is on a node's own disk",
		c.Claim("out", InClass("local"), CloneOf("common")):      "The data is in the shared root",
		c.Claim("back", InClass("local"), Restoring("imported")): "The data is in the shared root",
	} {
		c.AwaitAnyWarning(refused, "ProvisioningFailed", why)
		c.DeleteClaim(refused.Name)
	}
	c.Kubectl("delete", "storageclass", "images")
	c.RefusedIn("restore imported --class local", "--class shared")

	// Its dead agent's inventory still has the shared root.
	first := c.ManagerBut("")
	c.Running[first].Kill()
	killed := time.Now()
	later := c.Bound(c.Claim("later", ForManyNodes))
	t.Logf("a claim was Bound %v after the manager was killed", time.Since(killed))
	second := c.ManagerBut(first)
	wantListedOnce(c, "common:Bound", "common:Trashed", "earlier:Bound", "imported:Trashed", "later:Bound",
		"twice:Trashed")
	c.Verb("restore", "imported")
	if c.WantData(onStorage(c.PVOf("imported")), "common"); DirOf(c.PVOf("imported")) == DirOf(imported) {
		c.Fatal("a path was used twice")
	}
	c.Verb("discard", older.Name, "--yes")
	c.StartAgent(first)

	// A paused agent loses the Lease and keeps the file lock, so nothing changes until it goes on.
	c.Running[second].Suspend()
	c.DeleteClaim("later")
	c.ManagerBut(second)
	c.FindsAmong("root-fault", "is still locked")
	c.WantEmpty(onStorage(later))
	c.RefusedIn("restore nothing", "the volumes in the shared root are unknown")
	c.Must(syscall.Kill(c.Running[second].PID, syscall.SIGCONT))
	c.AwaitGone(later)
	c.Running[second].AwaitLog("No longer holding the shared root's Lease")
	wantListedOnce(c, "common:Bound", "common:Trashed", "earlier:Bound", "imported:Bound", "later:Trashed")
	c.Verb("discard", "later", "--yes")

	c.WantText(c.FailedInstall("--shared-root="), "lies in the shared root")
	c.WantText(c.Install(), "The shared root is "+SharedPath)
}

func TestAddonTakesOverASharedFilesystem(t *testing.T) {
	c := NewAddon(t, Node("n1"), Node("n2"))
	c.Roots = append(c.Roots, SharedPath)
	export := c.Scratch + "/export"
	c.Must(os.Mkdir(export, 0o755))
	for name := range c.Hosts {
		c.Boot(name, func(n *SimulatedNode) { n.Export = export }).MountExport()
	}
	lp := c.WithLocalPath("helm")
	volume := lp.Volume("old", "local-path", "n1", SharedPath+"/{usual}")
	c.WantText(c.Install("--take-over", "local-path"), "becomes the shared root",
		"custom teardown script will no longer run", "replicaCount=0", "the kubelet still creates it empty")
	lp.AwaitTerminating()
	lp.EndPods()
	c.StartAgent("n1")
	c.StartAgent("n2")
	lp.AwaitAdopted(volume, "")

	// Its class still waits for a pod, also for one that the scheduler does not see.
	claim := c.Claim("new", ForManyNodes, InClass("local-path"))
	c.Pod("new", "new", "", Pinned("n2"))
	if made := c.Bound(claim); NodeOf(made) != "" || !strings.HasPrefix(DirOf(made), SharedPath+"/"+c.NS+"/new_") {
		c.Fatalf("got %+v", made)
	}
	c.WantNoWarningOn(claim) // the chart's class has defaultVolumeType
	c.DeleteClaim("old")
	wantListedOnce(c, "new:Bound", "old:Trashed")
	c.Verb("restore", "old")
	c.WantData(c.Hosts["n2"]+DirOf(c.PVOf("old")), "old")

	// A manager that stops hands the root over at once.
	first := c.ManagerBut("")
	c.Running[first].Stop()
	c.WantData(c.Hosts["n1"]+DirOf(c.Bound(c.Claim("copy", ForManyNodes, CloneOf("old")))), "old")

	// Without its ConfigMap, the cluster still knows the root's ID from the PVs, and sets up no other folder.
	c.Running[c.ManagerBut(first)].Stop()
	c.Kubectl("delete", "configmap", "-n", "kube-node-lease", "storage-provisioner.shared-root")
	c.Kubectl("label", "node", "n2", "storage-provisioner/no-shared-root=true")
	c.Nodes["n1"].Sh("umount " + SharedPath)
	c.StartAgent("n1")
	c.FindsAmong("shared-root-unusable", "is not mounted on node n1")
	c.WantEmpty(c.Hosts["n1"] + SharedPath)
	c.Nodes["n1"].MountExport()
	c.DeleteWorkloads()
	c.AwaitNoPVs()
	c.WantText(c.Install("--also-serve=", "--shared-root="), "storageclass/shared: deleted",
		"lease/storage-provisioner-shared: deleted")
	for _, agent := range c.Running {
		agent.Denied = true // a kubelet would have replaced it by now
	}
}
