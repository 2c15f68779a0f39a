//go:build linux

package nodes

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

func TestPlacementOfABurstPromisesNoMoreThanTheDisksHave(t *testing.T) {
	const count, size = 50, 20 << 20
	c := placing(t, "128Mi", "512Mi", "512Mi", "1Gi")
	// The room on a node that takes no pods must not count, also in the Warning.
	c.Kubectl("taint", "node", "n4", "node-role.kubernetes.io/control-plane:NoSchedule")
	untainted := func() map[string]*storagev1.CSIStorageCapacity {
		objects := capacities(c, "sized")
		delete(objects, "n4")
		return objects
	}
	room := untainted()

	// Every pod prefers the smallest disk, and the request is one that has to be rounded up.
	for i := range count {
		c.Claim(fmt.Sprint("burst-", i), InClass("sized"), Asking("20M"))
	}
	for i := range count {
		c.Pod(fmt.Sprint("burst-", i), fmt.Sprint("burst-", i), "", preferring("n1"))
	}
	var pending []*PVC
	c.Await("the disks are full, and no claim is on its way", func() bool {
		claims, err := Admin.CoreV1().PersistentVolumeClaims(c.NS).List(Ctx, List)
		c.Must(err)
		pending = nil
		for _, claim := range Pointers(claims.Items) {
			if claim.Status.Phase != v1.ClaimBound && claim.Annotations[SelectedNode] != "" {
				return false
			} else if claim.Status.Phase != v1.ClaimBound {
				pending = append(pending, claim)
			}
		}
		for _, object := range untainted() {
			if object.MaximumVolumeSize.Value() >= size {
				return false
			}
		}
		return true
	})
	taken := map[string]int64{}
	for _, volume := range c.AllPVs() {
		taken[NodeOf(&volume)] += volume.Spec.Capacity.Storage().Value()
	}
	for name, object := range room {
		// The published figure is rounded down by up to 2 MiB.
		if taken[name] > object.Capacity.Value()+2<<20 || taken[name] <= object.Capacity.Value()-size-1<<20 {
			t.Fatalf("%s offered %s, and its volumes take %dMi", name, object.Capacity, taken[name]>>20)
		}
	}
	if len(pending) == 0 {
		t.Fatal("the disks are too large for this test")
	}
	c.FindsAmong("no-room", "asks for 20Mi", "the most free space that any eligible node has", pending[0].Name)

	before := versions(c)
	c.AwaitAnyWarning(pending[0], "ProvisioningFailed", "the most free space that any eligible node has")
	Pause()
	if after := versions(c); after != before {
		t.Fatalf("claims or capacities are still being written: %s became %s", before, after)
	}

	// A deleted volume gives up the room that it has not used.
	first := c.AllPVs()[0]
	c.Release(first.Spec.ClaimRef.Name)
	c.Await("a Pending claim gets the room", func() bool {
		return c.PV(first.Name) == nil && len(c.AllPVs()) == count-len(pending)
	})
}

func TestPlacementNeverPurgesTheTrash(t *testing.T) {
	c := placing(t, "256Mi", "512Mi", "64Mi")
	c.Class("at-once", PlacedByRoom(nil))
	huge := c.Claim("huge", InClass("at-once"), Asking("1Ti"))
	// The capacity of a stopped agent is still there. The leader's wait for that agent runs beside the rest of this
	// test.
	c.Running["n3"].Stop()
	stranded := c.Claim("stranded", InClass("sized"), Asking("16Mi"))
	c.Pod("stranded", "stranded", "", preferring("n3"))

	old := c.Claim("old", InClass("sized"), Asking("150Mi"))
	c.Pod("old", "old", "n1")
	trashed := wantPlaced(c, "n1", old)
	c.Fill(c.Dir(trashed)+"/large", 110<<20)
	c.Release("old")
	c.AwaitGone(trashed)
	c.Await("n1 has measured its trash", func() bool {
		return strings.Contains(
			c.Kubectl("get", "configmap", "-n", "kube-node-lease", "storage-provisioner-n1", "-o",
				"jsonpath={.data.offers}"), `"trash"`)
	})
	isKept := func() bool { return len(c.TrashOf(c.Hosts["n1"]+AddonRoot, trashed)) > 0 }

	free := c.Claim("free", InClass("sized"), Asking("100Mi"))
	c.Pod("free", "free", "", preferring("n1"))
	wantPlaced(c, "n2", free)
	if NodeOf(c.Bound(c.Claim("at-once", InClass("at-once"), Asking("100Mi")))) != "n2" || !isKept() {
		t.Fatal("trash was purged although another node had room")
	}

	// n2 still has room, but cannot run this pod.
	pinned := c.Claim("pinned", InClass("sized"), Asking("100Mi"))
	c.Pod("pinned", "pinned", "n1")
	c.Await("the scheduler finds no room", func() bool {
		return strings.Contains(c.Kubectl("get", "pod", "pinned", "-n", c.NS, "-o", "jsonpath={.status.conditions}"),
			"enough free storage")
	})
	// The scheduler may send a claim all the same, if its figures are old.
	c.Kubectl("annotate", "pvc", "pinned", "-n", c.NS, "--overwrite", SelectedNode+"=n1")
	c.AwaitAnyWarning(pinned, "ProvisioningFailed", "The trash on that disk holds 11", "does not fit", "discard")
	if !isKept() {
		t.Fatal("trash was purged for a claim")
	}
	c.CLI("discard", trashed.Name, "--yes")
	wantPlaced(c, "n1", pinned)

	if c.Bound(stranded); capacities(c, "sized")["n3"] != nil {
		t.Fatal("a node without an agent still offers capacity")
	}

	// Claims that bind at once fill one node and then the next. n1 has room for no more than two.
	var claims []*PVC
	for i := range 6 {
		claims = append(claims, c.Claim(fmt.Sprint("at-once-", i), InClass("at-once"), Asking("30Mi")))
	}
	for _, claim := range claims {
		c.Bound(claim)
	}
	c.AwaitAnyWarning(huge, "ProvisioningFailed", "asks for 1Ti", "smaller request")
}

func TestPlacementOffersOnlyWhatANodeCanMake(t *testing.T) {
	c := placing(t, "256Mi", "256Mi")
	object := capacities(c, "sized")["n1"]
	if owner := object.OwnerReferences[0]; owner.Kind != "Node" || owner.Name != "n1" {
		t.Fatalf("the owner is %+v", owner)
	}
	for _, damage := range [][]string{
		{"delete", "csistoragecapacity", object.Name},
		{"patch", "csistoragecapacity", object.Name, "--type=merge", "-p",
			`{"maximumVolumeSize":"1Ti","capacity":null}`},
		{"patch", "csistoragecapacity", object.Name, "--type=merge", "-p", `{"metadata":{"labels":null}}`},
	} {
		c.Kubectl(append(damage, "-n", "kube-node-lease")...)
		c.Await(fmt.Sprint(damage, " is repaired"), func() bool {
			now := capacities(c, "sized")["n1"]
			return now != nil && now.Capacity != nil && now.Capacity.Equal(*object.Capacity) &&
				now.MaximumVolumeSize.Equal(*object.MaximumVolumeSize)
		})
	}

	c.Class("sparse", PlacedByRoom(map[string]string{"sparse": "true"}), Waiting)
	c.Class("at-once", PlacedByRoom(nil))
	c.Class("elsewhere", PlacedByRoom(map[string]string{"root": "/mnt/ssd"}), Waiting)
	large := c.Claim("large", InClass("sparse"), Asking("2Gi"), func(claim *PVC) {
		claim.Spec.VolumeMode = new(v1.PersistentVolumeBlock)
	})
	c.Pod("large", "large", "n2")
	wantPlaced(c, "n2", large)
	c.Finds("no-capacity", "/mnt/ssd", "--root")
	c.Kubectl("delete", "storageclass", "sparse", "elsewhere")
	awaitCapacities(c, "sparse", 0)

	kept := c.Claim("kept", InClass("sized"), Asking("100Mi"))
	c.Pod("kept", "kept", "n1")
	volume := wantPlaced(c, "n1", kept)
	c.Release("kept")
	c.AwaitGone(volume)

	showMkfs := c.Nodes["n1"].Hide("mkfs.ext4")
	awaitCapacities(c, "sized", 1)
	c.AwaitNodeWarning("n1", "no capacity for class sized. Node n1 has no mkfs.ext4")
	c.Notes("no-capacity", "Node n1 has no mkfs.ext4", "e2fsprogs")
	if got := NodeOf(c.Bound(c.Claim("at-once", InClass("at-once"), Asking("16Mi")))); got != "n2" {
		t.Fatalf("the volume is on %s", got)
	}
	c.Claim("stuck", InClass("sized"), Asking("16Mi"))
	c.Pod("stuck", "stuck", "n1")
	c.Finds("no-capacity", "Node n1 has no mkfs.ext4", "/stuck")

	// A restore follows its data to a node that offers nothing.
	c.Pod("kept", "kept", "")
	wantPlaced(c, "n1", c.Claim("kept", InClass("sized"), Asking("100Mi"), Restoring("kept")))

	// A mkfs that is there and fails shows only in an attempt. The claim must not be sent there again.
	c.Release("stuck")
	c.Must(os.WriteFile(c.Nodes["n1"].Folder+"/usr/sbin/mkfs.ext4", []byte("#!/bin/sh\nexit 1\n"), 0o755))
	awaitCapacities(c, "sized", 2)
	c.Kubectl("cordon", "n2")
	unlucky := c.Claim("unlucky", InClass("sized"), Asking("16Mi"))
	c.Pod("unlucky", "unlucky", "", preferring("n1"))
	c.AwaitAnyWarning(unlucky, "ProvisioningFailed", "could not run", "mkfs.ext4 successfully",
		"asked for the claim to be scheduled to another node")
	c.Kubectl("uncordon", "n2")
	wantPlaced(c, "n2", unlucky)
	showMkfs()
}

func TestPlacementSaysThatNoAgentHasTheFlag(t *testing.T) {
	c := Installed(t, Node("n1"))
	c.Kubectl("apply", "-f", Checkout+"/addons/sized/class.yaml")
	claim := c.Claim("data", InClass("sized"))
	c.Pod("data", "data", "")
	c.AwaitAnyWarning(claim, "ProvisioningFailed", "runs without --sized-volumes")
	c.Finds("provisioner-lacks-flag", "CSIDriver", "install --sized-volumes", "/data")
	if message := c.Kubectl("get", "pod", "data", "-n", c.NS, "-o",
		"jsonpath={.status.conditions[*].message}"); !strings.Contains(message, "did not have enough free storage") {
		t.Fatalf("the scheduler says %q", message)
	}
}

func TestPlacementCreatesAllOfAPodsVolumesOrNone(t *testing.T) {
	c := placing(t, "128Mi", "128Mi", "512Mi")
	for _, node := range []string{"n1", "n2"} {
		if room := capacities(c, "sized")[node].Capacity.Value() >> 20; room < 60 || room >= 110 {
			t.Fatalf("%s offers %dMi, and should have room for either claim but not for both", node, room)
		}
	}
	// A directory volume would tie the pod to its node as well, and so would an ephemeral one.
	c.Claim("tables", InClass("sized"), Asking("60Mi"))
	c.Claim("journal", InClass("sized"), Asking("50Mi"))
	c.Claim("config", InClass("local"))
	c.Pod("orders", "tables", "", AlsoUsing("journal"), AlsoUsing("config"), preferring("n1"))
	c.Claim("cache", InClass("sized"), Asking("50Mi"))
	c.Pod("build", "cache", "", preferring("n2"), func(pod *v1.Pod) {
		scratch := &v1.PersistentVolumeClaimTemplate{Spec: NewClaim("", InClass("sized"), Asking("60Mi")).Spec}
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{
			Name:         "scratch",
			VolumeSource: v1.VolumeSource{Ephemeral: &v1.EphemeralVolumeSource{VolumeClaimTemplate: scratch}},
		})
	})
	for _, pod := range []string{"orders", "build"} {
		c.Await(pod+" is on the large node", func() bool { return c.Scheduled(pod) == "n3" })
	}
	c.AwaitAnyWarning(c.ClaimNamed("tables"), "ProvisioningFailed", "of one pod request 110.0Mi together", "on node n1")
	c.Must(Admin.CoreV1().Pods(c.NS).Delete(Ctx, "build", AtOnce))
	c.WantNoClaim("build-scratch") // it goes with its pod
}

func TestPlacementGivesTheRoomToOnePodAndNotHalfToEach(t *testing.T) {
	c := placing(t, "256Mi")
	pods := []string{"a", "b", "c", "d"}
	for _, pod := range pods {
		c.Claim(pod+"-tables", InClass("sized"), Asking("70Mi"))
		c.Claim(pod+"-journal", InClass("sized"), Asking("50Mi"))
	}
	for _, pod := range pods {
		c.Pod(pod, pod+"-tables", "", AlsoUsing(pod+"-journal"))
	}
	c.Await("a pod has a node", func() bool {
		return slices.ContainsFunc(pods, func(pod string) bool { return c.Scheduled(pod) != "" })
	})
	if Pause(); len(c.AllPVs()) != 2 {
		t.Fatalf("the disk has room for one pod, and there are %d volumes", len(c.AllPVs()))
	}
}

func TestPlacementLetsNoPodThatDoesNotFitHoldUpAnother(t *testing.T) {
	c := placing(t, "128Mi")
	c.Claim("tables", InClass("sized"), Asking("60Mi"))
	c.Claim("journal", InClass("sized"), Asking("50Mi"))
	c.Pod("pinned", "tables", "", AlsoUsing("journal"), Pinned("n1"))
	c.AwaitAnyWarning(c.ClaimNamed("journal"), "ProvisioningFailed", "of one pod request")

	// This pod shares a claim with one that can never run, and asks for more than the pinned pod's largest claim.
	c.Claim("common", InClass("local"))
	c.Claim("huge", InClass("sized"), Asking("1Gi"))
	c.Pod("huge", "huge", "", AlsoUsing("common"))
	c.Claim("fits", InClass("sized"), Asking("70Mi"))
	c.Pod("fits", "fits", "", AlsoUsing("common"))
	c.Await("the pod that fits has a node", func() bool { return c.Scheduled("fits") == "n1" })
	if len(c.AllPVs()) != 2 {
		t.Fatalf("there are %d volumes", len(c.AllPVs()))
	}
}
