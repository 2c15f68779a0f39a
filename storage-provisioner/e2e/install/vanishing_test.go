//go:build linux

package install

import (
	"testing"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// The node stands for a machine on which minikube runs with the driver none.
func TestAddonPutsNoNewVolumeInTheMachinesTmp(t *testing.T) {
	c := NewAddon(t, Node("n1", Labelled("minikube.k8s.io/name", "minikube")))
	c.Roots = append(c.Roots, MinikubeRoot)
	c.Do(Cluster("stock"))
	stock, err := Admin.CoreV1().Pods("kube-system").Get(Ctx, "storage-provisioner", Get)
	c.Must(err)
	c.LaunchFrom(stock, PodLaunch{PlainTmp: true}).AwaitServing()
	waits := c.Claim("waits")
	c.AwaitAnyWarning(waits, "ProvisioningFailed", "machine's own /tmp", "install --root "+AddonRoot)
	c.Running["n1"].Stop()
	c.Kubectl("delete", "-n", "kube-system", "--force", "pod/storage-provisioner", "serviceaccount/storage-provisioner",
		"clusterrolebinding/storage-provisioner", "role/system:persistent-volume-provisioner",
		"rolebinding/system:persistent-volume-provisioner", "endpoints/"+LockName)
	old := c.Claim("old")
	volume := c.OldPV(old, MinikubeRoot+"/"+c.NS+"/old")
	c.Plant(c.Hosts["n1"]+DirOf(volume), "old")
	c.Bound(old)

	plain := PodLaunch{PlainTmp: true}
	said := c.InstallWhile(func() {
		pod := c.PodOn("n1")
		c.StartAgent("n1", plain)
		c.ReplaceAgent(pod, plain)
	}, "--image", AddonImage)
	c.WantText(said, "does not survive a reboot", "The root "+MinikubeRoot+" is served as well")
	if made := c.FilledOn("n1", waits); made.Annotations["storage-provisioner/root"] != AddonRoot {
		t.Fatalf("got %+v", made)
	}
	c.WantData(c.Dir(c.Bound(c.Claim("rescued", CloneOf("old")))), "old")
	c.DeleteClaim("old")
	c.AwaitGone(volume)
	c.AwaitListed("old", "Trashed")
}
