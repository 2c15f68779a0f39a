//go:build linux

package nodes

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

func inZone(zone string) func(*storagev1.StorageClass) {
	return func(c *storagev1.StorageClass) {
		c.AllowedTopologies = []v1.TopologySelectorTerm{
			{MatchLabelExpressions: []v1.TopologySelectorLabelRequirement{{Key: "zone", Values: []string{zone}}}},
		}
	}
}

func TestAddonOnACordonedMasterWithOneWorker(t *testing.T) {
	c := NewAddon(t, Node("a-master", Cordoned), Node("worker"))
	c.WantText(c.Install(), "default class is standard, since only one node runs workloads")
	c.StartAgent("a-master")
	early := c.Claim("early")
	c.AwaitWarning(early, "ProvisioningFailed", "The agent on node worker has not started")
	c.WantDoctorToReport("ProvisioningFailed", early)
	c.WantNoPVs()
	c.StartAgent("worker")
	c.FilledOn("worker", early)

	claim := c.Claim("one-pod", func(c *PVC) {
		c.Spec.AccessModes = []v1.PersistentVolumeAccessMode{v1.ReadWriteOncePod}
	})
	c.FilledOn("worker", claim)
	c.Pod("first", claim.Name, "")
	if got := c.Scheduled("first"); got != "worker" {
		t.Fatalf("the pod is on %q", got)
	}
	c.Pod("second", claim.Name, "")
	c.Await("the second pod is turned away", func() bool {
		return strings.Contains(
			c.Kubectl("get", "pod", "second", "-n", c.NS, "-o", "jsonpath={.status.conditions[*].message}"),
			"ReadWriteOncePod")
	})

	c.Pod("scratch", "", "", Ephemeral)
	scratch := c.FilledOn("worker", c.ClaimNamed("scratch-data"))
	c.Must(Admin.CoreV1().Pods(c.NS).Delete(Ctx, "scratch", AtOnce))
	c.AwaitReclaimed(scratch)

	c.Kubectl("taint", "node", "worker", "gpu=:NoSchedule")
	c.FilledOn("a-master", c.Claim("last-resort"))
}

const statefulSet = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers: [{name: db, image: db}]
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname,
            labelSelector: {matchLabels: {app: db}}}]
  volumeClaimTemplates:
    - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
    - {metadata: {name: log}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
`

func TestAddonOnThreeNodes(t *testing.T) {
	c := NewAddon(t, Node("n1"), Node("n2", Labelled("zone", "east")),
		Node("n3", Labelled(v1.LabelHostname, "n3.example.com")))
	c.WantText(c.Install(), "default class is local, since 3 nodes")
	for _, name := range []string{"n3", "n2", "n1"} {
		c.StartAgent(name, PodLaunch{Race: true})
	}
	c.Apply(statefulSet)
	used := map[string]bool{}
	for i := range 3 {
		claims := []*PVC{c.ClaimNamed(fmt.Sprint("data-db-", i)), c.ClaimNamed(fmt.Sprint("log-db-", i))}
		c.Bound(claims[0])
		node := c.Scheduled(fmt.Sprint("db-", i))
		for _, claim := range claims {
			c.FilledOn(node, claim)
		}
		used[node] = true
	}
	if len(used) != 3 {
		t.Fatalf("the pods are on %v", used)
	}
	c.Kubectl("delete", "statefulset", "db", "-n", c.NS)

	claim := c.Claim("bypass")
	c.Pod("bypass", claim.Name, "", Pinned("n3"))
	c.WantPinned(c.FilledOn("n3", claim), "n3.example.com")
	c.Pod("bypass-too", "", "", Pinned("n2"), Ephemeral)
	c.FilledOn("n2", c.ClaimNamed("bypass-too-data"))
	claim = c.Claim("mistyped")
	c.Pod("mistyped", claim.Name, "", Pinned("n9"))
	c.AwaitWarning(claim, "ProvisioningFailed", `"n9"`, "kubectl get nodes")

	c.Class("east", inZone("east"))
	c.Class("west", inZone("west"))
	c.Class("west-later", inZone("west"), Waiting)
	for i := range 3 {
		c.FilledOn("n1", c.Claim(fmt.Sprint("together-", i), InClass("standard")))
		c.FilledOn("n2", c.Claim(fmt.Sprint("east-", i), InClass("east")))
	}
	c.AwaitWarning(c.Claim("west", InClass("west")), "ProvisioningFailed", "No node is in the allowedTopologies")
	claim = c.Claim("west-later", InClass("west-later"))
	c.Pod("west-later", claim.Name, "", Pinned("n1"))
	c.AwaitWarning(claim, "ProvisioningFailed", "n1 is not in the allowedTopologies")

	// Home outlasts a restart of its agent.
	c.Running["n1"].Stop()
	claim = c.Claim("together-still", InClass("standard"))
	// Pause would use up the grace of five seconds.
	time.Sleep(timers.QuickCheck/timers.TestSpeedup + 200*time.Millisecond)
	c.StartAgent("n1")
	c.FilledOn("n1", claim)

	// It moves off a cordoned node, and does not flit back.
	c.Kubectl("cordon", "n1")
	c.FilledOn("n2", c.Claim("moved", InClass("standard")))
	c.Kubectl("uncordon", "n1")
	c.FilledOn("n2", c.Claim("stayed", InClass("standard")))

	block := c.Claim("block", InClass("standard"), func(c *PVC) { c.Spec.VolumeMode = new(v1.PersistentVolumeBlock) })
	if event := c.AwaitWarning(block, "ProvisioningFailed", "volumeMode Filesystem"); event.Count != 1 {
		t.Fatalf("three agents warned %d times", event.Count)
	}
}

func TestAddonHandsBackWhatAFullDiskCannotTake(t *testing.T) {
	c := NewAddon(t, Node("n1"), Node("n2"))
	c.Install()
	c.StartAgent("n1", PodLaunch{SmallDisk: true})
	claim := c.Claim("hog", InClass("standard"))
	hog := c.FilledOn("n1", claim)
	c.AwaitWarning(claim, "LargerThanDisk", "1Gi", "4.0Mi", "not enforced")
	c.WantDoctorToReport("LargerThanDisk", claim)
	c.Resize(claim, "100Gi")
	c.AwaitSize(claim, "100Gi")
	c.AwaitAnyWarning(claim, "LargerThanDisk", "100Gi")
	if os.WriteFile(c.Dir(hog)+"/big", make([]byte, 8<<20), 0o644) == nil {
		t.Fatal("the disk did not fill")
	}

	// The mark is written here as the scheduler would write it, so that nobody writes it again.
	// The claim also has the controller manager's annotation, since the agent does not write it before that.
	local, err := Admin.StorageV1().StorageClasses().Get(Ctx, "local", metav1.GetOptions{})
	c.Must(err)
	sent := c.Claim("sent", InClass("local"), func(c *PVC) {
		c.Annotations = map[string]string{
			SelectedNode: "n1",
			"volume.kubernetes.io/storage-provisioner":      local.Provisioner,
			"volume.beta.kubernetes.io/storage-provisioner": local.Provisioner,
		}
	})
	c.AwaitAnyWarning(sent, "ProvisioningFailed", "asked for the claim to be scheduled to another node",
		"on node n1 is full")
	if mark := c.Latest(sent).Annotations[SelectedNode]; mark != "" {
		t.Fatalf("the claim is still with %s", mark)
	}
	early := c.Claim("early", InClass("local"), func(c *PVC) { c.Annotations = map[string]string{SelectedNode: "n1"} })
	c.AwaitAnyWarning(early, "ProvisioningFailed", "asked for the claim to be scheduled to another node",
		"on node n1 is full")
	c.Await("a claim that came without the annotation is handed back", func() bool {
		return c.Latest(early).Annotations[SelectedNode] == ""
	})
	atOnce := c.Claim("at-once", InClass("standard"))
	c.AwaitAnyWarning(atOnce, "ProvisioningFailed", "on node n1 is full", "Free some space")
	c.StartAgent("n2")
	c.FilledOn("n2", atOnce)

	c.Pod("sent", sent.Name, "", Pinned("n1"))
	c.DeleteClaim("hog")
	c.FilledOn("n1", sent)
}

func TestAddonAfterANodeIsDeleted(t *testing.T) {
	c := NewAddon(t, Node("stays"), Node("goes"))
	c.Install()
	c.StartAgent("stays", PodLaunch{Race: true})
	c.StartAgent("goes")
	bound, released, retained, forced := c.FilledFor("goes", "bound"), c.FilledFor("goes", "released"),
		c.FilledFor("goes", "retained"), c.FilledFor("goes", "forced")
	c.SetPolicy(retained, v1.PersistentVolumeReclaimRetain)
	c.Running["goes"].Kill()
	c.DeletePV(forced)
	for _, name := range []string{"released", "retained", "forced"} {
		c.Release(name)
	}
	unserved := c.Claim("unserved", InClass("local"), func(c *PVC) {
		c.Annotations = map[string]string{SelectedNode: "goes"}
	})
	pod := c.PodOn("goes")
	c.Must(Admin.CoreV1().Nodes().Delete(Ctx, "goes", AtOnce))
	_ = Admin.CoreV1().Pods(pod.Namespace).Delete(Ctx, pod.Name, AtOnce)

	claim := c.ClaimNamed("bound")
	c.AwaitWarning(claim, "NodeGone", `"goes"`, "may still be on that node's disk", "delete the claim")
	c.WantDoctorToReport("NodeGone", claim)
	c.AwaitWarning(retained, "NodeGone", "kubectl delete pv "+retained.Name)
	c.Await("the claim is taken back", func() bool { return c.Latest(unserved).Annotations[SelectedNode] == "" })
	c.AwaitGone(released, forced)
	if c.Latest(claim).Status.Phase != v1.ClaimBound || c.PV(retained.Name) == nil {
		t.Fatalf("got %v and %v", c.Latest(claim), c.AllPVs())
	}
	if reports, err := Admin.CoreV1().ConfigMaps("kube-node-lease").List(Ctx,
		metav1.ListOptions{LabelSelector: OurLabel}); err != nil || len(reports.Items) != 1 {
		t.Fatalf("want only the report of the node that stays, got %v, %v", reports, err)
	}

	c.AddNode(Node("goes"))
	c.StartAgent("goes")
	c.WantData(c.Dir(bound), "bound")
	c.Resize(claim, "2Gi")
	c.AwaitSize(claim, "2Gi")
	c.Release("bound")
	c.AwaitReclaimed(bound)
	c.SetPolicy(retained, v1.PersistentVolumeReclaimDelete)
	if again := c.FilledFor("goes", "released"); DirOf(again) == DirOf(released) {
		t.Fatal("a new claim was given an orphan's directory")
	}
	for _, orphan := range []*PV{released, forced} {
		c.WantData(c.Dir(orphan), orphan.Spec.ClaimRef.Name)
		c.Keep(DirOf(orphan), AddonRoot+"/"+MetaDir+"/volumes/"+orphan.Name+".json")
	}
}
