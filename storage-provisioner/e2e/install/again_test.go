//go:build linux

package install

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// changesIn returns the lines in which install says what it did to an object, except those that say "unchanged".
func changesIn(output string) (changes []string) {
	for _, line := range regexp.MustCompile(`(?m)^\s*([a-z]+/\S+: .*)`).FindAllStringSubmatch(output, -1) {
		if !strings.Contains(line[1], ": unchanged") {
			changes = append(changes, line[1])
		}
	}
	return changes
}

func TestAddonInstallKeepsTheImageAndSaysWhatChanged(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	if code, _, stderr := c.Run("install"); code != 2 ||
		!strings.Contains(stderr, "--image is required for a first installation") {
		t.Fatalf("exit %d: %s", code, stderr)
	}
	c.WantNothingOfOurs()
	c.Install("--image", "example.com/storage-provisioner:v2")
	c.StartAgent("n1")
	for _, again := range []string{c.CLI("install"), c.CLI("install", "--dry-run")} {
		if c.WantText(again, "daemonset/storage-provisioner: unchanged",
			"storageclass/local: unchanged"); changesIn(again) != nil || strings.Contains(again, "Warning") {
			t.Fatalf("got:\n%s", again)
		}
	}

	pod := c.PodOn("n1")
	c.Kubectl("patch", "clusterrole", "storage-provisioner-view", "-p", `{"rules":[]}`)
	changes := changesIn(c.CLI("install", "--trash-retention", "2h", "--timeout", "0"))
	if got := strings.Join(changes,
		"; "); got != "clusterrole/storage-provisioner-view: applied; daemonset/storage-provisioner: applied" {
		t.Fatalf("got %s", got)
	}
	c.ReplaceAgent(pod)
	if image := c.PodOn("n1").Spec.Containers[0].Image; image != "example.com/storage-provisioner:v2" {
		t.Fatalf("the image is now %s", image)
	}
}

func TestInstallGivesTheCureForMinikubeWithSeveralNodes(t *testing.T) {
	profile := Labelled("minikube.k8s.io/name", "dev")
	c := NewAddon(t, Node("dev", profile), Node("dev-m02", profile))
	c.Do(Cluster("stock"))
	c.WantText(c.FailedInstall(),
		"`minikube addons enable storage-provisioner -p dev && minikube addons disable storage-provisioner -p dev`")
	c.WantNothingOfOurs()
}

func TestAddonUninstallCountsManyVolumes(t *testing.T) {
	c := Installed(t, Node("n1"), Node("n2"))
	var claims []*PVC
	for i := range 11 {
		claims = append(claims, c.Claim(fmt.Sprint("data-", i), SentTo(fmt.Sprint("n", 1+i%2))))
	}
	for _, claim := range claims {
		c.Bound(claim)
	}
	out := c.CLI("uninstall", "--dry-run")
	if c.WantText(out, "remain: 11", "lists the others"); strings.Count(out, "pvc-") != 10 {
		t.Fatalf("want a line for only ten volumes:\n%s", out)
	}
}

func TestInstallChangesAPortThatKubectlHasApplied(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	for listen, want := range map[string]string{":9811": "9811", "": ""} {
		c.ApplyManifests("--listen", ":9810")
		c.WantText(c.Install("--listen", listen, "--dry-run"), "This was a dry run")
		c.Install("--listen", listen)
		if got := c.Kubectl("get", "daemonset", "storage-provisioner", "-n", "kube-system", "-o",
			"jsonpath={..containerPort}"); got != want {
			t.Errorf("with --listen %q, the ports are %q", listen, got)
		}
		c.CLI("uninstall")
	}
}

func TestARefusedTemplateLeavesTheAgentsTheirMounts(t *testing.T) {
	NeedPolicies(t)
	c := NewAddon(t, Node("n1"))
	c.Install("--shared-root", "/srv/shared")
	template := func() string {
		return c.Kubectl("get", "daemonset", "storage-provisioner", "-n", "kube-system", "-o",
			"jsonpath={.spec.template}")
	}
	before := template()
	c.Apply(DenyingPolicy("no-mnt", "UPDATE", "daemonsets",
		"!object.spec.template.spec.volumes.exists(v, v.hostPath.path == '/mnt')"))
	defer c.Kubectl("delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", "no-mnt")
	c.Await("the policy is in force", func() bool {
		code, _, _ := c.Run("install", "--shared-root", "/mnt/shared", "--dry-run")
		return code == 1
	})
	c.WantText(c.FailedInstall("--shared-root", "/mnt/shared"), "no-mnt")
	if after := template(); after != before {
		t.Fatalf("%s became %s", before, after)
	}
}

func TestUpgradeFromTheReleaseByKubectl(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	apply := func(program string) {
		c.Use(program)
		c.ApplyManifests()
	}
	apply(FirstRelease)
	c.StartAgent("n1")
	volume := c.FilledFor("n1", "data")

	apply(TestBuild)
	c.Running["n1"].Stop()
	c.StartAgent("n1")
	c.LeaderBut("")
	c.FilledFor("n1", "data-2")
	c.WantData(c.Dir(volume), "data")
	c.AwaitDefault("local")
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "kube-scheduler"}}
	var err error
	c.Await("the new policy is in force", func() bool {
		_, err = AgentIn("kube-system").CoordinationV1().Leases("kube-system").Create(Ctx, lease, DryCreate)
		return err != nil
	})
	wantDenied(c, "a Lease of another name", err, "only its own reports and locks")
	c.WantText(c.Install(), "rolebinding/storage-provisioner-locks: deleted",
		" role/storage-provisioner-locks: deleted")
}

func TestInstallKeepsTheOptionsOfAReleaseAndOfLaterEdits(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	args := func() string {
		return c.Kubectl("get", "daemonset", "storage-provisioner", "-n", "kube-system", "-o", "jsonpath={..args}")
	}
	c.Use(SecondRelease)
	c.ApplyManifests("--root", "/a", "--root", "/b$c", "--class-root", "fast=/b$c", "--shared-root", "/mnt/shared",
		"--also-serve", "example.com/other", "--listen", ":9810", "--trash-retention", "2h", "--sized-volumes")
	c.Use(TestBuild)
	released := args()
	c.WantText(c.Install(), "role/storage-provisioner-operate: deleted")
	if args() != released {
		t.Fatalf("an upgrade has changed %s to %s", released, args())
	}
	// kubectl owns the release's mount of the shared root itself, so applying alone would leave that in place.
	if got := c.Kubectl("get", "daemonset", "storage-provisioner", "-n", "kube-system", "-o",
		"jsonpath={..mountPath} {..hostPath.path}"); strings.Contains(got, "/mnt/shared") {
		t.Fatalf("the pod has the paths %s", got)
	}

	c.Kubectl("patch", "daemonset", "storage-provisioner", "-n", "kube-system", "--type=json", "-p",
		`[{"op":"add","path":"/spec/template/spec/containers/0/args/-","value":"--trash-retention=72h"}]`)
	c.Install("--listen", "")
	if got := args(); !strings.Contains(got, "--trash-retention=72h") || strings.Contains(got, "--listen") {
		t.Fatalf("got %s", got)
	}
}
