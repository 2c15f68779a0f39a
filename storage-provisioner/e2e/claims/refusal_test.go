//go:build linux

package claims

import (
	"os"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestBadClaimGetsOneWarningAndNothingOnDisk(t *testing.T) {
	f := NewFixture(t)
	f.Start()
	f.Class("typo", func(c *storagev1.StorageClass) { c.Parameters = map[string]string{"mdoe": "100%d"} })
	f.Class("sized", PlacedByRoom(nil))
	claims := map[string]*PVC{
		"install --sized-volumes": f.Claim("sized", InClass("sized")),
		"volumeMode Filesystem": f.Claim("block", func(c *PVC) {
			c.Spec.VolumeMode = new(v1.PersistentVolumeBlock)
		}),
		"without spec.selector": f.Claim("selector", func(c *PVC) {
			c.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"a": "b"}}
		}),
		`no claim "src"`:             f.Claim("clone", CloneOf("src")),
		"no deleted or orphaned":     f.Claim("restore", Restoring("src")),
		"or remove it":               f.Claim("blank", Restoring(" ")),
		"looks like a misspelling":   f.Claim("slip", Annotated("storage-provisioner/restoreFrom", "src")),
		"VolumeSnapshot/src":         f.Claim("other-group", PopulatedFrom("example.com", "VolumeSnapshot")),
		"without --volume-snapshots": f.Claim("snapshot", PopulatedFrom("snapshot.storage.k8s.io", "VolumeSnapshot")),
		`attributes class "gold"`: f.Claim("attributes", func(c *PVC) {
			c.Spec.VolumeAttributesClassName = new("gold")
		}),
		`unknown parameter "mdoe"`: f.Claim("parameter", InClass("typo")),
	}
	for text, claim := range claims {
		f.AwaitWarning(claim, "ProvisioningFailed", text)
	}
	f.Class("unrelated") // makes the agent look at every waiting claim again
	f.RoundTrip()
	for text, claim := range claims {
		if event := f.AwaitWarning(claim, "ProvisioningFailed", text); event.Count != 1 {
			t.Errorf("%s was warned %d times", claim.Name, event.Count)
		}
	}
	f.WantNoPVs()
	f.AwaitCleanRoot()

	f.Must(Admin.StorageV1().StorageClasses().Delete(Ctx, "typo", AtOnce))
	f.Class("typo")
	f.Bound(claims[`unknown parameter "mdoe"`])
}

// awaitRetries checks that a fault keeps being retried, under one event, with nothing made.
func awaitRetries(f *Fixture, claim *PVC, parts ...string) {
	f.Helper()
	f.Await("the claim is tried again", func() bool {
		return f.AwaitWarning(claim, "ProvisioningFailed", parts...).Count >= 3
	})
	if f.PV(NameFor(claim)) != nil || f.Exists(f.PathOf(claim)) || f.Exists(f.Record("pending", NameFor(claim))) {
		f.Fatal("something was made for the claim")
	}
}

func TestUnwritableRoot(t *testing.T) {
	f := NewFixture(t)
	f.Must(os.Mkdir(f.Root, 0o555))
	f.Start(Launch{Sandbox: []string{}}) // without capabilities, the mode binds root too
	for _, name := range []string{"from-the-start", "later"} {
		claim := f.Claim(name)
		awaitRetries(f, claim, f.Root, "is not writable", "--root")
		f.Must(os.Chmod(f.Root, 0o755))
		volume := f.Bound(claim)
		f.DeleteClaim(name)
		f.AwaitReclaimed(volume)
		f.Must(os.Chmod(f.Root, 0o555))
	}
	f.Must(os.Chmod(f.Root, 0o755))
}

func TestFullRootIsCuredByDeletingAClaim(t *testing.T) {
	f := NewFixture(t)
	f.Must(os.Mkdir(f.Root, 0o755))
	f.Start(Launch{Sandbox: []string{"--size", "4194304", "--tmpfs", f.Root}})
	hog := f.Filled("hog")
	if os.WriteFile(f.Mounted+DirOf(hog)+"/big", make([]byte, 8<<20), 0o644) == nil {
		t.Fatal("the disk did not fill")
	}
	claim := f.Claim("data")
	awaitRetries(f, claim, f.Root, "is full", "Free some space")
	f.DeleteClaim("hog")
	f.Write(DirOf(f.Bound(claim)), "there is room")
}

func TestNoVolumeIsMadeInsideAnother(t *testing.T) {
	f := NewFixture(t)
	outer := f.HandMadePV("outer", f.Root+"/"+f.NS)
	f.Start()
	claim := f.Claim("data")
	awaitRetries(f, claim, "Every path that the volume could use in", "a PV that points at")
	f.WantCleanRoot()
	f.DeletePV(outer)
	f.Bound(claim)
}
