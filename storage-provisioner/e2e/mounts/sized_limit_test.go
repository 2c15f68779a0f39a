//go:build linux

package mounts

import (
	"fmt"
	"net/http"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

const fillVolume = "dd if=/dev/zero of=/data/file bs=1M conv=fsync"

func TestSizedVolumeHasAHardLimitAndKeepsItsRoom(t *testing.T) {
	c, n := WithSizedVolumes(t, WithDisk("1Gi"))
	c.ImageClass("owned", map[string]string{"mode": "2750", "uid": "1234", "gid": "77"})
	c.ImageClass("thin", map[string]string{"Sparse": "yes"})
	claim, tiny := c.Claim("data", Asking("256Mi"), SentTo("n1")),
		c.Claim("tiny", InClass("owned"), Asking("1"), SentTo("n1"))
	c.AwaitSize(claim, "256Mi")
	c.AwaitSize(tiny, "16Mi")
	if thin := c.Bound(c.Claim("thin", InClass("thin"), Asking("4Gi"), SentTo("n1"))); n.Reserved(thin) > 16<<20 {
		t.Fatalf("the sparse volume takes %d bytes", n.Reserved(thin))
	}
	app, other := c.StartApp("data", "data", "", AsUser(1234, 0)), c.StartApp("tiny", "tiny", "", AsUser(1234, 0))
	if got := other.Sh("stat -c '%a %u %g' /data; ls -A /data") + app.Sh("ls -A /data"); got != "2750 1234 77" {
		t.Fatalf("got %q", got)
	}

	// While no agent runs, a trim frees the volume's room and a neighbour takes it.
	c.Running["n1"].Kill()
	const fillDisk = "dd if=/dev/zero of=" + AddonRoot + "/hog bs=1M || true"
	n.Sh("fstrim " + DirOf(app.Volume) + " && sync && " + fillDisk)
	c.StartAgent("n1")
	c.AwaitAnyWarning(claim, "ReservationLost", "trim", "Free some space")
	c.WantDoctorToReport("ReservationLost", claim)
	n.Sh("rm " + AddonRoot + "/hog")
	c.Await("the room is reserved again", func() bool { return n.Reserved(app.Volume) >= 256<<20 })

	n.Sh(fillDisk)
	app.WantRefusal(fillVolume, "No space left on device")
	if written := app.Number("sync /data/file; stat -c %s /data/file"); written < 256<<20*85/100 || written > 256<<20 {
		t.Fatalf("the pod wrote %d bytes", written)
	}
	other.Sh("dd if=/dev/zero of=/data/file bs=1M count=4 conv=fsync")
	n.Sh("rm " + AddonRoot + "/hog")

	c.InstallAgain(PodLaunch{}, "--listen", "127.0.0.1:0")
	c.AwaitAnyWarning(claim, "VolumeNearlyFull", "nearly full", "raise the claim's request")
	c.WantDoctorToReport("VolumeNearlyFull", claim)
	used := app.Number("df -B1 --output=used /data | tail -1")
	// The Warning can arrive before the new agent's list, and a list is rewritten only for a change of 1%.
	c.Await("the list agrees with df", func() bool {
		listed := c.AwaitListed("data", "Bound").UsedBytes
		return listed != nil && max(*listed-used, used-*listed) <= used/100
	})
	c.WantText(c.Running["n1"].AwaitStatus("/metrics", http.StatusOK),
		fmt.Sprintf(`persistentvolumeclaim="data"} %g`, float64(used)))
}

func TestSizedVolumeGrowsWhileMountedOrSaysWhyNot(t *testing.T) {
	c, n := WithSizedVolumes(t, WithDisk("1Gi"))
	n.Needs("mkfs.xfs")
	c.ImageClass("xfs", map[string]string{"fsType": "xfs"})
	xfs, ext4 := c.Claim("xfs", InClass("xfs"), Asking("1Mi"), SentTo("n1")),
		c.Claim("ext4", Asking("32Mi"), SentTo("n1"))
	raw := c.Claim("raw", RawDevice, Asking("8Mi"), SentTo("n1"))
	c.AwaitSize(xfs, "300Mi")
	c.Bound(ext4)
	c.Bound(raw)
	onXFS, onExt4, onRaw := c.StartApp("xfs", "xfs", ""), c.StartApp("ext4", "ext4", ""), c.StartApp("raw", "raw", "")
	onXFS.Sh("echo kept >/data/kept")
	onExt4.Sh("echo kept >/data/kept")

	c.Resize(xfs, "500M")
	c.AwaitSize(xfs, "477Mi")
	onXFS.Sh("fallocate -l 350M /data/file; grep kept /data/kept")
	c.Resize(raw, "16Mi")
	c.AwaitSize(raw, "16Mi")
	if size := onRaw.Number("blockdev --getsize64 /dev/data"); size != 16<<20 || n.Reserved(onXFS.Volume) < 477<<20 {
		t.Fatalf("the device has %d bytes, and %d are reserved for XFS", size, n.Reserved(onXFS.Volume))
	}

	c.Resize(xfs, "2Gi")
	c.AwaitAnyWarning(xfs, "VolumeResizeFailed", "does not have enough free space", "Free some space")
	c.AwaitSize(xfs, "477Mi")

	if c.Resize(ext4, "64Mi"); MayGrowExt4(t) {
		c.AwaitSize(ext4, "64Mi")
		return
	}
	c.AwaitAnyWarning(ext4, "VolumeResizeFailed", "the kernel refuses", "create a larger claim with dataSource")
	if c.AwaitSize(ext4, "32Mi"); n.ImageLength(onExt4.Volume) != 32<<20 || onExt4.Sh("cat /data/kept") != "kept" {
		t.Fatal("the refused growth has changed the volume")
	}
	c.AwaitSize(c.Claim("larger", CloneOf("ext4"), Asking("64Mi")), "64Mi")
	c.StartApp("larger", "larger", "").Sh("grep kept /data/kept; fallocate -l 40M /data/file")

	// The request that was refused must not keep the volume from being restored.
	onExt4.Remove()
	c.Deleted(onExt4.Volume)
	c.CLI("restore", "ext4", "-n", c.NS)
	c.AwaitSize(ext4, "32Mi")
}
