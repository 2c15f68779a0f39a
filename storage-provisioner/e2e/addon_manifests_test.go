//go:build linux

package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// objectsIn gives each document one spelling, and them all one order.
func (c *addon) objectsIn(manifests string) (objects []string) {
	for document := range strings.SplitSeq(manifests, "\n---\n") {
		object, err := yaml.YAMLToJSON([]byte(document))
		if c.must(err); string(object) != "null" {
			objects = append(objects, string(object))
		}
	}
	slices.Sort(objects)
	return objects
}

func TestAddonByKubectl(t *testing.T) {
	needPolicies(t)
	c := newAddon(t, node("n1"))
	for folder, target := range map[string]string{"base": "kubectl", "minikube": "minikube"} {
		built := c.objectsIn(c.kubectl("kustomize", filepath.Join(top, "addons", folder)))
		if printed := c.objectsIn(c.cli("manifests", "--for", target, "--image", addonImage)); !slices.Equal(built, printed) {
			t.Errorf("addons/%s gives\n%s\nand the binary\n%s", folder, strings.Join(built, "\n"), strings.Join(printed, "\n"))
		}
	}
	c.cli("manifests", "--for", "kops", "--image", addonImage, "--output-dir", c.scratch)
	c.kubectl("apply", "--server-side", "--dry-run=server", "-f", c.scratch+"/storage-provisioner.yaml")

	c.class("cloud", theirs, marked(betaDefault))
	c.kubectl("apply", "-k", filepath.Join(top, "addons/base"))
	c.startAgent("n1")
	c.awaitDefault("cloud")
	c.filledFor("n1", "data")

	c.must(admin.StorageV1().StorageClasses().Delete(ctx, "cloud", now))
	for _, step := range []struct{ asked, want string }{{"auto", ""}, {"local", "local"}, {"auto", "local"}, {"none", ""}} {
		c.applyManifests("--default-class", step.asked)
		c.awaitDefault(step.want)
	}
}

// manageAddons is one round of the addon manager, with the kinds that it prunes.
func (c *addon) manageAddons(folder string) {
	const mode = "addonmanager.kubernetes.io/mode="
	// All but the first round fail here, since the objects exist.
	_, _ = cluster("run", "sh", "-c", `kubectl create --recursive -f "$0" -l "$1" 2>/dev/null`, folder, mode+"EnsureExists")
	args := []string{"apply", "--recursive", "-f", folder, "--prune", "-l", "kubernetes.io/cluster-service!=true," + mode + "Reconcile"}
	for _, kind := range strings.Fields("ConfigMap Endpoints Namespace PersistentVolumeClaim PersistentVolume Pod Secret Service") {
		args = append(args, "--prune-allowlist=core/v1/"+kind)
	}
	if out := c.kubectl(append(args, "--prune-allowlist=apps/v1/DaemonSet")...); strings.Contains(out, "pruned") {
		c.Fatalf("got %s", out)
	}
}

func TestAddonUnderTheAddonManager(t *testing.T) {
	c := newAddon(t, node("n1"))
	folder := filepath.Join(c.scratch, "addons")
	c.cli("manifests", "--for", "addon-manager", "--image", addonImage, "--output-dir", folder)
	c.manageAddons(folder)
	c.startAgent("n1")
	c.leaderBut("")
	volume := c.filledOn("n1", c.claim("data", inClass("standard"), func(c *pvc) { c.Labels = map[string]string{"addonmanager.kubernetes.io/mode": "Reconcile"} }))
	lease, lock := c.lease(), c.lock()

	c.manageAddons(folder)
	c.kubectl("delete", "daemonset", "storage-provisioner", "-n", "kube-system", "--cascade=orphan")
	c.manageAddons(folder)
	c.kubectl("get", "daemonset", "storage-provisioner", "-n", "kube-system")
	if now := c.lease(); *now.HolderIdentity != *lease.HolderIdentity || !now.AcquireTime.Equal(lease.AcquireTime) ||
		c.lock().HolderIdentity != lock.HolderIdentity || c.pv(volume.Name).DeletionTimestamp != nil {
		t.Fatalf("the lease was %+v and is %+v; the lock is %+v; the PVs are %v", lease, now, c.lock(), c.allPVs())
	}
	c.wantData(c.dir(volume), "data")
}
