//go:build linux

package e2e

import (
	"os"
	"slices"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

const finalizer = "storage-provisioner/reclaim"

func withParameters(parameters map[string]string) func(*storagev1.StorageClass) {
	return func(c *storagev1.StorageClass) { c.Parameters = parameters }
}

func (f *fixture) awaitFinalizer(volume *pv, want bool) {
	f.Helper()
	f.await("the finalizer is as it should be", func() bool { return slices.Contains(f.pv(volume.Name).Finalizers, finalizer) == want })
}

func TestAddonExpandsAlsoAfterACrash(t *testing.T) {
	c := installed(t, node("n1"))
	claim := c.claim("data")
	volume := c.filledOn("n1", claim)
	c.resize(claim, "2Gi")
	c.awaitSize(claim, "2Gi")

	c.running["n1"].kill()
	c.resize(claim, "3Gi")
	c.patchPV(volume, `{"spec":{"capacity":{"storage":"3Gi"}}}`) // the first of the two steps
	c.startAgent("n1")
	c.awaitSize(claim, "3Gi")
	c.wantData(c.dir(volume), "data")
	for _, condition := range c.latest(claim).Status.Conditions {
		if condition.Type != "Unused" { // newer Kubernetes gives this to a claim that has no pod
			t.Fatalf("got %+v", condition)
		}
	}
}

func TestAddonReclaimsAPVThatWasDeletedFirst(t *testing.T) {
	c := installed(t, node("n1"))
	unseen, retained := c.filledOn("n1", c.claim("unseen")), c.filledOn("n1", c.claim("retained"))
	c.setPolicy(retained, v1.PersistentVolumeReclaimRetain)
	c.awaitFinalizer(retained, false)
	c.setPolicy(retained, v1.PersistentVolumeReclaimDelete)
	c.awaitFinalizer(retained, true)
	c.deletePV(unseen)
	c.deletePV(retained)
	pause()
	c.wantData(c.dir(unseen), "unseen")

	c.running["n1"].stop()
	for _, volume := range []*pv{unseen, retained} {
		c.deleteClaim(volume.Spec.ClaimRef.Name)
		c.awaitReleased(volume)
	}
	c.setPolicy(retained, v1.PersistentVolumeReclaimRetain)
	c.startAgent("n1")
	c.awaitReclaimed(unseen)
	c.awaitGone(retained)
	c.wantData(c.dir(retained), "retained")
	c.keep(dirOf(retained), addonRoot+"/"+meta+"/volumes/"+retained.Name+".json")
}

func TestAddonClassParameters(t *testing.T) {
	c := newAddon(t, node("n1"))
	c.roots = append(c.roots, "/mnt/second disk")
	c.install("--root", c.roots[0], "--root", c.roots[1])
	c.startAgent("n1")

	c.class("tuned", withParameters(map[string]string{"root": "/mnt/second dusk", "PathPatern": "x"}))
	claim := c.claim("data", inClass("tuned"))
	c.awaitWarning(claim, "ProvisioningFailed", `nearest is "/mnt/second disk"`, "nearest is pathPattern")
	c.must(admin.StorageV1().StorageClasses().Delete(ctx, "tuned", now))
	c.class("tuned", withParameters(map[string]string{"Root": "/mnt/second disk/", "pathpattern": "{namespace}/db/{claim}-{pv}", "MODE": " 0750"}))
	volume := c.filledOn("n1", claim)
	if info, err := os.Stat(c.dir(volume)); err != nil || info.Mode().Perm() != 0o750 || dirOf(volume) != c.roots[1]+"/"+c.ns+"/db/data-"+volume.Name {
		t.Fatalf("got %s: %v, %v", dirOf(volume), info, err)
	}

	// Neither order of arrival puts one volume inside another.
	c.class("flat", withParameters(map[string]string{"root": c.roots[1]}))
	if above := c.filledOn("n1", c.claim("db", inClass("flat"))); dirOf(above) == c.roots[1]+"/"+c.ns+"/db" {
		t.Fatalf("%s holds another volume", dirOf(above))
	}
	c.class("deep", withParameters(map[string]string{"pathPattern": "{namespace}/outer/{claim}"}))
	outer := c.filledOn("n1", c.claim("outer"))
	c.filledOn("n1", c.claim("inner", inClass("deep")))
	if c.exists(c.dir(outer) + "/inner") {
		t.Fatal("a volume was made inside another")
	}
}

func TestAddonCapabilitiesSufficeForOtherUsersFiles(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("needs root, since a user namespace of one's own has no second user")
	}
	c := installed(t, node("n1"))
	c.class("postgres", withParameters(map[string]string{"uid": "999", "gid": "998", "mode": "2700", "trashRetention": "0"}))
	volume := c.filledOn("n1", c.claim("data", inClass("postgres")))
	var stat syscall.Stat_t
	if c.must(syscall.Stat(c.dir(volume), &stat)); stat.Uid != 999 || stat.Gid != 998 || stat.Mode&0o7777 != 0o2700 {
		t.Fatalf("got %d:%d with mode %o", stat.Uid, stat.Gid, stat.Mode)
	}
	for name, mode := range map[string]os.FileMode{"closed": 0, "sticky": os.ModeSticky | 0o777} {
		dir := c.dir(volume) + "/" + name
		c.plant(dir, "theirs")
		c.must(os.Chown(dir+"/data", 1000, 1000))
		c.must(os.Chown(dir, 999, 999))
		c.must(os.Chmod(dir, mode))
	}
	const bindsLowPorts = "\x01\x00\x00\x02\x00\x04\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"
	c.must(syscall.Setxattr(c.dir(volume)+"/closed/data", "security.capability", []byte(bindsLowPorts), 0))
	clone := c.dir(c.bound(c.claim("clone", cloneOf("data"))))
	c.wantData(clone+"/closed", "theirs")
	c.do(syscall.Getxattr(clone+"/closed/data", "security.capability", nil))
	if c.must(syscall.Stat(clone, &stat)); stat.Uid != 999 || stat.Gid != 998 || stat.Mode&0o7777 != 0o2700 {
		t.Fatalf("the clone has %d:%d with mode %o", stat.Uid, stat.Gid, stat.Mode)
	}
	c.release("data")
	c.awaitGone(volume)
	c.await("the trash is purged", func() bool { return len(c.trashOf(c.hosts["n1"]+addonRoot, volume)) == 0 })
}
