//go:build linux

package install

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// createOtherNamespace accepts that an earlier test has created the namespace.
func createOtherNamespace(c *Addon) {
	if _, err := Admin.CoreV1().Namespaces().Create(Ctx,
		&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: OtherNamespace}}, Create); !apierrors.IsAlreadyExists(err) {
		c.Must(err)
	}
}

// applyOverlay applies a folder of addons with all of its objects moved to one namespace.
func applyOverlay(c *Addon, folder, namespace string) {
	c.Helper()
	base, err := filepath.Rel(c.Scratch, filepath.Join(Checkout, "addons", folder))
	c.Must(err)
	c.Must(os.WriteFile(
		c.Scratch+"/kustomization.yaml", []byte("namespace: "+namespace+"\nresources: ["+base+"]\n"), 0o644))
	c.Kubectl("apply", "-k", c.Scratch)
}

// wantCommandsToFind uses each way in which a command reaches an agent: its status, a claim, and exec.
func wantCommandsToFind(c *Addon, namespace string) {
	c.Helper()
	c.AwaitDisks(len(c.Running))
	c.LeaderBut("")
	c.WantText(strings.Join(strings.Fields(c.CLI("status")), " "), "Namespace: "+namespace+" ", "n1 serving")
	c.FilledFor("n1", "data")
	c.FindsNothing()
	c.WantServedBy("standard", "serving "+namespace+"/"+c.PodOn("n1").Name+"@n1")
	if got := c.Sh(
		"sp export data -f data.tar >/dev/null 2>&1; tar -xOf data.tar --wildcards '*/data' | tail -c 4"); got !=
		"data" {
		c.Fatalf("the archive has %q", got)
	}
	volume := c.FilledOn("n1", c.Claim("deleted", InClass("standard")))
	c.DeleteClaim("deleted")
	c.AwaitReclaimed(volume)
	c.Verb("restore", "deleted")
	c.WantData(c.Dir(c.PVOf("deleted")), "deleted")
}

func TestAddonByAnOverlayInAnyNamespace(t *testing.T) {
	for _, namespace := range []string{OtherNamespace, "kube-system"} {
		t.Run(namespace, func(t *testing.T) {
			c := NewAddon(t, Node("n1"))
			createOtherNamespace(c)
			applyOverlay(c, "base", namespace)
			c.StartAgent("n1")
			wantCommandsToFind(c, namespace)
			wantOtherConfigMapsSafe(c, namespace)

			// install upgrades the addon where it is.
			pod := c.PodOn("n1")
			c.Install("--trash-retention", "2h")
			if got := c.Kubectl("get", "daemonsets,configmaps", "-A", "-l", OurLabel, "-o",
				"jsonpath={.items[*].metadata.namespace}"); strings.Trim(strings.ReplaceAll(got, namespace, ""),
				" ") != "" {
				t.Fatalf("the addon is in the namespaces %s", got)
			}
			c.ReplaceAgent(pod)
		})
	}
}

func TestAddonSizedVolumesByAnOverlay(t *testing.T) {
	NeedPolicies(t)
	c := NewAddon(t, Node("n1"))
	c.Boot("n1")
	createOtherNamespace(c)
	applyOverlay(c, "sized", OtherNamespace)
	c.StartAgent("n1")
	claim := c.Claim("data", InClass("sized"), Asking("16Mi"))
	c.Pod("app", "data", "") // the scheduler places this pod only if it finds the node's capacity
	c.FilledOn("n1", claim)
}

func TestAddonInstallsInANamespaceAndOnlyOne(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	c.WantText(c.Install("--namespace", "not-yet", "--dry-run"), "namespace/not-yet: created (dry run)",
		"daemonset/storage-provisioner: created (dry run)")
	c.WantText(c.FailedInstall("--namespace", OtherNamespace, "--default-class", "sized"), "--sized-volumes")
	c.WantNothingOfOurs()

	c.InstallWhile(func() { c.StartAgent("n1") }, "--image", AddonImage, "--namespace", OtherNamespace)
	wantCommandsToFind(c, OtherNamespace)
	c.WantText(c.FailedInstall("--namespace", "kube-system"), "is installed in namespace storage",
		"nothing was changed")

	// Without this binding, nothing says where the addon is. A second installation would get the default options.
	c.Running["n1"].Denied = true
	c.Kubectl("delete", "clusterrolebinding", "storage-provisioner-agent")
	c.WantText(c.FailedInstall(), "nothing was changed", "`storage-provisioner install -n storage`")
	c.Refused([]string{"uninstall"}, "nothing was changed")
	c.WantText(c.CLI("install", "-n", OtherNamespace), "clusterrolebinding/storage-provisioner-agent: created",
		"daemonset/storage-provisioner: unchanged")
}

func TestInstallCreatesANamespaceThatAllowsHostPaths(t *testing.T) {
	c := NewAddon(t, Node("n1"))
	namespace := c.NS + "-agents"
	c.Install("--namespace", namespace)
	c.PodOn("n1")
	c.CLI("uninstall")
	c.Must(Admin.CoreV1().Pods(namespace).DeleteCollection(Ctx, AtOnce, List))
	c.WantText(c.Kubectl("get", "namespace", namespace, "--show-labels"), "Active",
		"pod-security.kubernetes.io/enforce=privileged")
}
