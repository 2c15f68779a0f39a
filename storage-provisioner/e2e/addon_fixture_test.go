//go:build linux

package e2e

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const (
	addonImage     = "localhost/storage-provisioner:dev"
	addonRoot      = "/var/lib/storage-provisioner"
	minikubeRoot   = "/tmp/hostpath-provisioner"
	ourLabel       = "app.kubernetes.io/name=storage-provisioner"
	ourKinds       = "serviceaccounts,clusterroles,clusterrolebindings,roles,rolebindings,leases,endpoints,storageclasses,daemonsets,configmaps"
	otherNamespace = "storage" // for the tests that install outside kube-system
	selectedNode   = "volume.kubernetes.io/selected-node"
)

// addon is a fixture for a cluster that starts with no node and no storage. Each node's files are
// in a folder of their own. At the end it also uninstalls, and checks that nothing of ours is left.
type addon struct {
	*fixture
	running map[string]*process // by node
	hosts   map[string]string   // where to find each node's "/"
	roots   []string

	nodes     map[string]*simulatedNode // those that were booted
	claimUIDs *sync.Map                 // since the first boot
}

func newAddon(t testing.TB, nodes ...*v1.Node) *addon {
	c := &addon{fixture: newBareFixture(t), running: map[string]*process{}, hosts: map[string]string{}, roots: []string{addonRoot}}
	c.nodes = map[string]*simulatedNode{}
	c.must(emptyCluster())
	t.Cleanup(c.powerOffNodes)
	t.Cleanup(c.clearAddon)
	t.Cleanup(c.checkForLeaks)
	for _, node := range nodes {
		c.addNode(node)
	}
	return c
}

// installed is a cluster with the addon applied, and an agent serving on each node.
func installed(t testing.TB, nodes ...*v1.Node) *addon {
	c := newAddon(t, nodes...)
	c.install()
	for _, node := range nodes {
		c.startAgent(node.Name)
	}
	return c
}

func node(name string, changes ...func(*v1.Node)) *v1.Node {
	room := v1.ResourceList{v1.ResourceCPU: quantity("8"), v1.ResourceMemory: quantity("16Gi"), v1.ResourcePods: quantity("110")}
	return changed(&v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelHostname: name, v1.LabelOSStable: "linux"}},
		Status:     v1.NodeStatus{Capacity: room, Allocatable: room, Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
	}, changes)
}

func tainted(n *v1.Node) {
	n.Spec.Taints = []v1.Taint{{Key: "node-role.kubernetes.io/control-plane", Effect: v1.TaintEffectNoSchedule}}
}

func cordoned(n *v1.Node) { n.Spec.Unschedulable = true }

func labelled(key, value string) func(*v1.Node) { return func(n *v1.Node) { n.Labels[key] = value } }

func (c *addon) addNode(n *v1.Node) {
	c.Helper()
	c.do(admin.CoreV1().Nodes().Create(ctx, n, create))
	c.hosts[n.Name] = filepath.Join(c.scratch, n.Name)
}

// command prepares a run of the binary as the cluster's administrator.
func command(args ...string) *exec.Cmd {
	cmd := exec.Command(binary, args...)
	cmd.Env = []string{"KUBECONFIG=" + filepath.Join(stateDir, "admin.conf")}
	return cmd
}

func (f *fixture) cli(args ...string) string {
	f.Helper()
	out, err := command(args...).CombinedOutput()
	if err != nil {
		f.Fatalf("%q: %v: %s", args, err, out)
	}
	return string(out)
}

func (c *addon) install(args ...string) string {
	c.Helper()
	return c.cli(append([]string{"install", "--image", addonImage, "--timeout", "0"}, args...)...)
}

// applyManifests installs with kubectl, from what the command manifests writes for these flags.
func (c *addon) applyManifests(flags ...string) {
	c.Helper()
	c.cli(append([]string{"manifests", "--image", addonImage, "--output-dir", c.scratch}, flags...)...)
	c.kubectl("apply", "-f", c.scratch+"/storage-provisioner.yaml")
}

// removeAddon calls remove, which deletes the addon's objects, and then ends the node's agent as its kubelet would.
func (c *addon) removeAddon(node string, remove func()) {
	c.Helper()
	pod := c.podOn(node)
	remove()
	c.running[node].denied = true
	c.running[node].kill()
	c.must(admin.CoreV1().Pods(pod.Namespace).DeleteCollection(ctx, now, metav1.ListOptions{LabelSelector: ourLabel}))
}

// failedInstall wants exit code 1, and returns the error.
func (c *addon) failedInstall(args ...string) string {
	c.Helper()
	code, stdout, stderr := c.run(append([]string{"install", "--image", addonImage}, args...)...)
	if code != 1 {
		c.Fatalf("%q: exit %d: %s%s", args, code, stdout, stderr)
	}
	return stderr
}

func (f *fixture) kubectl(args ...string) string {
	f.Helper()
	out, err := cluster(append([]string{"run", "kubectl"}, args...)...)
	f.must(err)
	return out
}

func (f *fixture) apply(manifest string) {
	f.Helper()
	file := filepath.Join(f.scratch, "manifest.yaml")
	f.must(os.WriteFile(file, []byte(manifest), 0o644))
	f.kubectl("apply", "-n", f.ns, "-f", file)
}

func (f *fixture) wantText(text string, parts ...string) {
	f.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			f.Fatalf("want %q in:\n%s", part, text)
		}
	}
}

func nodeOf(volume *pv) string { return volume.Annotations["storage-provisioner/node"] }

// dir returns where the test finds a PV's directory.
func (c *addon) dir(volume *pv) string { return c.hosts[nodeOf(volume)] + dirOf(volume) }

// filledOn waits for a claim's volume, checks that it is on node and no other, and writes the claim's name there.
func (c *addon) filledOn(node string, claim *pvc) *pv {
	c.Helper()
	volume := c.bound(claim)
	for name, host := range c.hosts {
		if nodeOf(volume) != node || name != node && c.exists(host+dirOf(volume)+"/data") {
			c.Fatalf("want %s on %s alone, got %+v", claim.Name, node, volume)
		}
	}
	c.wantEmpty(c.dir(volume))
	c.write(c.dir(volume), claim.Name)
	return volume
}

// filledFor makes a claim that waits for a pod, and a pod that can run only on node.
func (c *addon) filledFor(node, name string) *pv {
	c.Helper()
	claim := c.claim(name, inClass("local"))
	c.pod(name, name, node)
	return c.filledOn(node, claim)
}

// release deletes a claim and the pod of its name.
func (c *addon) release(name string) {
	c.Helper()
	_ = admin.CoreV1().Pods(c.ns).Delete(ctx, name, now)
	c.deleteClaim(name)
}

func (c *addon) awaitReclaimed(volume *pv) {
	c.Helper()
	c.awaitGone(volume)
	c.await(c.dir(volume)+" is gone", func() bool { return !c.exists(c.dir(volume)) })
}

func (f *fixture) latest(claim *pvc) *pvc {
	f.Helper()
	claim, err := admin.CoreV1().PersistentVolumeClaims(f.ns).Get(ctx, claim.Name, get)
	f.must(err)
	return claim
}

func (f *fixture) resize(claim *pvc, size string) {
	f.Helper()
	patch := `{"spec":{"resources":{"requests":{"storage":"` + size + `"}}}}`
	f.do(admin.CoreV1().PersistentVolumeClaims(f.ns).Patch(ctx, claim.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))
}

func (f *fixture) awaitSize(claim *pvc, size string) {
	f.Helper()
	f.await(claim.Name+" has "+size, func() bool { return f.latest(claim).Status.Capacity.Storage().String() == size })
	if got := f.bound(claim).Spec.Capacity.Storage().String(); got != size {
		f.Fatalf("the claim has %s and its PV %s", size, got)
	}
}

// awaitAnyWarning is awaitWarning for an object that may have others too.
func (f *fixture) awaitAnyWarning(object metav1.Object, reason string, parts ...string) {
	f.Helper()
	f.await(object.GetName()+" has a warning with "+parts[0], func() bool {
		for _, event := range f.warnings(object) {
			if event.Reason == reason && strings.Contains(event.Message, parts[0]) {
				f.wantText(event.Message, parts...)
				f.wantDoctorToReport(event)
				return true
			}
		}
		return false
	})
}

func (c *addon) lease() coordinationv1.LeaseSpec {
	c.Helper()
	lease, err := admin.CoordinationV1().Leases("kube-system").Get(ctx, "storage-provisioner", get)
	c.must(err)
	return lease.Spec
}

// leaderBut waits until a node other than that one holds both locks.
func (c *addon) leaderBut(former string) (node string) {
	c.Helper()
	c.await("there is a leader", func() bool {
		holder := ptr.Deref(c.lease().HolderIdentity, "")
		node = strings.Split(holder+"/", "/")[1]
		return node != "" && node != former && c.lock().HolderIdentity == holder
	})
	return node
}

// defaults lists the classes with either mark.
func (c *addon) defaults() string {
	c.Helper()
	classes, err := admin.StorageV1().StorageClasses().List(ctx, list)
	c.must(err)
	var names []string
	for _, class := range classes.Items {
		if class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" || class.Annotations[betaDefault] == "true" {
			names = append(names, class.Name)
		}
	}
	return strings.Join(names, " ")
}

func (c *addon) wantDefault(want string) {
	c.Helper()
	if got := c.defaults(); got != want {
		c.Fatalf("the default is %q, want %q", got, want)
	}
}

// awaitDefault waits until the leader has acted on what the manifests want for the class local.
func (c *addon) awaitDefault(want string) {
	c.Helper()
	c.await("the leader has seen the class local", func() bool {
		stored, err := admin.StorageV1().StorageClasses().Get(ctx, "local", get)
		c.must(err)
		return stored.Annotations["storage-provisioner/make-default"] == stored.Annotations["storage-provisioner/make-default-seen"]
	})
	c.wantDefault(want)
}

func (c *addon) wantNothingOfOurs() {
	c.Helper()
	kinds := ourKinds
	if hasPolicies() {
		kinds += ",validatingadmissionpolicies,validatingadmissionpolicybindings"
	}
	if left := c.kubectl("get", kinds, "-A", "-l", ourLabel, "-o", "name"); left != "" {
		c.Fatalf("these are in the cluster:\n%s", left)
	}
}

// pause is for showing that something does not happen.
func pause() { time.Sleep(time.Second) }

var trouble = regexp.MustCompile(`.*(forbidden|DATA RACE|panic).*`)

func (c *addon) checkForLeaks() {
	if c.Failed() || c.Skipped() {
		return
	}
	c.unmountApps()
	c.deleteWorkloads()
	c.awaitNoPVs()
	c.checkNodesForLeaks()
	for _, c.mounted = range c.hosts {
		for _, c.root = range c.roots {
			c.awaitCleanRoot()
		}
	}
	c.mounted = ""
	for _, path := range c.kept {
		if !slices.ContainsFunc(slices.Collect(maps.Values(c.hosts)), func(host string) bool { return c.exists(host + path) }) {
			c.Errorf("%s is gone", path)
		}
	}
	for _, agent := range c.agents {
		if !agent.denied && trouble.MatchString(agent.log()) {
			c.Errorf("an agent logged %q", trouble.FindAllString(agent.log(), 3))
		}
	}
	c.cli("uninstall")
	for _, agent := range c.agents {
		agent.stop()
	}
	c.wantNothingOfOurs()
}

// clearAddon keeps one test's failure from the next.
func (c *addon) clearAddon() {
	if c.Failed() {
		c.Log(c.kubectl("get", "pods,configmaps,leases", "-A", "-l", ourLabel, "-o", "wide"))
		for _, agent := range c.agents {
			agent.kill()
		}
		c.cli("uninstall")
	}
	c.must(emptyCluster())
}
