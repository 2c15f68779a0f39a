//go:build linux

package basics

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestAddonServesTheManualsExamples(t *testing.T) {
	c := Installed(t, Node("n1"), Node("n2"))
	unused, err := filepath.Glob(Checkout + "/docs/examples/*")
	c.Must(err)
	// The tests of the shared root and of VolumeSnapshots apply these.
	unused = slices.DeleteFunc(unused, func(file string) bool {
		return file == SharedExample || file == SnapshotExample
	})
	apply := func(example string) {
		file := Checkout + "/docs/examples/" + example + ".yaml"
		c.Await("the namespace has its service account", func() bool {
			return c.Kubectl("get", "serviceaccounts", "-n", c.NS, "-o", "name") != ""
		})
		c.Kubectl("apply", "-n", c.NS, "-f", file)
		unused = slices.DeleteFunc(unused, func(other string) bool { return other == file })
	}

	apply("claim")
	apply("pod")
	original := c.FilledOn(c.Scheduled("app"), NewClaim("data"))

	apply("clone")
	c.WantData(c.Dir(c.Bound(NewClaim("data-copy"))), "data")

	c.Must(Admin.CoreV1().Pods(c.NS).Delete(Ctx, "app", AtOnce))
	c.DeleteClaim("data")
	c.AwaitReclaimed(original)
	apply("restore")
	c.WantData(c.Dir(c.Bound(NewClaim("data"))), "data")

	apply("class")
	private := c.Bound(c.Claim("example", InClass("private")))
	if info, err := os.Stat(c.Dir(private)); err != nil || info.Mode().Perm() != 0o770 ||
		!strings.HasSuffix(DirOf(private), "/example-"+private.Name) {
		t.Errorf("got %v (%v) at %s", info, err, DirOf(private))
	}

	apply("quota")
	// Kubernetes enforces a quota once its controller has counted the namespace's claims.
	for class, want := range map[string]string{
		"sized": "limited: sized.storageclass.storage.k8s.io/requests.storage=20Gi",
		"local": "limited: local.storageclass",
	} {
		c.Await("the quota refuses a claim of the class "+class, func() bool {
			_, err := Admin.CoreV1().PersistentVolumeClaims(c.NS).Create(Ctx,
				NewClaim("large", InClass(class), Asking("21Gi")),
				metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			return err != nil && strings.Contains(err.Error(), want)
		})
	}
	if len(unused) > 0 {
		t.Errorf("no test applies %q", unused)
	}
}
