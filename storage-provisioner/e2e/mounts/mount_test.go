//go:build linux

// These mount volumes with Kubernetes' own volume plugins, and use them as a pod would.

package mounts

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestAddonMountLetsAPodWriteThroughFSGroup(t *testing.T) {
	c := Booted(t, Node("n1"))
	c.Class("closed", WithParameters(map[string]string{"mode": "0700"}))
	c.Claim("data", InClass("closed"))
	stranger := c.StartApp("stranger", "data", "n1", AsUser(1234, 0))
	stranger.WantRefusal("touch /data/data", "Permission denied")
	stranger.Remove()

	member := c.StartApp("member", "data", "n1", AsUser(1234, 2000))
	if owner := member.Sh("printf written >/data/data; stat -c %u:%g /data/data"); owner != "1234:2000" {
		t.Fatalf("the file belongs to %s", owner)
	}
	c.WantData(c.Dir(member.Volume), "written")

	member.Node.Reboot()
	c.StartAgent("n1")
	c.Must(member.Mount())
	c.WantText(member.Sh("cat /data/data"), "written")
}

func TestAddonMountAppliesMountOptions(t *testing.T) {
	c := Booted(t, Node("n1"))
	for name, options := range map[string][]string{"plain": nil, "tuned": {"noatime", "nosymfollow"}} {
		c.Class(name, func(class *storagev1.StorageClass) { class.MountOptions = options })
		c.Claim(name, InClass(name))
	}
	const throughLink = "echo text >/data/file; ln -s file /data/link; cat /data/link"
	c.StartApp("plain", "plain", "n1").Sh(throughLink)
	tuned := c.StartApp("tuned", "tuned", "n1")
	tuned.WantRefusal(throughLink, "Too many levels of symbolic links")
	c.WantText(tuned.Node.Sh("findmnt -n -o VFS-OPTIONS "+tuned.Path), "noatime", "nosymfollow")
}

func TestAddonMountFailsWhileTheDirectoryIsMissing(t *testing.T) {
	c := Booted(t, Node("n1"))
	claim := c.Claim("data")
	app := c.ScheduleApp("app", "data", "n1")
	dir := DirOf(app.Volume)
	c.Write(c.Dir(app.Volume), "kept")
	c.Running["n1"].Stop()
	app.Node.Sh("mv " + dir + " /aside")
	c.StartAgent("n1")
	c.AwaitWarning(claim, "DirectoryMissing", dir)
	if c.WantText(fmt.Sprint(app.Mount()), dir, "does not exist"); c.Exists(c.Dir(app.Volume)) {
		t.Fatal("the directory was made again")
	}

	app.Node.Sh("mv /aside " + dir)
	c.Must(app.Mount())
	c.WantText(app.Sh("cat /data/data"), "kept")
}

func TestAddonMountOfAHostPathPVIgnoresFSGroup(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	n := c.Boot("n1")
	c.Install()
	claim, dir := c.Claim("old", InClass("standard")), AddonRoot+"/"+c.NS+"/old"
	n.Sh("mkdir -p " + dir + " && chmod 777 " + dir) // as minikube's provisioner leaves it
	c.OldPV(claim, dir)
	c.StartAgent("n1")

	app := c.StartApp("app", "old", "n1", AsUser(1234, 2000))
	if groups := strings.Fields(app.Sh("printf written >/data/data; stat -c %g /data /data/data")); fmt.Sprint(
		groups) != "[0 1234]" {
		t.Fatalf("the directory and the file have the groups %s", groups)
	}
	c.WantData(n.Path(dir), "written")
}

func TestAddonMountMapsAHandMadeBlockPV(t *testing.T) {
	c := Booted(t, Node("n1"))
	n, block := c.Nodes["n1"], new(v1.PersistentVolumeBlock)
	device := n.Sh(
		attachLoop + "truncate -s 8M /image; device=$(attach /image); ln -s $device /dev/by-hand; echo $device")
	volume := c.HandMadePV("by-hand", "", func(volume *PV) {
		volume.Spec.VolumeMode = block
		volume.Spec.PersistentVolumeSource = v1.PersistentVolumeSource{
			Local: &v1.LocalVolumeSource{Path: "/dev/by-hand"},
		}
		onN1 := v1.NodeSelectorRequirement{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{"n1"}}
		volume.Spec.NodeAffinity = &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{
			NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{onN1}}},
		}}
	})
	c.Claim("raw", InClass(""), func(claim *PVC) { claim.Spec.VolumeMode = block })

	app := c.StartApp("app", "raw", "", AsUser(1234, 0))
	size := app.Sh("printf written | dd of=/dev/data conv=fsync; blockdev --getsize64 /dev/data")
	if got := n.Sh("head -c 7 /image"); got != "written" || size != "8388608" {
		t.Fatalf("the image begins with %q, and the device has %s bytes", got, size)
	}
	if loops := n.VolumeLoops(); len(loops) != 2 {
		t.Fatalf("want the volume's loop device and the kubelet's, got %v", loops)
	}
	app.Remove()
	n.Sh("losetup -d " + device)
	c.DeleteClaim("raw")
	c.DeletePV(volume)
}

func TestAddonMountKeepsADatabaseThroughDeleteAndRestore(t *testing.T) {
	c := Booted(t, Node("n1"), Node("n2"))
	c.Class("closed", Waiting, WithParameters(map[string]string{"mode": "0700"}))
	c.Claim("db", InClass("closed"))
	first := c.StartApp("first", "db", "n2", AsPostgres)
	db := first.Postgres()
	db.Initdb()
	db.Start()
	db.FillTables(1)
	db.Pgbench("--client=2", "--transactions=100")
	before := db.Ledger()
	c.WantText(before, "100000|200|")
	db.Stop()

	first.Remove()
	c.DeleteClaim("db")
	c.AwaitReclaimed(first.Volume)
	c.CLI("restore", "db", "-n", c.NS)

	db = c.StartApp("second", "db", "", AsPostgres).Postgres()
	db.Start()
	if after := db.Ledger(); after != before {
		t.Fatalf("the tables hold %s, and held %s", after, before)
	}
	db.Pgbench("--transactions=10")
}
