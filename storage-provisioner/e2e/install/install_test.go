//go:build linux

package install

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestAddonInstallSaysWhyAPodCannotStart(t *testing.T) {
	c := NewAddon(t)
	c.WantText(c.FailedInstall("--timeout", "1s"), "no Linux node")
	c.AddNode(Node("n1"))
	c.AddNode(Node("crowded", func(n *v1.Node) { n.Status.Allocatable[v1.ResourcePods] = Quantity("0") }))
	pod := c.PodOn("n1")
	c.SetWaiting(pod, "CrashLoopBackOff", "back-off 5m0s restarting failed container")
	if c.WantText(c.Install("--dry-run"), pod.Name+": deleted (dry run)"); c.PodOn("n1").UID != pod.UID {
		t.Fatal("a dry run replaced the pod")
	}
	out, err := c.TryInstallWhile(func() {
		c.AwaitPodAfter(pod)
		pod = c.PodOn("n1")
		c.SetWaiting(pod, "ImagePullBackOff", "Back-off pulling image \x1b[2J")
	}, "--timeout", "1h")
	if c.WantText(out, "on node n1 cannot get the image "+AddonImage, "ImagePullBackOff",
		"on node crowded is unschedulable", "Too many pods"); err == nil || strings.Contains(out, "\x1b") {
		t.Fatalf("got %v: %q", err, out)
	}

	// The user provides the image. The kubelet may leave the failed pod alone for five minutes, but tries a new one.
	c.Kubectl("delete", "node", "crowded")
	c.Kubectl("delete", "pods", "-n", "kube-system", "--field-selector=spec.nodeName=", "-l", OurLabel)
	c.InstallWhile(func() {
		c.AwaitPodAfter(pod)
		c.StartAgent("n1")
	})
}

func TestAddonDefaultClassIsTakenOnlyWhenAskedAndGivenBack(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	classes := func() string {
		return c.Kubectl("get", "storageclasses", "-o",
			"jsonpath={range .items[*]}{.metadata.name} {.metadata.annotations} {.allowVolumeExpansion};{end}")
	}
	c.Class("cloud", Theirs, Marked(BetaDefault))
	c.Class("standard", WithParameters(map[string]string{"mode": "0700"}))
	found := classes()
	c.WantText(c.Install(), "default class stays cloud", "storageclass/standard: kept, and can now expand")
	c.WantDefault("cloud")
	for _, step := range []struct{ asked, want string }{
		{"local", "local"}, {"auto", "local"}, {"none", "cloud"}, {"standard", "standard"},
	} {
		c.Install("--default-class", step.asked)
		c.WantDefault(step.want)
	}
	if c.CLI("uninstall"); classes() != found {
		t.Fatalf("the classes were %s and are %s", found, classes())
	}

	// A default that the user chose since is not given a rival.
	c.Install("--default-class", "local")
	c.Class("later", Theirs, Marked("storageclass.kubernetes.io/is-default-class"))
	c.CLI("uninstall")
	c.WantDefault("later")

	c.Must(Admin.StorageV1().StorageClasses().DeleteCollection(Ctx, AtOnce, List))
	c.Class("standard", Theirs)
	found = classes()
	c.WantText(c.FailedInstall("--default-class", "standard"), "example.com/theirs", "--default-class=local")
	c.WantNothingOfOurs()
	c.WantText(c.Install(), "standard belongs to example.com/theirs", "default class is local")
	c.WantDefault("local")
	c.Install("--default-class", "none")
	c.Install()
	c.WantDefault("")
	if c.CLI("uninstall"); classes() != found {
		t.Fatalf("the classes were %s and are %s", found, classes())
	}
}

func TestAddonUninstallSparesWhatWasThereBefore(t *testing.T) {
	c := NewAddon(t, Node("minikube", Labelled("minikube.k8s.io/name", "minikube")))
	c.Kubectl("create", "serviceaccount", "storage-provisioner", "-n", "kube-system")
	c.Install()
	c.CLI("uninstall")
	c.WantDefault("")
	c.Kubectl("delete", "serviceaccount", "storage-provisioner", "-n", "kube-system")

	c.Class("standard")
	c.Kubectl("apply", "-k", Checkout+"/addons/minikube")
	c.CLI("uninstall")
	c.WantDefault("standard")
}

func TestAddonTakesOverFromTheStockManifest(t *testing.T) {
	c := NewAddon(t, Node("dev", Labelled("minikube.k8s.io/name", "dev")))
	c.Roots = []string{MinikubeRoot}
	c.Do(Cluster("stock"))
	stock, err := Admin.CoreV1().Pods("kube-system").Get(Ctx, "storage-provisioner", Get)
	c.Must(err)
	c.LaunchFrom(stock).AwaitServing()
	ours := c.Claim("ours")
	dir := c.Hosts["dev"] + DirOf(c.Bound(ours))
	c.Write(dir, "ours")
	c.WantText(c.FailedInstall(), "`minikube addons disable storage-provisioner -p dev`")
	c.WantNothingOfOurs()

	c.Running["dev"].Stop()
	// minikube deletes the addon's objects. The class is another addon's.
	c.Kubectl("delete", "-n", "kube-system", "--force", "pod/storage-provisioner", "serviceaccount/storage-provisioner",
		"clusterrolebinding/storage-provisioner",
		"role/system:persistent-volume-provisioner", "rolebinding/system:persistent-volume-provisioner",
		"endpoints/"+LockName)
	c.AddNode(Node("dev-m02"))
	path := func(name string) string { return MinikubeRoot + "/" + c.NS + "/" + name }
	old := c.Claim("old")
	c.OldPV(old, path("old"))
	c.Plant(c.Hosts["dev"]+path("old"), "old")
	c.Plant(c.Hosts["dev-m02"]+path("stranded"), "stranded")
	stranded, nowhere := c.StrandedPV(path("stranded")), c.StrandedPV(path("nowhere"))

	c.WantText(c.Install(), "with volumes in "+MinikubeRoot, "default class stays standard")
	c.StartAgent("dev")
	for _, claim := range []*PVC{ours, old} {
		c.Bound(claim)
		c.Resize(claim, "2Gi")
		c.AwaitSize(claim, "2Gi")
	}
	c.AwaitFinalizer(c.Bound(ours), true)
	c.WantData(dir, "ours")
	c.WantData(c.Hosts["dev"]+path("old"), "old")
	if c.PV(stranded.Name) == nil {
		t.Fatal("an agent that lacks a directory deleted its PV")
	}
	c.StartAgent("dev-m02")
	c.AwaitGone(stranded, nowhere)
	c.WantData(c.Hosts["dev-m02"]+path("stranded"), "stranded")
	c.CLI("discard", stranded.Name, "--yes")
}
