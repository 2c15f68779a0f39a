//go:build linux

package claims

import (
	"os"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestAddonReclaimsAPVThatWasDeletedFirst(t *testing.T) {
	c := Installed(t, Node("n1"))
	unseen, retained := c.FilledOn("n1", c.Claim("unseen")), c.FilledOn("n1", c.Claim("retained"))
	c.SetPolicy(retained, v1.PersistentVolumeReclaimRetain)
	c.AwaitFinalizer(retained, false)
	c.SetPolicy(retained, v1.PersistentVolumeReclaimDelete)
	c.AwaitFinalizer(retained, true)
	c.DeletePV(unseen)
	c.DeletePV(retained)
	Pause()
	c.WantData(c.Dir(unseen), "unseen")

	c.Running["n1"].Stop()
	for _, volume := range []*PV{unseen, retained} {
		c.DeleteClaim(volume.Spec.ClaimRef.Name)
		c.AwaitReleased(volume)
	}
	c.SetPolicy(retained, v1.PersistentVolumeReclaimRetain)
	c.StartAgent("n1")
	c.AwaitReclaimed(unseen)
	c.AwaitGone(retained)
	c.WantData(c.Dir(retained), "retained")
	c.Keep(DirOf(retained), AddonRoot+"/"+MetaDir+"/volumes/"+retained.Name+".json")
}

func TestAddonClassParameters(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	c.Roots = append(c.Roots, "/mnt/second disk")
	c.Install("--root", c.Roots[0], "--root", c.Roots[1])
	c.StartAgent("n1")

	c.Class("tuned", WithParameters(map[string]string{"root": "/mnt/second dusk", "PathPatern": "x"}))
	claim := c.Claim("data", InClass("tuned"))
	c.AwaitWarning(claim, "ProvisioningFailed", `nearest is "/mnt/second disk"`, "nearest is pathPattern")
	c.Must(Admin.StorageV1().StorageClasses().Delete(Ctx, "tuned", AtOnce))
	c.Class("tuned",
		WithParameters(
			map[string]string{
				"Root": "/mnt/second disk/", "pathpattern": "{namespace}/db/{claim}-{pv}", "MODE": " 0750",
			}))
	volume := c.FilledOn("n1", claim)
	if info, err := os.Stat(c.Dir(volume)); err != nil || info.Mode().Perm() != 0o750 ||
		DirOf(volume) != c.Roots[1]+"/"+c.NS+"/db/data-"+volume.Name {
		t.Fatalf("got %s: %v, %v", DirOf(volume), info, err)
	}

	// Neither order of arrival puts one volume inside another.
	c.Class("flat", WithParameters(map[string]string{"root": c.Roots[1]}))
	if above := c.FilledOn("n1", c.Claim("db", InClass("flat"))); DirOf(above) == c.Roots[1]+"/"+c.NS+"/db" {
		t.Fatalf("%s holds another volume", DirOf(above))
	}
	c.Class("deep", WithParameters(map[string]string{"pathPattern": "{namespace}/outer/{claim}"}))
	outer := c.FilledOn("n1", c.Claim("outer"))
	c.FilledOn("n1", c.Claim("inner", InClass("deep")))
	if c.Exists(c.Dir(outer) + "/inner") {
		t.Fatal("a volume was made inside another")
	}
}

func TestAddonCapabilitiesSufficeForOtherUsersFiles(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("needs root, since a user namespace of one's own has no second user")
	}
	c := Installed(t, Node("n1"))
	c.Class("postgres",
		WithParameters(map[string]string{"uid": "999", "gid": "998", "mode": "2700", "trashRetention": "0"}))
	volume := c.FilledOn("n1", c.Claim("data", InClass("postgres")))
	var stat syscall.Stat_t
	if c.Must(syscall.Stat(c.Dir(volume), &stat)); stat.Uid != 999 || stat.Gid != 998 || stat.Mode&0o7777 != 0o2700 {
		t.Fatalf("got %d:%d with mode %o", stat.Uid, stat.Gid, stat.Mode)
	}
	for name, mode := range map[string]os.FileMode{"closed": 0, "sticky": os.ModeSticky | 0o777} {
		dir := c.Dir(volume) + "/" + name
		c.Plant(dir, "theirs")
		c.Must(os.Chown(dir+"/data", 1000, 1000))
		c.Must(os.Chown(dir, 999, 999))
		c.Must(os.Chmod(dir, mode))
	}
	const bindsLowPorts = "\x01\x00\x00\x02\x00\x04\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	c.Must(syscall.Setxattr(c.Dir(volume)+"/closed/data", "security.capability", []byte(bindsLowPorts), 0))
	clone := c.Dir(c.Bound(c.Claim("clone", CloneOf("data"))))
	c.WantData(clone+"/closed", "theirs")
	c.Do(syscall.Getxattr(clone+"/closed/data", "security.capability", nil))
	if c.Must(syscall.Stat(clone, &stat)); stat.Uid != 999 || stat.Gid != 998 || stat.Mode&0o7777 != 0o2700 {
		t.Fatalf("the clone has %d:%d with mode %o", stat.Uid, stat.Gid, stat.Mode)
	}
	c.Release("data")
	c.AwaitGone(volume)
	c.Await("the trash is purged", func() bool { return len(c.TrashOf(c.Hosts["n1"]+AddonRoot, volume)) == 0 })
}
