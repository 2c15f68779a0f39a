//go:build linux

package snapshots

import (
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestSnapshotsAreServedOnceTheFlagAndTheCRDsAreThere(t *testing.T) {
	c := newCluster(t)
	c.Kubectl("delete", "node", "n2")
	delete(c.Hosts, "n2")
	c.WantText(c.Install("--volume-snapshots"), "kubectl apply -k", "external-snapshotter")
	c.StartAgent("n1")
	c.FilledOn("n1", c.Claim("db", InClass("local"), SentTo("n1")))
	c.Finds("snapshot-api-missing", "kubectl apply -k")
	c.ApplySnapshotCRDs()
	c.take("first", "db")
	c.ready("first")
	c.FindsNothing()
	c.WantText(c.Kubectl("get", "volumesnapshotclasses", "-o", "jsonpath={range .items[*]}{.driver} {end}"),
		"local.storage-provisioner "+Provisioner)

	c.InstallAgain(PodLaunch{}, "--volume-snapshots=false")
	c.take("second", "db")
	claim := c.Claim("copy", InClass("local"), FromSnapshot("first"))
	c.AwaitWarning(claim, "ProvisioningFailed", "without --volume-snapshots")
	c.FindsAmong("snapshot-not-ready", "install --volume-snapshots")
	if left := c.Kubectl("get", "volumesnapshotclasses,volumesnapshotcontents", "-o", "name"); left != "" {
		c.Fatalf("these are left: %s", left)
	}

	c.Write(c.Dir(c.PVOf("db")), "later")
	c.InstallAgain(PodLaunch{}, "--volume-snapshots")
	c.ready("second")
	c.WantData(c.Dir(c.Bound(claim)), "db")
	c.remove("first")
	c.remove("second")
}

func TestUninstallLeavesSnapshotsThatCanBeDeleted(t *testing.T) {
	withAndWithoutController(t, directories, func(c cluster) {
		c.FilledOn("n1", c.Claim("db", InClass("local"), SentTo("n1")))
		c.class("kept", ours+"deletionPolicy: Retain")
		c.take("deleted", "db")
		c.take("kept", "db", inClass("kept"))
		_, data := c.ready("deleted")
		s, kept := c.ready("kept")
		c.Must(CreateSnapshot(c.NS, "again", ofContent(s.Status.BoundVolumeSnapshotContentName)))
		c.RemoveAddon("n1", func() { c.WantText(c.CLI("uninstall"), "but not its data") })
		c.Running["n2"].Denied = true
		c.Running["n2"].Kill()
		c.remove("deleted")
		c.WantText(c.Kubectl("get", "volumesnapshotclasses,volumesnapshotcontents", "-o", "jsonpath={..name}."),
			"kept.")
		c.WantData(c.Dir(c.Bound(NewClaim(data.Spec.ClaimRef.Name))), "db")

		directories(c.Addon, "--volume-snapshots")
		c.wantRestored("kept", "copy", "db", InClass("local"))
		c.refused("again", "belongs to another snapshot")
		c.remove("again")
		c.WantText(c.content(s, "{.spec.deletionPolicy}"), "Retain")
		c.Kubectl("patch", "volumesnapshotcontent", s.Status.BoundVolumeSnapshotContentName, "--type=merge", "-p",
			`{"spec":{"deletionPolicy":"Delete"}}`)
		c.remove("kept")
		c.AwaitReclaimed(kept)
	})
}

func TestTheChartServesSnapshotsAndKeepsServingThem(t *testing.T) {
	c := newCluster(t)
	release := []string{"upgrade", "--install", "sp", Checkout + "/addons/chart", "--namespace", "kube-system"}
	c.Helm(append(release, "--set", "volumeSnapshots=true")...)
	c.StartAgent("n1")
	c.StartAgent("n2")
	c.ApplySnapshotCRDs()
	c.FilledOn("n1", c.Claim("db", InClass("local"), SentTo("n1")))
	c.take("first", "db")
	_, data := c.ready("first")
	out, _ := c.HelmCommand(append(release, "--set", "volumeSnapshots=false")...).CombinedOutput()
	c.WantText(string(out), "no agent would let the VolumeSnapshotContent")
	c.remove("first")
	c.Deleted(c.PVOf("db"))
	c.AwaitGone(data)
	c.Running["n2"].Denied = true
	c.RemoveAddon("n1", func() { c.Helm("uninstall", "sp", "--namespace", "kube-system") })
}
