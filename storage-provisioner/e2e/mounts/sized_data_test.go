//go:build linux

package mounts

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestSizedVolumeIsClonedTrashedRestoredAndDiscarded(t *testing.T) {
	c, n := WithSizedVolumes(t)
	c.ImageClass("keep", nil, Retained)
	c.FilledOn("n1", c.Claim("plain", InClass("standard")))
	converted := c.Bound(c.Claim("converted", Asking("16Mi"), CloneOf("plain")))
	c.WantData(c.Dir(converted), "plain")
	back := c.Bound(c.Claim("back", InClass("local"), CloneOf("converted")))
	c.WantData(c.Dir(back), "plain")
	c.Fill(c.Dir(back)+"/large", 15<<20)
	c.AwaitAnyWarning(c.Claim("small", Asking("16Mi"), CloneOf("back")), "ProvisioningFailed",
		"does not fit in a volume of 16Mi", "create it again")
	c.DeleteClaim("small")

	// A process that still has the volume holds up its deletion.
	app := c.StartApp("app", "converted", "")
	c.Must(Admin.CoreV1().Pods(c.NS).Delete(Ctx, "app", AtOnce))
	c.DeleteClaim("converted")
	c.AwaitAnyWarning(converted, "VolumeFailedDelete", "still holds")
	app.Unmount()
	c.AwaitGone(converted)
	n.WantAttached(0)

	// The empty volume of a claim that was made again does not hide the data.
	c.Deleted(c.Bound(c.Claim("converted", Asking("16Mi"), SentTo("n1"))))
	c.AwaitAnyWarning(c.Claim("wrong", InClass("local"), Restoring(converted.Name)), "ProvisioningFailed",
		"The data is a sized volume", "Cloning the restored claim")
	c.DeleteClaim("wrong")
	c.Refused([]string{"restore", "converted", "-n", c.NS}, "is empty, and the older volume")
	c.CLI("restore", converted.Name, "-n", c.NS)
	c.WantData(c.Dir(c.PVOf("converted")), "plain")

	orphan := c.FilledOn("n1", c.Claim("orphan", InClass("keep"), Asking("16Mi"), SentTo("n1")))
	c.DeleteClaim("orphan")
	c.DeletePV(orphan)
	c.AwaitListed("orphan", "Orphaned")
	n.WantAttached(1)
	c.CLI("discard", "orphan", "-n", c.NS, "--yes")
	c.Await("the orphan is gone", func() bool { return !c.Exists(n.Path(VolumeDir(orphan))) })
}

func TestSizedVolumesAreRestoredAfterARebuild(t *testing.T) {
	c, n := WithSizedVolumes(t)
	c.FilledOn("n1", c.Claim("files", Asking("16Mi"), SentTo("n1")))
	c.Bound(c.Claim("raw", RawDevice, Asking("1Mi"), SentTo("n1")))
	raw := c.StartApp("raw", "raw", "")
	raw.Sh("printf raw | dd of=/dev/data conv=fsync")
	raw.Remove()
	c.Running["n1"].Kill()

	// The cluster forgets the volumes, and the node keeps their mounts and devices.
	for _, volume := range c.AllPVs() {
		c.PatchPV(&volume, `{"metadata":{"finalizers":null}}`)
		c.DeleteClaim(volume.Spec.ClaimRef.Name)
		c.DeletePV(&volume)
		c.AwaitGone(&volume)
	}
	c.StartAgent("n1")
	c.AwaitListed("files", "Orphaned")
	c.AwaitListed("raw", "Orphaned")
	c.CLI("restore", "--all")
	c.WantData(c.Dir(c.PVOf("files")), "files")
	n.WantAttached(2)
	c.StartApp("again", "raw", "").Sh("head -c 3 /dev/data | grep raw")
}

func TestAnAgentWithoutSizedVolumesLeavesThemUntouched(t *testing.T) {
	c, n := WithSizedVolumes(t)
	c.ImageClass("keep", nil, Retained)
	live := c.Claim("live", Asking("16Mi"), SentTo("n1"))
	c.FilledOn("n1", live)
	c.Deleted(c.FilledOn("n1", c.Claim("trashed", Asking("16Mi"), SentTo("n1"))))
	orphan := c.FilledOn("n1", c.Claim("orphan", InClass("keep"), Asking("16Mi"), SentTo("n1")))
	c.DeleteClaim("orphan")
	c.DeletePV(orphan)
	c.AwaitListed("orphan", "Orphaned")
	n.Reboot()

	c.InstallAgain(PodLaunch{}, "--sized-volumes=false")
	c.AwaitAnyWarning(live, "CannotMount", "without --sized-volumes", "install --sized-volumes")
	c.InstallAgain(PodLaunch{}, "--sized-volumes")
	c.CLI("restore", "trashed", "-n", c.NS)
	c.CLI("restore", orphan.Name, "-n", c.NS, "--class", "sized")
	c.SetPolicy(c.PVOf("orphan"), v1.PersistentVolumeReclaimDelete)
	for _, name := range []string{"live", "trashed", "orphan"} {
		c.WantData(c.Dir(c.PVOf(name)), name)
	}
}

func TestFullSizedVolumeIsSnapshottedRolledBackAndImported(t *testing.T) {
	c := WithExec(t, Node("n1"))
	c.Nodes["n1"].Needs("mkfs.xfs")
	c.ImageClass("sized-xfs", map[string]string{"fsType": "xfs"})
	for class, size := range map[string]string{"sized": "64Mi", "sized-xfs": "300Mi"} {
		c.Bound(c.Claim(class, InClass(class), Asking(size), SentTo("n1")))
		app := c.StartApp("app", class, "")
		app.Sh(`cd /data; test $(df --output=size -m . | tail -1) -le 300; mkdir sub
			! yes | split -a 4 -b 1000000 - sub/large- && ! yes | split -a 4 -b 3000 - small-`)
		app.Remove()
		list := func(claim string) string {
			return c.Sh("cd " + c.Dir(c.PVOf(claim)) + "; du -ab --inodes | sort | cksum")
		}
		want, archive := list(class), c.Scratch+"/"+class+".tar"
		c.Verb("snapshot", class)
		c.Verb("rollback", class)
		c.Verb("export", class, "-f", archive)
		c.Verb("import", class, "-f", archive, "--replace")
		c.Verb("import", class+"-again", "-f", archive)
		if list(class) != want || list(class+"-again") != want {
			t.Fatalf("the files of %s have changed", class)
		}
	}

	c.Kubectl("delete", "storageclass", "sized-xfs")
	c.ImageClass("sized-xfs", nil)
	c.Sh("cd " + c.Dir(c.PVOf("sized-xfs")) + "; rm -f small-* sub/large-aaa?; cp -r --reflink sub again")
	if code, _, said := c.Run("snapshot", "sized-xfs", "-n", c.NS); code != 1 || !strings.Contains(said, "export") ||
		strings.Contains(strings.ToLower(said), "delete") {
		t.Fatalf("exit %d: %s", code, said)
	}
}
