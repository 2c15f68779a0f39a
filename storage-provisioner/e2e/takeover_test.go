//go:build linux

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
)

const kindPath = "/var/local-path-provisioner"

func TestAddonTakesOverLocalPathOnKind(t *testing.T) {
	c := newAddon(t, node("n1", labelled("disk", "a")), node("n2", labelled("disk", "b")))
	c.roots = append(c.roots, kindPath)
	for name := range c.hosts {
		c.boot(name).serveExec()
	}
	lp := c.withLocalPath("kind")
	c.class("patterned", by(localPathName), waiting, withParameters(map[string]string{"pathPattern": "{{ .PVC.Name }}", "allowUnsafePathPattern": "true", "nodeAffinityKey": "disk"}))
	onN1 := byLabel(v1.LabelHostname, "n1")
	volumes := map[string]*pv{
		"usual":    lp.volume("usual", "standard", "n1", kindPath+"/{usual}", onN1),
		"early":    lp.volume("early", "standard", "n1", kindPath+"/{pv}", onN1),
		"by-field": lp.volume("by-field", "standard", "n2", kindPath+"/{usual}", byNodeName("n2"), ofTypeLocal),
		"by-key":   lp.volume("by-key", "patterned", "n2", kindPath+"/by-key", byLabel("disk", "b")),
		"nested":   lp.volume("nested", "standard", "n1", kindPath+"/"+c.ns+"/nested/{pv}", onN1),
	}
	released := lp.volume("released", "standard", "n1", kindPath+"/{usual}", onN1)
	c.deleteClaim("released")
	c.awaitReleased(released)
	leftBehind := func(suffix string) string { return kindPath + "/pvc-" + string(uuid.NewUUID()) + suffix }
	nameless, twice := leftBehind(""), []string{leftBehind("_" + c.ns + "_twice"), leftBehind("_" + c.ns + "_twice")}
	for _, dir := range append(twice, nameless+"/inner", leftBehind("_"+c.ns+"_rebuilt")) {
		c.plant(c.hosts["n2"]+dir, "left behind")
	}
	// The pathPattern gave this to a claim that was named like this test's namespace.
	opaque := kindPath + "/" + c.ns + "/uploads"
	c.plant(c.hosts["n2"]+opaque, "left behind")
	c.keep(append(twice, nameless, opaque)...)
	helper := c.plainPod("helper", "none")
	helper.Namespace, helper.Name, helper.ResourceVersion = lp.namespace, "helper-pod-delete-"+released.Name, ""
	helper.Spec.NodeName, helper.Spec.Volumes, helper.Spec.Containers[0].VolumeMounts = "", nil, nil
	helper.Spec.SchedulerName = "none"
	c.do(admin.CoreV1().Pods(lp.namespace).Create(ctx, helper, create))
	lp.imitateAsATenant()
	app := c.startApp("app", "usual", "", inStatefulSet)

	plan := c.install("--take-over", "local-path", "--dry-run")
	c.wantText(plan, "has left 1 Released PV", "as an orphan", "discard NAME")
	c.wantText(plan, "Its path "+kindPath+" becomes a root", "Adopted in place: 6 PVs", `pathPattern "{{ .PVC.Name }}", which must begin with {namespace}/`, "nodeAffinityKey", "scaled to 0 (dry run)")
	c.wantNothingOfOurs()
	lp.wantOneReplica()

	var pending *pvc
	said := c.installWhile(func() {
		c.startAgent("n1", podLaunch{race: true})
		lp.wantOneReplica() // until every agent is serving
		c.startAgent("n2")
		lp.awaitTerminating()
		pending = c.claim("new", sentTo("n2"))
		pause()
		if c.pv(nameFor(pending)) != nil || c.pv(released.Name) == nil || nodeOf(c.pv(volumes["usual"].Name)) != "" {
			c.Fatal("its name was served while it had a pod")
		}
		lp.endPods()
	}, "--image", addonImage, "--take-over", "local-path")
	c.wantText(said, "storage-provisioner serves "+localPathName, helper.Name+" in local-path-storage: deleted")
	c.wantDefault("standard")
	made := c.filledOn("n2", pending)
	if dirOf(made) != kindPath+"/"+c.ns+"/"+folderOf(pending) || made.Annotations["pv.kubernetes.io/provisioned-by"] != localPathName {
		c.Fatalf("got %+v", made)
	}
	c.awaitGone(released)
	c.awaitListed("released", "Orphaned")
	for name, node := range map[string]string{"usual": "n1", "early": "n1", "by-field": "n2", "by-key": "n2", "nested": "n1"} {
		if volumes[name] = lp.awaitAdopted(volumes[name], node); c.awaitListed(name, "Bound").Node != node {
			c.Fatalf("%s is not listed on %s", name, node)
		}
	}
	app.sh("grep -x usual /data/data")

	// Its settings that mean nothing here do not stop a claim.
	patterned := c.claim("patterned", inClass("patterned"), sentTo("n1"), annotated("volumeType", "hostPath"))
	c.filledOn("n1", patterned)
	c.awaitWarning(patterned, "SettingIgnored", "pathPattern", "nodeAffinityKey", "volumeType")

	// Directories with no PV are orphans, and nothing is guessed about them.
	c.awaitListed("rebuilt", "Orphaned")
	c.wantText(c.cli("volumes", "-A"), "does not say which namespace", nameless)
	if all := c.cli("volumes", "-A", "-o", "json"); strings.Contains(all, "inner") {
		c.Fatalf("a folder inside a volume is listed: %s", all)
	}
	c.refusedIn("restore twice", "cannot be determined")
	c.refusedIn("restore uploads", "not known which directories in it are volumes, or which namespaces they belong to")
	c.verb("restore", "rebuilt")
	c.wantData(c.dir(c.pvOf("rebuilt")), "left behind")

	// Adopted volumes grow, are cloned, and come back from the trash.
	c.resize(newClaim("early"), "2Gi")
	c.awaitSize(newClaim("early"), "2Gi")
	c.wantData(c.dir(c.bound(c.claim("copy", cloneOf("by-key")))), "by-key")
	deleted := []string{"early", "by-field", "by-key", "nested"}
	for _, name := range deleted {
		c.deleteClaim(name)
		c.awaitReclaimed(volumes[name])
	}
	c.verb("restore", "--all", "--include-trash")
	c.wantData(c.dir(c.pvOf("released")), "released")
	for _, name := range deleted {
		if c.wantData(c.dir(c.pvOf(name)), name); !strings.HasPrefix(dirOf(c.pvOf(name)), kindPath+"/"+c.ns+"/") {
			c.Fatalf("got %+v", c.pvOf(name))
		}
	}
	lp.neverGivesAnEmptyDirectory(app)
	lp.yieldsWhenItReturns()

	for _, agent := range c.running {
		agent.denied = true // from here on, until it is stopped
	}
	c.wantText(c.cli("uninstall"), "scaled to 1", "serves "+localPathName+" again")
	lp.wantOneReplica()
	if given := c.pv(made.Name); slices.Contains(given.Finalizers, "storage-provisioner/reclaim") || lp.deployment().Annotations["storage-provisioner/was-replicas"] != "" {
		c.Fatalf("got %+v", given)
	}
	c.wantText(c.kubectl("get", "storageclass", "standard", "-o", "jsonpath={.provisioner}:{.allowVolumeExpansion}:"), localPathName+"::")
	c.startApp("new", "new", "").sh("grep -x new /data/data")

	// The flags that the plan has named give the same agents.
	lp.awaitPod()
	c.kubectl("-n", lp.namespace, "scale", "deployment/"+lp.name, "--replicas=0")
	lp.awaitTerminating()
	lp.endPods()
	flags := regexp.MustCompile(`use these flags: (.*)`).FindStringSubmatch(plan)[1]
	c.applyManifests(strings.Fields(flags)...)
	for name := range c.hosts {
		c.running[name].stop()
		c.startAgent(name)
	}
	if again := c.filledOn("n1", c.claim("again", sentTo("n1"))); dirOf(again) != kindPath+"/"+c.ns+"/"+folderOf(c.latest(newClaim("again"))) {
		c.Fatalf("got %+v", again)
	}
}

// neverGivesAnEmptyDirectory takes the app of the claim usual, whose hostPath PV is of the type DirectoryOrCreate.
func (l localPath) neverGivesAnEmptyDirectory(app *app) {
	volume, n1 := l.pvOf("usual"), l.nodes["n1"]
	l.verb("snapshot", "usual", "--name", "earlier")
	app.sh("echo changed >/data/data")
	l.refusedIn("rollback usual --restart-pods", "not safe for a hostPath PV")
	app.unmount()
	l.must(admin.CoreV1().Pods(l.ns).Delete(ctx, "app", now))
	l.verb("rollback", "usual")
	l.must(app.mount())
	app.sh("grep -x usual /data/data")
	app.unmount()

	// app stands for a pod that came to n1 during the move, and whose kubelet keeps trying with the PV that it read then.
	l.verb("move", "usual", "--to", "n2")
	l.wantData(l.dir(l.pvOf("usual")), "usual")
	l.wantText(fmt.Sprint(app.mount()), "is not a directory")
	l.keep(dirOf(volume))

	// A PV comes back from a backup while its data is in the trash, and the kubelet is quicker than the agent.
	volume = l.awaitAdopted(l.volume("racing", "standard", "n1", kindPath+"/{usual}", byLabel(v1.LabelHostname, "n1")), "n1")
	l.deleteClaim("racing")
	l.awaitReclaimed(volume)
	l.must(syscall.Kill(l.running["n1"].pid, syscall.SIGSTOP))
	claim := l.fromBackup(volume, "racing")
	racing := l.startApp("racing", "racing", "")
	racing.sh("echo newer >/data/data")
	l.must(syscall.Kill(l.running["n1"].pid, syscall.SIGCONT))
	l.awaitAnyWarning(claim, "VolumeConflict", "own data is held in the trash")
	l.verb("restore", volume.Name, "--as", "rescued")
	l.wantData(l.dir(l.pvOf("rescued")), "racing")
	racing.remove()
	l.deleteClaim("racing")
	l.awaitGone(volume)
	l.wantText(n1.sh("cat "+dirOf(volume)+"/data"), "newer")
	l.keep(dirOf(volume))
}

func (l localPath) yieldsWhenItReturns() {
	l.awaitAdopted(l.volume("same-path", "patterned", "n1", kindPath+"/same-path", byLabel("disk", "a")), "n1")
	l.kubectl("-n", l.namespace, "scale", "deployment/"+l.name, "--replicas=1")
	l.awaitPod()
	found := l.findsAmong("local-path-returned", localPathName, l.pods()[0].Name)
	claim, kept := l.claim("meanwhile", sentTo("n1")), l.pvOf("copy")
	l.deleteClaim("copy")
	l.refusedIn("snapshot early", "local-path-provisioner is running")
	l.filledOn("n1", l.claim("ours", inClass("local"), sentTo("n1")))
	if l.wantData(l.dir(kept), "by-key"); l.pv(nameFor(claim)) != nil {
		l.Fatal("its name was served while it had a pod")
	}

	// It deletes an adopted volume, and gives the same path to the next claim of that name.
	first := l.pvOf("same-path")
	l.deleteClaim("same-path")
	l.must(os.RemoveAll(l.dir(first)))
	l.patchPV(first, `{"metadata":{"finalizers":null}}`)
	l.deletePV(first)
	second := l.volume("same-path", "patterned", "n1", dirOf(first), byLabel("disk", "a"))
	l.cure(found)
	l.awaitTerminating()
	l.endPods()
	l.bound(claim)
	l.awaitReclaimed(kept)
	l.awaitAdopted(second, "n1")
	l.wantNoWarningOn(l.claimNamed("same-path"))
}

func TestAddonLeavesLocalPathOnK3sUntilItStaysStopped(t *testing.T) {
	c := newAddon(t, node("n1"))
	c.wantText(c.failedInstall("--take-over", "local-path"), "no Deployment of local-path-provisioner", "--also-serve")
	lp := c.withLocalPath("k3s")
	c.wantText(c.failedInstall("--take-over", "local-path"), "k3s would start", "manifests/local-storage.yaml.skip` on each server", "--replicas=0")
	c.wantNothingOfOurs()
	c.wantText(c.install(), "is left alone", "--take-over local-path")
	lp.wantOneReplica()
	c.wantDefault("local-path")

	c.kubectl("-n", lp.namespace, "scale", "deployment/"+lp.name, "--replicas=0")
	c.install("--take-over", "local-path")
	args := func() string {
		return c.kubectl("get", "daemonset", "storage-provisioner", "-n", "kube-system", "-o", "jsonpath={.spec.template.spec.containers[0].args}")
	}
	taken := args()
	c.wantText(taken, `"--root=/var/lib/rancher/k3s/storage"`, `"--also-serve=`+localPathName+`"`, `"--local-path-namespace=kube-system"`)
	if c.install(); args() != taken {
		c.Fatalf("an upgrade has changed %s to %s", taken, args())
	}
	c.wantText(c.install("--also-serve="), "scaled to 1", "can no longer expand", "keep k3s from starting it")
	if lp.wantOneReplica(); strings.Contains(args(), localPathName) {
		c.Fatalf("got %s", args())
	}
}

// Helm and Argo CD delete the DaemonSet before uninstall runs.
func TestUninstallStartsLocalPathAgainAfterTheManifestsWereDeleted(t *testing.T) {
	c := newAddon(t, node("n1"))
	lp := c.withLocalPath("kind")
	lp.imitateAsATenant()
	lp.takeOverByManifests()
	volume := c.filledOn("n1", c.claim("data", sentTo("n1")))

	c.removeAddon("n1", func() { c.kubectl("delete", "-f", c.scratch+"/storage-provisioner.yaml") })
	c.wantText(c.cli("uninstall"), "scaled to 1", "These volumes remain", volume.Name)
	lp.wantOneReplica()

	// An agent has to reclaim the volume when the test ends.
	lp.takeOverByManifests()
}

func (l localPath) takeOverByManifests() {
	l.awaitPod()
	l.kubectl("-n", l.namespace, "scale", "deployment/"+l.name, "--replicas=0")
	l.awaitTerminating()
	l.endPods()
	l.applyManifests("--also-serve", localPathName)
	l.startAgent("n1")
}

// imitateAsATenant creates a pod with the provisioner's command in the test's namespace, which must stop nothing.
func (l localPath) imitateAsATenant() {
	pod := &v1.Pod{Spec: v1.PodSpec{SchedulerName: "none", Containers: []v1.Container{
		{Name: "imitation", Image: "none", Command: []string{"local-path-provisioner", "start"}},
	}}}
	pod.Name = "imitation"
	l.await("the pod is created", func() bool {
		_, err := admin.CoreV1().Pods(l.ns).Create(ctx, pod, create)
		return err == nil // the namespace may lack its ServiceAccount so far
	})
}
