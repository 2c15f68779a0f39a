//go:build linux

package e2e

import (
	"os"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestBadClaimGetsOneWarningAndNothingOnDisk(t *testing.T) {
	f := newFixture(t)
	f.start()
	f.class("typo", func(c *storagev1.StorageClass) { c.Parameters = map[string]string{"mdoe": "100%d"} })
	f.class("sized", placedByRoom(nil))
	claims := map[string]*pvc{
		"install --sized-volumes":  f.claim("sized", inClass("sized")),
		"volumeMode Filesystem":    f.claim("block", func(c *pvc) { c.Spec.VolumeMode = new(v1.PersistentVolumeBlock) }),
		"without spec.selector":    f.claim("selector", func(c *pvc) { c.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"a": "b"}} }),
		`no claim "src"`:           f.claim("clone", cloneOf("src")),
		"no deleted or orphaned":   f.claim("restore", restoring("src")),
		"or remove it":             f.claim("blank", restoring(" ")),
		"looks like a misspelling": f.claim("slip", annotated("storage-provisioner/restoreFrom", "src")),
		"VolumeSnapshot/src":       f.claim("snapshot", populatedFrom("snapshot.storage.k8s.io", "VolumeSnapshot")),
		`attributes class "gold"`:  f.claim("attributes", func(c *pvc) { c.Spec.VolumeAttributesClassName = new("gold") }),
		`unknown parameter "mdoe"`: f.claim("parameter", inClass("typo")),
	}
	for text, claim := range claims {
		f.awaitWarning(claim, "ProvisioningFailed", text)
	}
	f.class("unrelated") // makes the agent look at every waiting claim again
	f.roundTrip()
	for text, claim := range claims {
		if event := f.awaitWarning(claim, "ProvisioningFailed", text); event.Count != 1 {
			t.Errorf("%s was warned %d times", claim.Name, event.Count)
		}
	}
	f.wantNoPVs()
	f.awaitCleanRoot()

	f.must(admin.StorageV1().StorageClasses().Delete(ctx, "typo", now))
	f.class("typo")
	f.bound(claims[`unknown parameter "mdoe"`])
}

// awaitRetries checks that a fault keeps being retried, under one event, with nothing made.
func (f *fixture) awaitRetries(claim *pvc, parts ...string) {
	f.Helper()
	f.await("the claim is tried again", func() bool { return f.awaitWarning(claim, "ProvisioningFailed", parts...).Count >= 3 })
	if f.pv(nameFor(claim)) != nil || f.exists(f.pathOf(claim)) || f.exists(f.record("pending", nameFor(claim))) {
		f.Fatal("something was made for the claim")
	}
}

func TestUnwritableRoot(t *testing.T) {
	f := newFixture(t)
	f.must(os.Mkdir(f.root, 0o555))
	f.start(launch{sandbox: []string{}}) // without capabilities, the mode binds root too
	for _, name := range []string{"from-the-start", "later"} {
		claim := f.claim(name)
		f.awaitRetries(claim, f.root, "is not writable", "--root")
		f.must(os.Chmod(f.root, 0o755))
		volume := f.bound(claim)
		f.deleteClaim(name)
		f.awaitReclaimed(volume)
		f.must(os.Chmod(f.root, 0o555))
	}
	f.must(os.Chmod(f.root, 0o755))
}

func TestFullRootIsCuredByDeletingAClaim(t *testing.T) {
	f := newFixture(t)
	f.must(os.Mkdir(f.root, 0o755))
	f.start(launch{sandbox: []string{"--size", "4194304", "--tmpfs", f.root}})
	hog := f.filled("hog")
	if os.WriteFile(f.mounted+dirOf(hog)+"/big", make([]byte, 8<<20), 0o644) == nil {
		t.Fatal("the disk did not fill")
	}
	claim := f.claim("data")
	f.awaitRetries(claim, f.root, "is full", "Free some space")
	f.deleteClaim("hog")
	f.write(dirOf(f.bound(claim)), "there is room")
}

func TestNoVolumeIsMadeInsideAnother(t *testing.T) {
	f := newFixture(t)
	outer := f.handMadePV("outer", f.root+"/"+f.ns)
	f.start()
	claim := f.claim("data")
	f.awaitRetries(claim, "Every path that the volume could use in", "PV outer")
	f.wantCleanRoot()
	f.deletePV(outer)
	f.bound(claim)
}
