//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// createOtherNamespace accepts that an earlier test has created the namespace.
func (c *addon) createOtherNamespace() {
	if _, err := admin.CoreV1().Namespaces().Create(ctx, &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: otherNamespace}}, create); !apierrors.IsAlreadyExists(err) {
		c.must(err)
	}
}

// applyOverlay applies a folder of addons with all of its objects moved to one namespace.
func (c *addon) applyOverlay(folder, namespace string) {
	c.Helper()
	base, err := filepath.Rel(c.scratch, filepath.Join(top, "addons", folder))
	c.must(err)
	c.must(os.WriteFile(c.scratch+"/kustomization.yaml", []byte("namespace: "+namespace+"\nresources: ["+base+"]\n"), 0o644))
	c.kubectl("apply", "-k", c.scratch)
}

// wantCommandsToFind uses each way in which a command reaches an agent: its status, a request, and exec.
func (c *addon) wantCommandsToFind(namespace string) {
	c.Helper()
	c.awaitDisks(len(c.running))
	c.leaderBut("")
	c.wantText(strings.Join(strings.Fields(c.cli("status")), " "), "Namespace: "+namespace+" ", "n1 serving")
	c.filledFor("n1", "data")
	c.findsNothing()
	c.wantServedBy("standard", "serving "+namespace+"/"+c.podOn("n1").Name+"@n1")
	if got := c.sh("sp export data -f data.tar >/dev/null 2>&1; tar -xOf data.tar --wildcards '*/data' | tail -c 4"); got != "data" {
		c.Fatalf("the archive has %q", got)
	}
	volume := c.filledOn("n1", c.claim("deleted", inClass("standard")))
	c.deleteClaim("deleted")
	c.awaitReclaimed(volume)
	c.verb("restore", "deleted")
	c.wantData(c.dir(c.pvOf("deleted")), "deleted")
}

func TestAddonByAnOverlayInAnyNamespace(t *testing.T) {
	for _, namespace := range []string{otherNamespace, "kube-system"} {
		t.Run(namespace, func(t *testing.T) {
			c := newAddon(t, node("n1"))
			c.createOtherNamespace()
			c.applyOverlay("base", namespace)
			c.startAgent("n1")
			c.serveSandboxedExec("n1")
			c.wantCommandsToFind(namespace)
			c.wantOtherConfigMapsSafe(namespace)

			// install upgrades the addon where it is.
			pod := c.podOn("n1")
			c.install("--trash-retention", "2h")
			if got := c.kubectl("get", "daemonsets,configmaps", "-A", "-l", ourLabel, "-o", "jsonpath={.items[*].metadata.namespace}"); strings.Trim(strings.ReplaceAll(got, namespace, ""), " ") != "" {
				t.Fatalf("the addon is in the namespaces %s", got)
			}
			c.replaceAgent(pod)
		})
	}
}

func TestAddonSizedVolumesByAnOverlay(t *testing.T) {
	needPolicies(t)
	c := newAddon(t, node("n1"))
	c.boot("n1")
	c.createOtherNamespace()
	c.applyOverlay("sized", otherNamespace)
	c.startAgent("n1")
	claim := c.claim("data", inClass("sized"), asking("16Mi"))
	c.pod("app", "data", "") // the scheduler places this pod only if it finds the node's capacity
	c.filledOn("n1", claim)
}

func TestAddonInstallsInANamespaceAndOnlyOne(t *testing.T) {
	c := newAddon(t, node("n1"))
	c.wantText(c.install("--namespace", "not-yet", "--dry-run"), "namespace/not-yet: created (dry run)", "daemonset/storage-provisioner: created (dry run)")
	c.wantText(c.failedInstall("--namespace", otherNamespace, "--default-class", "sized"), "--sized-volumes")
	c.wantNothingOfOurs()

	c.installWhile(func() { c.startAgent("n1") }, "--image", addonImage, "--namespace", otherNamespace)
	c.serveSandboxedExec("n1")
	c.wantCommandsToFind(otherNamespace)
	c.wantText(c.failedInstall("--namespace", "kube-system"), "is installed in namespace storage", "nothing was changed")

	// Without this binding, nothing says where the addon is. A second installation would get the default options.
	c.running["n1"].denied = true
	c.kubectl("delete", "clusterrolebinding", "storage-provisioner-agent")
	c.wantText(c.failedInstall(), "nothing was changed", "`storage-provisioner install -n storage`")
	c.refused([]string{"uninstall"}, "nothing was changed")
	c.wantText(c.cli("install", "-n", otherNamespace), "clusterrolebinding/storage-provisioner-agent: created", "daemonset/storage-provisioner: unchanged")
}

func TestInstallCreatesANamespaceThatAllowsHostPaths(t *testing.T) {
	c := newAddon(t, node("n1"))
	namespace := c.ns + "-agents"
	c.install("--namespace", namespace)
	c.podOn("n1")
	c.cli("uninstall")
	c.must(admin.CoreV1().Pods(namespace).DeleteCollection(ctx, now, list))
	c.wantText(c.kubectl("get", "namespace", namespace, "--show-labels"), "Active", "pod-security.kubernetes.io/enforce=privileged")
}
