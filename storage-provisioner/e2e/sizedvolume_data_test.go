//go:build linux

package e2e

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestSizedVolumeIsClonedTrashedRestoredAndDiscarded(t *testing.T) {
	c, n := withSizedVolumes(t)
	c.imageClass("keep", nil, retained)
	c.filledOn("n1", c.claim("plain", inClass("standard")))
	converted := c.bound(c.claim("converted", asking("16Mi"), cloneOf("plain")))
	c.wantData(c.dir(converted), "plain")
	back := c.bound(c.claim("back", inClass("local"), cloneOf("converted")))
	c.wantData(c.dir(back), "plain")
	c.fill(c.dir(back)+"/large", 15<<20)
	c.awaitAnyWarning(c.claim("small", asking("16Mi"), cloneOf("back")), "ProvisioningFailed", "does not fit in a volume of 16Mi", "create it again")
	c.deleteClaim("small")

	// A process that still has the volume holds up its deletion.
	app := c.startApp("app", "converted", "")
	c.must(admin.CoreV1().Pods(c.ns).Delete(ctx, "app", now))
	c.deleteClaim("converted")
	c.awaitAnyWarning(converted, "VolumeFailedDelete", "still holds")
	app.unmount()
	c.awaitGone(converted)
	n.wantAttached(0)

	// The empty volume of a claim that was made again does not hide the data.
	c.deleted(c.bound(c.claim("converted", asking("16Mi"), sentTo("n1"))))
	c.awaitAnyWarning(c.claim("wrong", inClass("local"), restoring(converted.Name)), "ProvisioningFailed", "The data is a sized volume", "clone")
	c.deleteClaim("wrong")
	c.refused([]string{"restore", "converted", "-n", c.ns}, "is empty, and the older volume")
	c.cli("restore", converted.Name, "-n", c.ns)
	c.wantData(c.dir(c.pvOf("converted")), "plain")

	orphan := c.filledOn("n1", c.claim("orphan", inClass("keep"), asking("16Mi"), sentTo("n1")))
	c.deleteClaim("orphan")
	c.deletePV(orphan)
	c.awaitListed("orphan", "Orphaned")
	n.wantAttached(1)
	c.cli("discard", "orphan", "-n", c.ns, "--yes")
	c.await("the orphan is gone", func() bool { return !c.exists(n.path(volumeDir(orphan))) })
}

func TestSizedVolumesAreRestoredAfterARebuild(t *testing.T) {
	c, n := withSizedVolumes(t)
	c.filledOn("n1", c.claim("files", asking("16Mi"), sentTo("n1")))
	c.bound(c.claim("raw", rawDevice, asking("1Mi"), sentTo("n1")))
	raw := c.startApp("raw", "raw", "")
	raw.sh("printf raw | dd of=/dev/data conv=fsync")
	raw.remove()
	c.running["n1"].kill()

	// The cluster forgets the volumes, and the node keeps their mounts and devices.
	for _, volume := range c.allPVs() {
		c.patchPV(&volume, `{"metadata":{"finalizers":null}}`)
		c.deleteClaim(volume.Spec.ClaimRef.Name)
		c.deletePV(&volume)
		c.awaitGone(&volume)
	}
	c.startAgent("n1")
	c.awaitListed("files", "Orphaned")
	c.awaitListed("raw", "Orphaned")
	c.cli("restore", "--all")
	c.wantData(c.dir(c.pvOf("files")), "files")
	n.wantAttached(2)
	c.startApp("again", "raw", "").sh("head -c 3 /dev/data | grep raw")
}

func TestReleaseLeavesSizedVolumesUntouched(t *testing.T) {
	c, n := withSizedVolumes(t)
	c.imageClass("keep", nil, retained)
	live := c.claim("live", asking("16Mi"), sentTo("n1"))
	c.filledOn("n1", live)
	c.deleted(c.filledOn("n1", c.claim("trashed", asking("16Mi"), sentTo("n1"))))
	orphan := c.filledOn("n1", c.claim("orphan", inClass("keep"), asking("16Mi"), sentTo("n1")))
	c.deleteClaim("orphan")
	c.deletePV(orphan)
	c.awaitListed("orphan", "Orphaned")
	n.reboot()
	const describeRoot = "cd " + addonRoot + "; find . -type f -exec cksum {} + | sort"
	before := n.sh(describeRoot)

	c.installAgain(podLaunch{binary: released}, "--sized-volumes=false", "--trash-retention", "0")
	// Its own volume goes through the trash, so the release has purged all that it wants to.
	plain := c.bound(c.claim("orphan", inClass("standard")))
	c.deleted(plain)
	c.await("the root is as it was", func() bool { return n.sh(describeRoot) == before })
	if dirOf(plain) == volumeDir(orphan) {
		t.Fatal("the release gave a new claim the directory of a sized volume")
	}

	c.installAgain(podLaunch{}, "--sized-volumes=false")
	c.awaitAnyWarning(live, "CannotMount", "without --sized-volumes", "install --sized-volumes")
	c.installAgain(podLaunch{}, "--sized-volumes")
	c.cli("restore", "trashed", "-n", c.ns)
	c.cli("restore", orphan.Name, "-n", c.ns, "--class", "sized")
	c.setPolicy(c.pvOf("orphan"), v1.PersistentVolumeReclaimDelete)
	for _, name := range []string{"live", "trashed", "orphan"} {
		c.wantData(c.dir(c.pvOf(name)), name)
	}
}
