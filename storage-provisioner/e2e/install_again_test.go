//go:build linux

package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	c := newAddon(t, node("n1"))
	if code, _, stderr := c.run("install"); code != 2 || !strings.Contains(stderr, "--image is required for a first installation") {
		t.Fatalf("exit %d: %s", code, stderr)
	}
	c.wantNothingOfOurs()
	c.install("--image", "example.com/storage-provisioner:v2")
	c.startAgent("n1")
	for _, again := range []string{c.cli("install"), c.cli("install", "--dry-run")} {
		if c.wantText(again, "daemonset/storage-provisioner: unchanged", "storageclass/local: unchanged"); changesIn(again) != nil || strings.Contains(again, "Warning") {
			t.Fatalf("got:\n%s", again)
		}
	}

	pod := c.podOn("n1")
	c.kubectl("patch", "clusterrole", "storage-provisioner-view", "-p", `{"rules":[]}`)
	changes := changesIn(c.cli("install", "--trash-retention", "2h", "--timeout", "0"))
	if got := strings.Join(changes, "; "); got != "clusterrole/storage-provisioner-view: applied; daemonset/storage-provisioner: applied" {
		t.Fatalf("got %s", got)
	}
	c.replaceAgent(pod)
	if image := c.podOn("n1").Spec.Containers[0].Image; image != "example.com/storage-provisioner:v2" {
		t.Fatalf("the image is now %s", image)
	}
}

func TestAddonInstallWarnsOfOlderAgents(t *testing.T) {
	c := newAddon(t, node("n1"), node("n2"))
	c.install()
	c.startAgent("n1", podLaunch{binary: released})
	c.startAgent("n2")
	c.wantText(c.cli("install"), "newer than the agents on these nodes: n1 (the first release). ", "--image")
}

func TestInstallGivesTheCureForMinikubeWithSeveralNodes(t *testing.T) {
	profile := labelled("minikube.k8s.io/name", "dev")
	c := newAddon(t, node("dev", profile), node("dev-m02", profile))
	c.do(cluster("stock"))
	c.wantText(c.failedInstall(), "`minikube addons enable storage-provisioner -p dev && minikube addons disable storage-provisioner -p dev`")
	c.wantNothingOfOurs()
}

func TestAddonUninstallCountsManyVolumes(t *testing.T) {
	c := installed(t, node("n1"), node("n2"))
	var claims []*pvc
	for i := range 11 {
		claims = append(claims, c.claim(fmt.Sprint("data-", i), sentTo(fmt.Sprint("n", 1+i%2))))
	}
	for _, claim := range claims {
		c.bound(claim)
	}
	out := c.cli("uninstall", "--dry-run")
	if c.wantText(out, "n1: 6 volumes", "n2: 5 volumes", "`kubectl get pv` lists all 11"); strings.Contains(out, "pvc-") {
		t.Fatalf("a volume has a line of its own:\n%s", out)
	}
}

func TestInstallChangesAPortThatKubectlHasApplied(t *testing.T) {
	c := newAddon(t, node("n1"))
	for listen, want := range map[string]string{":9811": "9811", "": ""} {
		c.applyManifests("--listen", ":9810")
		c.wantText(c.install("--listen", listen, "--dry-run"), "This was a dry run")
		c.install("--listen", listen)
		if got := c.kubectl("get", "daemonset", "storage-provisioner", "-n", "kube-system", "-o", "jsonpath={..containerPort}"); got != want {
			t.Errorf("with --listen %q, the ports are %q", listen, got)
		}
		c.cli("uninstall")
	}
}

func TestUpgradeFromTheReleaseByKubectl(t *testing.T) {
	c := newAddon(t, node("n1"))
	apply := func(program string) {
		c.use(program)
		c.applyManifests()
	}
	apply(released)
	c.startAgent("n1")
	volume := c.filledFor("n1", "data")

	// The new manifests must also serve an agent whose image has not changed yet.
	for i, step := range []struct{ manifests, agent string }{{current, released}, {current, current}} {
		apply(step.manifests)
		c.running["n1"].stop()
		c.startAgent("n1", podLaunch{binary: step.agent})
		c.leaderBut("")
		c.filledFor("n1", fmt.Sprint("data-", i))
		c.wantData(c.dir(volume), "data")
	}
	c.awaitDefault("local")
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "kube-scheduler"}}
	_, err := agentIn("kube-system").CoordinationV1().Leases("kube-system").Create(ctx, lease, dryCreate)
	c.wantDenied("a Lease of another name", err, "only its own reports and locks")
	c.wantText(c.install(), "rolebinding/storage-provisioner-locks: deleted", " role/storage-provisioner-locks: deleted")
}
