//go:build linux

// These mount volumes with Kubernetes' own volume plugins, and use them as a pod would.

package e2e

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

func TestAddonMountLetsAPodWriteThroughFSGroup(t *testing.T) {
	c := booted(t, node("n1"))
	c.class("closed", withParameters(map[string]string{"mode": "0700"}))
	c.claim("data", inClass("closed"))
	stranger := c.startApp("stranger", "data", "n1", asUser(1234, 0))
	stranger.wantRefusal("touch /data/data", "Permission denied")
	stranger.remove()

	member := c.startApp("member", "data", "n1", asUser(1234, 2000))
	if owner := member.sh("printf written >/data/data; stat -c %u:%g /data/data"); owner != "1234:2000" {
		t.Fatalf("the file belongs to %s", owner)
	}
	c.wantData(c.dir(member.volume), "written")

	member.node.reboot()
	c.startAgent("n1")
	c.must(member.mount())
	c.wantText(member.sh("cat /data/data"), "written")
}

func TestAddonMountAppliesMountOptions(t *testing.T) {
	c := booted(t, node("n1"))
	for name, options := range map[string][]string{"plain": nil, "tuned": {"noatime", "nosymfollow"}} {
		c.class(name, func(class *storagev1.StorageClass) { class.MountOptions = options })
		c.claim(name, inClass(name))
	}
	const throughLink = "echo text >/data/file; ln -s file /data/link; cat /data/link"
	c.startApp("plain", "plain", "n1").sh(throughLink)
	tuned := c.startApp("tuned", "tuned", "n1")
	tuned.wantRefusal(throughLink, "Too many levels of symbolic links")
	c.wantText(tuned.node.sh("findmnt -n -o VFS-OPTIONS "+tuned.path), "noatime", "nosymfollow")
}

func TestAddonMountFailsWhileTheDirectoryIsMissing(t *testing.T) {
	c := booted(t, node("n1"))
	claim := c.claim("data")
	app := c.scheduleApp("app", "data", "n1")
	dir := dirOf(app.volume)
	c.write(c.dir(app.volume), "kept")
	c.running["n1"].stop()
	app.node.sh("mv " + dir + " /aside")
	c.startAgent("n1")
	c.awaitWarning(claim, "DirectoryMissing", dir)
	if c.wantText(fmt.Sprint(app.mount()), dir, "does not exist"); c.exists(c.dir(app.volume)) {
		t.Fatal("the directory was made again")
	}

	app.node.sh("mv /aside " + dir)
	c.must(app.mount())
	c.wantText(app.sh("cat /data/data"), "kept")
}

func TestAddonMountOfAHostPathPVIgnoresFSGroup(t *testing.T) {
	c := newAddon(t, node("n1"))
	n := c.boot("n1")
	c.install()
	claim, dir := c.claim("old", inClass("standard")), addonRoot+"/"+c.ns+"/old"
	n.sh("mkdir -p " + dir + " && chmod 777 " + dir) // as minikube's provisioner leaves it
	c.oldPV(claim, dir)
	c.startAgent("n1")

	app := c.startApp("app", "old", "n1", asUser(1234, 2000))
	if groups := strings.Fields(app.sh("printf written >/data/data; stat -c %g /data /data/data")); fmt.Sprint(groups) != "[0 1234]" {
		t.Fatalf("the directory and the file have the groups %s", groups)
	}
	c.wantData(n.path(dir), "written")
}

func TestAddonMountMapsAHandMadeBlockPV(t *testing.T) {
	c := booted(t, node("n1"))
	n, block := c.nodes["n1"], new(v1.PersistentVolumeBlock)
	device := n.sh(attachLoop + "truncate -s 8M /image; device=$(attach /image); ln -s $device /dev/by-hand; echo $device")
	volume := c.handMadePV("by-hand", "", func(volume *pv) {
		volume.Spec.VolumeMode = block
		volume.Spec.PersistentVolumeSource = v1.PersistentVolumeSource{Local: &v1.LocalVolumeSource{Path: "/dev/by-hand"}}
		onN1 := v1.NodeSelectorRequirement{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{"n1"}}
		volume.Spec.NodeAffinity = &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{
			NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{onN1}}},
		}}
	})
	c.claim("raw", inClass(""), func(claim *pvc) { claim.Spec.VolumeMode = block })

	app := c.startApp("app", "raw", "", asUser(1234, 0))
	size := app.sh("printf written | dd of=/dev/data conv=fsync; blockdev --getsize64 /dev/data")
	if got := n.sh("head -c 7 /image"); got != "written" || size != "8388608" {
		t.Fatalf("the image begins with %q, and the device has %s bytes", got, size)
	}
	if loops := n.volumeLoops(); len(loops) != 2 {
		t.Fatalf("want the volume's loop device and the kubelet's, got %v", loops)
	}
	app.remove()
	n.sh("losetup -d " + device)
	c.deleteClaim("raw")
	c.deletePV(volume)
}

func TestAddonMountKeepsADatabaseThroughDeleteAndRestore(t *testing.T) {
	c := booted(t, node("n1"), node("n2"))
	c.class("closed", waiting, withParameters(map[string]string{"mode": "0700"}))
	c.claim("db", inClass("closed"))
	first := c.startApp("first", "db", "n2", asPostgres)
	db := first.postgres()
	db.initdb()
	db.start()
	db.fillTables(1)
	db.pgbench("--client=2", "--transactions=100")
	before := db.ledger()
	c.wantText(before, "100000|200|")
	db.stop()

	first.remove()
	c.deleteClaim("db")
	c.awaitReclaimed(first.volume)
	c.cli("restore", "db", "-n", c.ns)

	db = c.startApp("second", "db", "", asPostgres).postgres()
	db.start()
	if after := db.ledger(); after != before {
		t.Fatalf("the tables hold %s, and held %s", after, before)
	}
	db.pgbench("--transactions=10")
}
