//go:build linux

package upgrade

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

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

const kindPath = "/var/local-path-provisioner"

func TestAddonTakesOverLocalPathOnKind(t *testing.T) {
	c := NewAddon(t, Node("n1", Labelled("disk", "a")), Node("n2", Labelled("disk", "b")))
	c.Roots = append(c.Roots, kindPath)
	for name := range c.Hosts {
		c.Boot(name)
	}
	lp := c.WithLocalPath("kind")
	c.Class("patterned", ProvidedBy(LocalPathName), Waiting,
		WithParameters(
			map[string]string{
				"pathPattern": "{{ .PVC.Name }}", "allowUnsafePathPattern": "true", "nodeAffinityKey": "disk",
			}))
	onN1 := ByLabel(v1.LabelHostname, "n1")
	volumes := map[string]*PV{
		"usual":    lp.Volume("usual", "standard", "n1", kindPath+"/{usual}", onN1),
		"early":    lp.Volume("early", "standard", "n1", kindPath+"/{pv}", onN1),
		"by-field": lp.Volume("by-field", "standard", "n2", kindPath+"/{usual}", ByNodeName("n2"), OfTypeLocal),
		"by-key":   lp.Volume("by-key", "patterned", "n2", kindPath+"/by-key", ByLabel("disk", "b")),
		"nested":   lp.Volume("nested", "standard", "n1", kindPath+"/"+c.NS+"/nested/{pv}", onN1),
	}
	released := lp.Volume("released", "standard", "n1", kindPath+"/{usual}", onN1)
	c.DeleteClaim("released")
	c.AwaitReleased(released)
	leftBehind := func(suffix string) string { return kindPath + "/pvc-" + string(uuid.NewUUID()) + suffix }
	nameless, twice := leftBehind(""), []string{leftBehind("_" + c.NS + "_twice"), leftBehind("_" + c.NS + "_twice")}
	for _, dir := range append(twice, nameless+"/inner", leftBehind("_"+c.NS+"_rebuilt")) {
		c.Plant(c.Hosts["n2"]+dir, "left behind")
	}
	// The pathPattern gave this to a claim that was named like this test's namespace.
	opaque := kindPath + "/" + c.NS + "/uploads"
	c.Plant(c.Hosts["n2"]+opaque, "left behind")
	c.Keep(append(twice, nameless, opaque)...)
	helper := c.PlainPod("helper", "none")
	helper.Namespace, helper.Name, helper.ResourceVersion = lp.Namespace, "helper-pod-delete-"+released.Name, ""
	helper.Spec.NodeName, helper.Spec.Volumes, helper.Spec.Containers[0].VolumeMounts = "", nil, nil
	helper.Spec.SchedulerName = "none"
	c.Do(Admin.CoreV1().Pods(lp.Namespace).Create(Ctx, helper, Create))
	imitateAsATenant(lp)
	app := c.StartApp("app", "usual", "", InStatefulSet)

	plan := c.Install("--take-over", "local-path", "--dry-run")
	c.WantText(plan, "has left 1 Released PV", "as an orphan", "discard NAME")
	c.WantText(plan, "Its path "+kindPath+" becomes a root",
		"Adopted in place: 6 PVs", `pathPattern "{{ .PVC.Name }}", which must begin with {namespace}/`,
		"nodeAffinityKey", "scaled to 0 (dry run)")
	c.WantNothingOfOurs()
	lp.WantOneReplica()

	var pending *PVC
	said := c.InstallWhile(func() {
		c.StartAgent("n1", PodLaunch{Race: true})
		lp.WantOneReplica() // until every agent is serving
		c.StartAgent("n2")
		lp.AwaitTerminating()
		pending = c.Claim("new", SentTo("n2"))
		Pause()
		if c.PV(NameFor(pending)) != nil || c.PV(released.Name) == nil || NodeOf(c.PV(volumes["usual"].Name)) != "" {
			c.Fatal("its name was served while it had a pod")
		}
		lp.EndPods()
	}, "--image", AddonImage, "--take-over", "local-path")
	c.WantText(said, "storage-provisioner serves "+LocalPathName, helper.Name+" in local-path-storage: deleted")
	c.WantDefault("standard")
	made := c.FilledOn("n2", pending)
	if DirOf(made) != kindPath+"/"+c.NS+"/"+FolderOf(pending) ||
		made.Annotations["pv.kubernetes.io/provisioned-by"] != LocalPathName {
		c.Fatalf("got %+v", made)
	}
	c.AwaitGone(released)
	c.AwaitListed("released", "Orphaned")
	for name, node := range map[string]string{
		"usual": "n1", "early": "n1", "by-field": "n2", "by-key": "n2", "nested": "n1",
	} {
		if volumes[name] = lp.AwaitAdopted(volumes[name], node); c.AwaitListed(name, "Bound").Node != node {
			c.Fatalf("%s is not listed on %s", name, node)
		}
	}
	app.Sh("grep -x usual /data/data")

	// Its settings that mean nothing here do not stop a claim.
	patterned := c.Claim("patterned", InClass("patterned"), SentTo("n1"), Annotated("volumeType", "hostPath"))
	c.FilledOn("n1", patterned)
	c.AwaitWarning(patterned, "SettingIgnored", "pathPattern", "nodeAffinityKey", "volumeType")

	// Directories with no PV are orphans, and nothing is guessed about them.
	c.AwaitListed("rebuilt", "Orphaned")
	c.WantText(c.CLI("volumes", "-A"), "does not say which namespace", nameless)
	if all := c.CLI("volumes", "-A", "-o", "json"); strings.Contains(all, "inner") {
		c.Fatalf("a folder inside a volume is listed: %s", all)
	}
	c.RefusedIn("restore twice", "cannot be determined")
	c.RefusedIn("restore uploads", "not known which directories in it are volumes, or which namespaces they belong to")
	c.Verb("restore", "rebuilt")
	c.WantData(c.Dir(c.PVOf("rebuilt")), "left behind")

	// Adopted volumes grow, are cloned, and come back from the trash.
	c.Resize(NewClaim("early"), "2Gi")
	c.AwaitSize(NewClaim("early"), "2Gi")
	c.WantData(c.Dir(c.Bound(c.Claim("copy", CloneOf("by-key")))), "by-key")
	deleted := []string{"early", "by-field", "by-key", "nested"}
	for _, name := range deleted {
		c.DeleteClaim(name)
		c.AwaitReclaimed(volumes[name])
	}
	c.Verb("restore", "--all", "--include-trash")
	c.WantData(c.Dir(c.PVOf("released")), "released")
	for _, name := range deleted {
		if c.WantData(c.Dir(c.PVOf(name)), name); !strings.HasPrefix(DirOf(c.PVOf(name)), kindPath+"/"+c.NS+"/") {
			c.Fatalf("got %+v", c.PVOf(name))
		}
	}
	neverGivesAnEmptyDirectory(lp, app)
	yieldsWhenItReturns(lp)

	for _, agent := range c.Running {
		agent.Denied = true // from here on, until it is stopped
	}
	c.WantText(c.CLI("uninstall"), "scaled to 1", "serves "+LocalPathName+" again")
	lp.WantOneReplica()
	if given := c.PV(made.Name); slices.Contains(given.Finalizers, "storage-provisioner/reclaim") ||
		lp.Deployment().Annotations["storage-provisioner/was-replicas"] != "" {
		c.Fatalf("got %+v", given)
	}
	c.WantText(c.Kubectl("get", "storageclass", "standard", "-o", "jsonpath={.provisioner}:{.allowVolumeExpansion}:"),
		LocalPathName+"::")
	c.StartApp("new", "new", "").Sh("grep -x new /data/data")

	// The flags that the plan has named give the same agents.
	lp.AwaitPod()
	c.Kubectl("-n", lp.Namespace, "scale", "deployment/"+lp.Name, "--replicas=0")
	lp.AwaitTerminating()
	lp.EndPods()
	flags := regexp.MustCompile(`use these flags: (.*)`).FindStringSubmatch(plan)[1]
	c.ApplyManifests(strings.Fields(flags)...)
	for name := range c.Hosts {
		c.Running[name].Stop()
		c.StartAgent(name)
	}
	if again := c.FilledOn("n1", c.Claim("again", SentTo("n1"))); DirOf(again) != kindPath+"/"+c.NS+"/"+
		FolderOf(c.Latest(NewClaim("again"))) {
		c.Fatalf("got %+v", again)
	}
}

// neverGivesAnEmptyDirectory takes the app of the claim usual, whose hostPath PV is of the type DirectoryOrCreate.
func neverGivesAnEmptyDirectory(l LocalPath, app *App) {
	volume, n1 := l.PVOf("usual"), l.Nodes["n1"]
	l.Verb("snapshot", "usual", "--name", "earlier")
	app.Sh("echo changed >/data/data")
	l.RefusedIn("rollback usual --restart-pods", "not safe for a hostPath PV")
	app.Unmount()
	l.Must(Admin.CoreV1().Pods(l.NS).Delete(Ctx, "app", AtOnce))
	l.Verb("rollback", "usual")
	l.Must(app.Mount())
	app.Sh("grep -x usual /data/data")
	app.Unmount()

	// app stands for a pod that came to n1 during the move, and whose kubelet keeps trying with the PV that it read
	// then.
	l.Verb("move", "usual", "--to", "n2")
	l.WantData(l.Dir(l.PVOf("usual")), "usual")
	l.WantText(fmt.Sprint(app.Mount()), "is not a directory")
	l.Keep(DirOf(volume))

	// A PV comes back from a backup while its data is in the trash, and the kubelet is quicker than the agent.
	volume = l.AwaitAdopted(l.Volume("racing", "standard", "n1", kindPath+"/{usual}", ByLabel(v1.LabelHostname, "n1")),
		"n1")
	l.DeleteClaim("racing")
	l.AwaitReclaimed(volume)
	l.Running["n1"].Suspend()
	claim := l.FromBackup(volume, "racing")
	racing := l.StartApp("racing", "racing", "")
	racing.Sh("echo newer >/data/data")
	l.Must(syscall.Kill(l.Running["n1"].PID, syscall.SIGCONT))
	l.AwaitAnyWarning(claim, "VolumeConflict", "own data is held in the trash")
	l.Verb("restore", volume.Name, "--name", "rescued")
	l.WantData(l.Dir(l.PVOf("rescued")), "racing")
	racing.Remove()
	l.DeleteClaim("racing")
	l.AwaitGone(volume)
	l.WantText(n1.Sh("cat "+DirOf(volume)+"/data"), "newer")
	l.Keep(DirOf(volume))
}

func yieldsWhenItReturns(l LocalPath) {
	l.AwaitAdopted(l.Volume("same-path", "patterned", "n1", kindPath+"/same-path", ByLabel("disk", "a")), "n1")
	l.Kubectl("-n", l.Namespace, "scale", "deployment/"+l.Name, "--replicas=1")
	l.AwaitPod()
	l.FindsAmong("local-path-returned", LocalPathName, "scale that to zero")
	claim, kept := l.Claim("meanwhile", SentTo("n1")), l.PVOf("copy")
	l.DeleteClaim("copy")
	l.RefusedIn("snapshot early", "local-path-provisioner is running")
	l.FilledOn("n1", l.Claim("ours", InClass("local"), SentTo("n1")))
	if l.WantData(l.Dir(kept), "by-key"); l.PV(NameFor(claim)) != nil {
		l.Fatal("its name was served while it had a pod")
	}

	// It deletes an adopted volume, and gives the same path to the next claim of that name.
	first := l.PVOf("same-path")
	l.DeleteClaim("same-path")
	l.Must(os.RemoveAll(l.Dir(first)))
	l.PatchPV(first, `{"metadata":{"finalizers":null}}`)
	l.DeletePV(first)
	second := l.Volume("same-path", "patterned", "n1", DirOf(first), ByLabel("disk", "a"))
	l.Kubectl("-n", l.Namespace, "scale", "deployment/"+l.Name, "--replicas=0")
	l.AwaitTerminating()
	l.EndPods()
	l.Bound(claim)
	l.AwaitReclaimed(kept)
	l.AwaitAdopted(second, "n1")
	l.WantNoWarningOn(l.ClaimNamed("same-path"))
}

func TestAddonLeavesLocalPathOnK3sUntilItStaysStopped(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	c.WantText(c.FailedInstall("--take-over", "local-path"), "no Deployment of local-path-provisioner", "--also-serve")
	lp := c.WithLocalPath("k3s")
	c.WantText(c.FailedInstall("--take-over", "local-path"), "k3s would start",
		"manifests/local-storage.yaml.skip` on each server", "--replicas=0")
	// The user reads the whole plan, and learns of every refusal, before stopping the provisioner.
	_, plan, _ := c.Run("install", "--image", AddonImage, "--take-over", "local-path", "--sized-volumes",
		"--default-class", "sized", "--namespace", OtherNamespace)
	c.WantText(plan, "pods are privileged", "The default class is sized",
		"--sized-volumes --default-class=sized --namespace="+OtherNamespace+" --image="+AddonImage)
	c.WantText(c.FailedInstall("--take-over", "local-path", "--default-class", "sized"), "add --sized-volumes")
	c.WantNothingOfOurs()
	c.WantText(c.Install("--no-mount-propagation", "--default-class", "none"), "is left alone",
		"--take-over local-path")
	lp.WantOneReplica()
	c.WantDefault("local-path")

	c.Kubectl("-n", lp.Namespace, "scale", "deployment/"+lp.Name, "--replicas=0")
	c.WantText(c.Install("--take-over", "local-path"), "--no-mount-propagation=true", "--default-class=none")
	args := func() string {
		return c.Kubectl("get", "daemonset", "storage-provisioner", "-n", "kube-system", "-o",
			"jsonpath={.spec.template.spec.containers[0].args}")
	}
	taken := args()
	c.WantText(taken, `"--root=/var/lib/rancher/k3s/storage"`, `"--also-serve=`+LocalPathName+`"`,
		`"--local-path-namespace=kube-system"`)
	if c.Install(); args() != taken {
		c.Fatalf("an upgrade has changed %s to %s", taken, args())
	}
	c.WantText(c.Install("--also-serve="), "scaled to 1", "can no longer expand",
		"keep k3s or another tool from starting it")
	if lp.WantOneReplica(); strings.Contains(args(), LocalPathName) {
		c.Fatalf("got %s", args())
	}
}

func TestAddonTakesOverASharedPathThatLayInsideANodePath(t *testing.T) {
	const outer, inner = "/srv/volumes", "/srv/volumes/common"
	c := NewAddon(t, Node("n1"))
	c.Roots = append(c.Roots, inner)
	lp := c.WithLocalPath("kind")
	c.Class("common", ProvidedBy(LocalPathName))
	configure := func(nodePath, sharedPath string) {
		c.Kubectl("-n", lp.Namespace, "patch", "configmap", "local-path-config", "-p",
			fmt.Sprintf(`{"data":{"config.json":%q}}`, fmt.Sprintf(`{"storageClassConfigs": {
				"standard": {"nodePathMap": [{"node": "n1", "paths": [%q]}]},
				"common": {"sharedFileSystemPath": %q}}}`, nodePath, sharedPath)))
	}
	wiki := lp.Volume("wiki", "common", "n1", inner+"/{usual}", ByLabel(v1.LabelHostname, ""), func(volume *PV) {
		volume.Spec.NodeAffinity.Required.NodeSelectorTerms[0].MatchExpressions[0] = v1.NodeSelectorRequirement{
			Key: v1.LabelHostname, Operator: v1.NodeSelectorOpExists,
		}
	})
	configure(outer, inner)
	c.WantText(c.FailedInstall("--take-over", "local-path"), "replace the outer path")
	configure(outer, "/srv/other")
	code, plan, refusal := c.Run("install", "--image", AddonImage, "--take-over", "local-path")
	c.WantText(fmt.Sprint("exit ", code, plan, refusal), "exit 1", "Not adopted: "+wiki.Name, "copy the data")
	c.WantNothingOfOurs()

	configure("/srv/own", inner)
	c.WantText(c.Install("--take-over", "local-path"), "Adopted in place: 1 PV")
	lp.AwaitTerminating()
	lp.EndPods()
	c.StartAgent("n1")
	lp.AwaitAdopted(wiki, "")
	c.AwaitListed("wiki", "Bound")
	c.Verb("export", "wiki", "-f", c.Scratch+"/saved.tar")
	c.DeleteClaim("wiki")
	c.AwaitGone(wiki)
}

// Helm and Argo CD delete the DaemonSet before uninstall runs.
func TestUninstallStartsLocalPathAgainAfterTheManifestsWereDeleted(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	lp := c.WithLocalPath("kind")
	imitateAsATenant(lp)
	takeOverByManifests(lp)
	volume := c.FilledOn("n1", c.Claim("data", SentTo("n1")))

	c.RemoveAddon("n1", func() { c.Kubectl("delete", "-f", c.Scratch+"/storage-provisioner.yaml") })
	c.WantText(c.CLI("uninstall"), "scaled to 1", "remain: 1", volume.Name)
	lp.WantOneReplica()

	// An agent has to reclaim the volume when the test ends.
	takeOverByManifests(lp)
}

func takeOverByManifests(l LocalPath) {
	l.AwaitPod()
	l.Kubectl("-n", l.Namespace, "scale", "deployment/"+l.Name, "--replicas=0")
	l.AwaitTerminating()
	l.EndPods()
	l.ApplyManifests("--also-serve", LocalPathName)
	l.StartAgent("n1")
}

// imitateAsATenant creates a pod with the provisioner's command in the test's namespace, which must stop nothing.
func imitateAsATenant(l LocalPath) {
	pod := &v1.Pod{Spec: v1.PodSpec{SchedulerName: "none", Containers: []v1.Container{
		{Name: "imitation", Image: "none", Command: []string{"local-path-provisioner", "start"}},
	}}}
	pod.Name = "imitation"
	l.Await("the pod is created", func() bool {
		_, err := Admin.CoreV1().Pods(l.NS).Create(Ctx, pod, Create)
		return err == nil // the namespace may lack its ServiceAccount so far
	})
}
