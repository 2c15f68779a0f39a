//go:build linux

package basics

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/helmtest"
)

func TestAddonInstallUpgradeUninstallAndAgain(t *testing.T) {
	silent := func(n *v1.Node) { n.Status.Conditions[0].Status = v1.ConditionUnknown }
	c := NewAddon(t, Node("n1"), Node("down", Tainted, silent))
	c.Roots = []string{"/data/volumes", AddonRoot}
	early := c.Claim("early")
	c.Claim("classless", InClass(""))
	c.Claim("mistyped", InClass("standrad"))
	c.WantText(c.Install("--dry-run"), "daemonset/storage-provisioner: created (dry run)", "nothing was changed")
	c.WantNothingOfOurs()

	out := c.InstallWhile(func() { c.StartAgent("n1") }, "--image", AddonImage, "--root", c.Roots[0])
	c.WantText(out, "node n1: serving", "node down: not reporting", "is serving", c.NS+"/classless",
		c.NS+`/mistyped stays Pending, because there is no class "standrad"`)
	if strings.Contains(out, "/early") {
		t.Fatalf("a claim that gets the default is named:\n%s", out)
	}
	volume := c.FilledOn("n1", early)

	pod, holder := c.PodOn("n1"), c.Lease().HolderIdentity
	c.InstallWhile(func() {}, "--image", AddonImage)
	if c.PodOn("n1").UID != pod.UID || *c.Lease().HolderIdentity != *holder {
		t.Fatal("installing again replaced the pod or took the lock")
	}
	c.InstallWhile(func() { c.ReplaceAgent(pod) }, "--image", "example.com/storage-provisioner:v2")
	if container := c.PodOn("n1").Spec.Containers[0]; container.Image != "example.com/storage-provisioner:v2" ||
		container.Args[0] != "--root="+c.Roots[0] {
		t.Fatalf("got %+v", container)
	}

	c.WantText(c.CLI("uninstall", "--dry-run"), "deleted (dry run)", volume.Name)
	c.AwaitFinalizer(volume, true)
	pod = c.PodOn("n1")
	c.WantText(c.CLI("uninstall"), volume.Name, c.NS+"/early", "n1:"+DirOf(volume))
	Pause()
	c.WantNothingOfOurs()
	c.AwaitFinalizer(volume, false)
	c.WantData(c.Dir(volume), "early")
	c.Running["n1"].Kill()
	c.Running["n1"].Denied = true
	c.CLI("uninstall")

	c.WantText(c.Install(), "with volumes in /data/volumes\n")
	c.WantText(c.Install("--root", AddonRoot, "--dry-run"), "The root /data/volumes is served as well")
	c.Await("the pod is replaced", func() bool { return c.PodOn("n1").UID != pod.UID })
	c.StartAgent("n1")
	c.AwaitFinalizer(volume, true)
	c.WantData(c.Dir(volume), "early")
}

func TestAddonByKubectl(t *testing.T) {
	NeedPolicies(t)
	c := NewAddon(t, Node("n1"))
	for folder, target := range map[string]string{"base": "kubectl", "minikube": "minikube"} {
		built := helmtest.ObjectsIn(t, c.Kubectl("kustomize", filepath.Join(Checkout, "addons", folder)))
		if printed := helmtest.ObjectsIn(t,
			c.CLI("manifests", "--for", target, "--image", AddonImage)); !slices.Equal(built, printed) {
			t.Errorf("addons/%s gives\n%s\nand the binary\n%s",
				folder, strings.Join(built, "\n"), strings.Join(printed, "\n"))
		}
	}
	c.CLI("manifests", "--for", "kops", "--image", AddonImage, "--output-dir", c.Scratch)
	c.Kubectl("apply", "--server-side", "--dry-run=server", "-f", c.Scratch+"/storage-provisioner.yaml")

	c.Class("cloud", Theirs, Marked(BetaDefault))
	c.Kubectl("apply", "-k", filepath.Join(Checkout, "addons/base"))
	c.StartAgent("n1")
	c.AwaitDefault("cloud")
	c.FilledFor("n1", "data")

	c.Must(Admin.StorageV1().StorageClasses().Delete(Ctx, "cloud", AtOnce))
	for _, step := range []struct{ asked, want string }{
		{"auto", ""}, {"local", "local"}, {"auto", "local"}, {"none", ""},
	} {
		c.ApplyManifests("--default-class", step.asked)
		c.AwaitDefault(step.want)
	}
}
