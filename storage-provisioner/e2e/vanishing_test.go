//go:build linux

package e2e

import "testing"

// The node stands for a machine on which minikube runs with the driver none.
func TestAddonPutsNoNewVolumeInTheMachinesTmp(t *testing.T) {
	c := newAddon(t, node("n1", labelled("minikube.k8s.io/name", "minikube")))
	c.roots = append(c.roots, minikubeRoot)
	c.do(cluster("stock"))
	stock, err := admin.CoreV1().Pods("kube-system").Get(ctx, "storage-provisioner", get)
	c.must(err)
	c.launchFrom(stock, podLaunch{plainTmp: true}).awaitServing()
	waits := c.claim("waits")
	c.awaitAnyWarning(waits, "ProvisioningFailed", "machine's own /tmp", "install --root "+addonRoot)
	c.running["n1"].stop()
	c.kubectl("delete", "-n", "kube-system", "--force", "pod/storage-provisioner", "serviceaccount/storage-provisioner",
		"clusterrolebinding/storage-provisioner", "role/system:persistent-volume-provisioner",
		"rolebinding/system:persistent-volume-provisioner", "endpoints/"+lockName)
	old := c.claim("old")
	volume := c.oldPV(old, minikubeRoot+"/"+c.ns+"/old")
	c.plant(c.hosts["n1"]+dirOf(volume), "old")
	c.bound(old)

	plain := podLaunch{plainTmp: true}
	said := c.installWhile(func() {
		pod := c.podOn("n1")
		c.startAgent("n1", plain)
		c.replaceAgent(pod, plain)
	}, "--image", addonImage)
	c.wantText(said, "does not survive a reboot", "The root "+minikubeRoot+" is served as well")
	if made := c.filledOn("n1", waits); made.Annotations["storage-provisioner/root"] != addonRoot {
		t.Fatalf("got %+v", made)
	}
	c.wantData(c.dir(c.bound(c.claim("rescued", cloneOf("old")))), "old")
	c.deleteClaim("old")
	c.awaitGone(volume)
	c.awaitListed("old", "Trashed")
}
