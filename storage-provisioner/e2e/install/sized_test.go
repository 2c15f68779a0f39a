//go:build linux

package install

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	storagev1 "k8s.io/api/storage/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/helmtest"
)

// publishCapacity stands in for an agent.
func publishCapacity(c *Addon) {
	c.Helper()
	capacity := &storagev1.CSIStorageCapacity{StorageClassName: "sized"}
	capacity.Name, capacity.Labels = "n1", map[string]string{"app.kubernetes.io/name": "storage-provisioner"}
	c.Do(Admin.StorageV1().CSIStorageCapacities("kube-node-lease").Create(Ctx, capacity, Create))
}

func TestSizedVolumesAreTurnedOnKeptAndTurnedOff(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	c.Class("cloud", Theirs, Marked(BetaDefault))
	c.Use(FirstRelease)
	c.ApplyManifests("--default-class", "none")
	c.Use(TestBuild)
	c.WantText(c.FailedInstall("--default-class", "sized"), "add --sized-volumes")
	c.WantText(c.FailedInstall("--sized-volumes", "--root", "/host/data"), "collides with /host")
	c.WantText(c.Install("--sized-volumes", "--dry-run"), "csidriver/sized.storage-provisioner: created (dry run)",
		"privileged")
	c.WantSizedParts(nil)

	c.Install("--sized-volumes")
	c.WantDefault("cloud")
	publishCapacity(c)
	c.Install("--default-class", "sized")
	c.WantText(c.Install("--sized-volumes=false", "--dry-run"), "storageclass/sized: deleted (dry run)",
		"csistoragecapacity/n1: deleted (dry run)")
	c.WantDefault("sized")
	c.WantSizedParts(AllSizedParts)

	c.WantText(c.Install("--sized-volumes=false"), "The default class is cloud again")
	c.WantDefault("cloud")
	c.WantSizedParts(nil)

	c.Class("sized", Theirs)
	c.WantText(c.FailedInstall("--sized-volumes", "--default-class", "sized"), "belongs to example.com/theirs")
	c.WantText(c.Install("--sized-volumes"), "The class sized belongs to example.com/theirs")
	publishCapacity(c)
	c.CLI("uninstall")
	c.WantSizedParts(nil)
	c.Do(Admin.StorageV1().StorageClasses().Get(Ctx, "sized", Get))
}

func TestAddonSizedVolumesByKubectl(t *testing.T) {
	NeedPolicies(t)
	c := NewAddon(t, Node("n1"))
	folder := filepath.Join(Checkout, "addons/sized")
	built := helmtest.ObjectsIn(t, c.Kubectl("kustomize", folder))
	if printed := helmtest.ObjectsIn(t,
		c.CLI("manifests", "--sized-volumes", "--image", AddonImage)); !slices.Equal(built, printed) {
		t.Errorf("addons/sized gives\n%s\nand the binary\n%s", strings.Join(built, "\n"), strings.Join(printed, "\n"))
	}
	c.Kubectl("apply", "-k", folder)
	publishCapacity(c)
	c.WantSizedParts(AllSizedParts)

	// kubectl owns the privilege and the mounts, so applying the DaemonSet without them would not remove them.
	c.Install("--sized-volumes=false")
	c.WantSizedParts(nil)
	c.WantDefault("standard")
}
