//go:build linux

package install

import (
	"path/filepath"
	"strings"
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// manageAddons is one round of the addon manager, with the kinds that it prunes.
func manageAddons(c *Addon, folder string) {
	const mode = "addonmanager.kubernetes.io/mode="
	// All but the first round fail here, since the objects exist.
	_, _ = Cluster("run", "sh", "-c", `kubectl create --recursive -f "$0" -l "$1" 2>/dev/null`,
		folder, mode+"EnsureExists")
	args := []string{
		"apply", "--recursive", "-f", folder, "--prune", "-l",
		"kubernetes.io/cluster-service!=true," + mode + "Reconcile",
	}
	for _, kind := range strings.Fields(
		"ConfigMap Endpoints Namespace PersistentVolumeClaim PersistentVolume Pod Secret Service") {
		args = append(args, "--prune-allowlist=core/v1/"+kind)
	}
	if out := c.Kubectl(append(args, "--prune-allowlist=apps/v1/DaemonSet")...); strings.Contains(out, "pruned") {
		c.Fatalf("got %s", out)
	}
}

func TestAddonUnderTheAddonManager(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	folder := filepath.Join(c.Scratch, "addons")
	c.CLI("manifests", "--for", "addon-manager", "--image", AddonImage, "--output-dir", folder)
	manageAddons(c, folder)
	c.StartAgent("n1")
	c.LeaderBut("")
	volume := c.FilledOn("n1", c.Claim(
		"data", InClass("standard"), func(c *PVC) {
			c.Labels = map[string]string{"addonmanager.kubernetes.io/mode": "Reconcile"}
		}))
	lease, lock := c.Lease(), c.Lock()

	manageAddons(c, folder)
	c.Kubectl("delete", "daemonset", "storage-provisioner", "-n", "kube-system", "--cascade=orphan")
	manageAddons(c, folder)
	c.Kubectl("get", "daemonset", "storage-provisioner", "-n", "kube-system")
	if now := c.Lease(); *now.HolderIdentity != *lease.HolderIdentity || !now.AcquireTime.Equal(lease.AcquireTime) ||
		c.Lock().HolderIdentity != lock.HolderIdentity || c.PV(volume.Name).DeletionTimestamp != nil {
		t.Fatalf("the lease was %+v and is %+v; the lock is %+v; the PVs are %v", lease, now, c.Lock(), c.AllPVs())
	}
	c.WantData(c.Dir(volume), "data")
}
