//go:build linux

package e2e

import (
	"bytes"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

const betaDefault = "storageclass.beta.kubernetes.io/is-default-class"

func theirs(c *storagev1.StorageClass) { c.Provisioner = "example.com/theirs" }

func marked(annotation string) func(*storagev1.StorageClass) {
	return func(c *storagev1.StorageClass) { c.Annotations = map[string]string{annotation: "true"} }
}

// installWhile runs an install that waits, and meanwhile does what it is waiting for.
func (c *addon) installWhile(meanwhile func(), args ...string) string {
	c.Helper()
	var out bytes.Buffer
	cmd := command(append([]string{"install", "--timeout", patience.String()}, args...)...)
	cmd.Stdout, cmd.Stderr = &out, &out
	c.must(cmd.Start())
	defer func() { _ = cmd.Process.Kill() }()
	meanwhile()
	if err := cmd.Wait(); err != nil {
		c.Fatalf("%v: %s", err, &out)
	}
	return out.String()
}

func TestAddonInstallUpgradeUninstallAndAgain(t *testing.T) {
	silent := func(n *v1.Node) { n.Status.Conditions[0].Status = v1.ConditionUnknown }
	c := newAddon(t, node("n1"), node("down", tainted, silent))
	c.roots = []string{"/data/volumes", addonRoot}
	early := c.claim("early")
	c.claim("classless", inClass(""))
	c.claim("mistyped", inClass("standrad"))
	c.wantText(c.install("--dry-run"), "daemonset/storage-provisioner: created (dry run)", "nothing was changed")
	c.wantNothingOfOurs()

	out := c.installWhile(func() { c.startAgent("n1") }, "--image", addonImage, "--root", c.roots[0])
	c.wantText(out, "node n1: serving", "node down: not reporting", "is serving", c.ns+"/classless", c.ns+`/mistyped: its class "standrad"`)
	if strings.Contains(out, "/early") {
		t.Fatalf("a claim that gets the default is named:\n%s", out)
	}
	volume := c.filledOn("n1", early)

	pod, holder := c.podOn("n1"), c.lease().HolderIdentity
	c.installWhile(func() {}, "--image", addonImage)
	if c.podOn("n1").UID != pod.UID || *c.lease().HolderIdentity != *holder {
		t.Fatal("installing again replaced the pod or took the lock")
	}
	c.installWhile(func() { c.replaceAgent(pod) }, "--image", "example.com/storage-provisioner:v2")
	if container := c.podOn("n1").Spec.Containers[0]; container.Image != "example.com/storage-provisioner:v2" || container.Args[0] != "--root="+c.roots[0] {
		t.Fatalf("got %+v", container)
	}

	c.wantText(c.cli("uninstall", "--dry-run"), "deleted (dry run)", volume.Name)
	c.awaitFinalizer(volume, true)
	pod = c.podOn("n1")
	c.wantText(c.cli("uninstall"), volume.Name, c.ns+"/early", "n1:"+dirOf(volume))
	pause()
	c.wantNothingOfOurs()
	c.awaitFinalizer(volume, false)
	c.wantData(c.dir(volume), "early")
	c.running["n1"].kill()
	c.running["n1"].denied = true
	c.cli("uninstall")

	c.wantText(c.install(), "with volumes in /data/volumes\n")
	c.wantText(c.install("--root", addonRoot, "--dry-run"), "The root /data/volumes is served as well")
	c.await("the pod is replaced", func() bool { return c.podOn("n1").UID != pod.UID })
	c.startAgent("n1")
	c.awaitFinalizer(volume, true)
	c.wantData(c.dir(volume), "early")
}

func TestAddonInstallSaysWhyAPodCannotStart(t *testing.T) {
	c := newAddon(t)
	c.wantText(c.failedInstall("--timeout", "1s"), "no Linux node")
	c.addNode(node("n1"))
	c.setStatus(c.podOn("n1"), `{"containerStatuses":[{"name":"storage-provisioner","image":"","imageID":"","ready":false,"restartCount":0,
		"state":{"waiting":{"reason":"ImagePullBackOff","message":"Back-off pulling image \u001b[2J"}}}]}`)
	c.addNode(node("crowded", func(n *v1.Node) { n.Status.Allocatable[v1.ResourcePods] = quantity("0") }))
	out := c.failedInstall("--timeout", "1h")
	if c.wantText(out, "on node n1 cannot get the image "+addonImage, "ImagePullBackOff", "on node crowded is unschedulable", "Too many pods"); strings.Contains(out, "\x1b") {
		t.Fatalf("got %q", out)
	}
}

func TestAddonDefaultClassIsTakenOnlyWhenAskedAndGivenBack(t *testing.T) {
	c := newAddon(t, node("n1"))
	classes := func() string {
		return c.kubectl("get", "storageclasses", "-o", "jsonpath={range .items[*]}{.metadata.name} {.metadata.annotations} {.allowVolumeExpansion};{end}")
	}
	c.class("cloud", theirs, marked(betaDefault))
	c.class("standard", withParameters(map[string]string{"mode": "0700"}))
	found := classes()
	c.wantText(c.install(), "default class stays cloud", "storageclass/standard: kept, and can now expand")
	c.wantDefault("cloud")
	for _, step := range []struct{ asked, want string }{{"local", "local"}, {"auto", "local"}, {"none", "cloud"}, {"standard", "standard"}} {
		c.install("--default-class", step.asked)
		c.wantDefault(step.want)
	}
	if c.cli("uninstall"); classes() != found {
		t.Fatalf("the classes were %s and are %s", found, classes())
	}

	// A default that the user chose since is not given a rival.
	c.install("--default-class", "local")
	c.class("later", theirs, marked("storageclass.kubernetes.io/is-default-class"))
	c.cli("uninstall")
	c.wantDefault("later")

	c.must(admin.StorageV1().StorageClasses().DeleteCollection(ctx, now, list))
	c.class("standard", theirs)
	found = classes()
	c.wantText(c.failedInstall("--default-class", "standard"), "example.com/theirs", "--default-class=local")
	c.wantNothingOfOurs()
	c.wantText(c.install(), "standard belongs to example.com/theirs", "default class is local")
	c.wantDefault("local")
	c.install("--default-class", "none")
	c.install()
	c.wantDefault("")
	if c.cli("uninstall"); classes() != found {
		t.Fatalf("the classes were %s and are %s", found, classes())
	}
}

func TestAddonUninstallSparesWhatWasThereBefore(t *testing.T) {
	c := newAddon(t, node("minikube", labelled("minikube.k8s.io/name", "minikube")))
	c.kubectl("create", "serviceaccount", "storage-provisioner", "-n", "kube-system")
	c.install()
	c.cli("uninstall")
	c.wantDefault("")
	c.kubectl("delete", "serviceaccount", "storage-provisioner", "-n", "kube-system")

	c.class("standard")
	c.kubectl("apply", "-k", top+"/addons/minikube")
	c.cli("uninstall")
	c.wantDefault("standard")
}

func TestAddonTakesOverFromTheStockManifest(t *testing.T) {
	c := newAddon(t, node("dev", labelled("minikube.k8s.io/name", "dev")))
	c.roots = []string{minikubeRoot}
	c.do(cluster("stock"))
	stock, err := admin.CoreV1().Pods("kube-system").Get(ctx, "storage-provisioner", get)
	c.must(err)
	c.launchFrom(stock).awaitServing()
	ours := c.claim("ours")
	dir := c.hosts["dev"] + dirOf(c.bound(ours))
	c.write(dir, "ours")
	c.wantText(c.failedInstall(), "`minikube addons disable storage-provisioner -p dev`")
	c.wantNothingOfOurs()

	c.running["dev"].stop()
	// minikube deletes the addon's objects. The class is another addon's.
	c.kubectl("delete", "-n", "kube-system", "--force", "pod/storage-provisioner", "serviceaccount/storage-provisioner", "clusterrolebinding/storage-provisioner",
		"role/system:persistent-volume-provisioner", "rolebinding/system:persistent-volume-provisioner", "endpoints/"+lockName)
	c.addNode(node("dev-m02"))
	path := func(name string) string { return minikubeRoot + "/" + c.ns + "/" + name }
	old := c.claim("old")
	c.oldPV(old, path("old"))
	c.plant(c.hosts["dev"]+path("old"), "old")
	c.plant(c.hosts["dev-m02"]+path("stranded"), "stranded")
	stranded, nowhere := c.strandedPV(path("stranded")), c.strandedPV(path("nowhere"))

	c.wantText(c.install(), "This is minikube", "default class stays standard")
	c.startAgent("dev")
	for _, claim := range []*pvc{ours, old} {
		c.bound(claim)
		c.resize(claim, "2Gi")
		c.awaitSize(claim, "2Gi")
	}
	c.awaitFinalizer(c.bound(ours), true)
	c.wantData(dir, "ours")
	c.wantData(c.hosts["dev"]+path("old"), "old")
	if c.pv(stranded.Name) == nil {
		t.Fatal("an agent that lacks a directory deleted its PV")
	}
	c.startAgent("dev-m02")
	c.awaitGone(stranded, nowhere)
	c.wantData(c.hosts["dev-m02"]+path("stranded"), "stranded")
	c.cli("discard", stranded.Name, "--yes")
}
