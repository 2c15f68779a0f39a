//go:build linux

package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	storagev1 "k8s.io/api/storage/v1"
)

// sizedParts lists what only --sized-volumes puts in a cluster.
func (c *addon) sizedParts() (parts []string) {
	c.Helper()
	found := c.kubectl("get", "storageclasses,csidrivers,csistoragecapacities,roles,rolebindings,daemonsets", "-A", "-l", ourLabel, "-o", "yaml", "--show-managed-fields=false")
	for _, part := range allSizedParts {
		if strings.Contains(found, part) {
			parts = append(parts, part)
		}
	}
	return parts
}

var allSizedParts = []string{
	"name: sized\n", "kind: CSIDriver", "name: storage-provisioner-capacities", "- --sized-volumes", "privileged: true",
	"allowPrivilegeEscalation: true", "mountPropagation: Bidirectional", "mountPath: /host", "path: /dev", "kind: CSIStorageCapacity",
}

func (c *addon) wantSizedParts(want []string) {
	c.Helper()
	if got := c.sizedParts(); !slices.Equal(got, want) {
		c.Fatalf("the cluster has %q, want %q", got, want)
	}
}

// publishCapacity stands in for an agent.
func (c *addon) publishCapacity() {
	c.Helper()
	capacity := &storagev1.CSIStorageCapacity{StorageClassName: "sized"}
	capacity.Name, capacity.Labels = "n1", map[string]string{"app.kubernetes.io/name": "storage-provisioner"}
	c.do(admin.StorageV1().CSIStorageCapacities("kube-node-lease").Create(ctx, capacity, create))
}

func TestSizedVolumesAreTurnedOnKeptAndTurnedOff(t *testing.T) {
	c := newAddon(t, node("n1"))
	c.class("cloud", theirs, marked(betaDefault))
	c.use(released)
	c.applyManifests("--default-class", "none")
	c.use(current)
	c.wantText(c.failedInstall("--default-class", "sized"), "add --sized-volumes")
	c.wantText(c.failedInstall("--sized-volumes", "--root", "/host/data"), "collides with /host")
	c.wantText(c.install("--sized-volumes", "--dry-run"), "csidriver/sized.storage-provisioner: created (dry run)", "privileged")
	c.wantSizedParts(nil)

	c.install("--sized-volumes")
	c.wantDefault("cloud")
	c.publishCapacity()
	c.install("--default-class", "sized")
	c.wantText(c.install("--sized-volumes=false", "--dry-run"), "storageclass/sized: deleted (dry run)", "csistoragecapacity/n1: deleted (dry run)")
	c.wantDefault("sized")
	c.wantSizedParts(allSizedParts)

	c.wantText(c.install("--sized-volumes=false"), "The default class is cloud again")
	c.wantDefault("cloud")
	c.wantSizedParts(nil)

	c.class("sized", theirs)
	c.wantText(c.failedInstall("--sized-volumes", "--default-class", "sized"), "belongs to example.com/theirs")
	c.wantText(c.install("--sized-volumes"), "The class sized belongs to example.com/theirs")
	c.publishCapacity()
	c.cli("uninstall")
	c.wantSizedParts(nil)
	c.do(admin.StorageV1().StorageClasses().Get(ctx, "sized", get))
}

func TestAddonSizedVolumesByKubectl(t *testing.T) {
	needPolicies(t)
	c := newAddon(t, node("n1"))
	folder := filepath.Join(top, "addons/sized")
	built := c.objectsIn(c.kubectl("kustomize", folder))
	if printed := c.objectsIn(c.cli("manifests", "--sized-volumes", "--image", addonImage)); !slices.Equal(built, printed) {
		t.Errorf("addons/sized gives\n%s\nand the binary\n%s", strings.Join(built, "\n"), strings.Join(printed, "\n"))
	}
	c.kubectl("apply", "-k", folder)
	c.publishCapacity()
	c.wantSizedParts(allSizedParts)

	// kubectl owns the privilege and the mounts, so applying the DaemonSet without them would not remove them.
	c.install("--sized-volumes=false")
	c.wantSizedParts(nil)
	c.wantDefault("standard")
}
