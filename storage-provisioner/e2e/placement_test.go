//go:build linux

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

func TestPlacementOfABurstPromisesNoMoreThanTheDisksHave(t *testing.T) {
	const count, size = 50, 20 << 20
	c := placing(t, "128Mi", "512Mi", "512Mi", "1Gi")
	// The room on a node that takes no pods must not count, also in the Warning.
	c.kubectl("taint", "node", "n4", "node-role.kubernetes.io/control-plane:NoSchedule")
	untainted := func() map[string]*storagev1.CSIStorageCapacity {
		objects := c.capacities("sized")
		delete(objects, "n4")
		return objects
	}
	room := untainted()

	// Every pod prefers the smallest disk, and the request is one that has to be rounded up.
	for i := range count {
		c.claim(fmt.Sprint("burst-", i), inClass("sized"), asking("20M"))
	}
	for i := range count {
		c.pod(fmt.Sprint("burst-", i), fmt.Sprint("burst-", i), "", preferring("n1"))
	}
	var pending []*pvc
	c.await("the disks are full, and no claim is on its way", func() bool {
		claims, err := admin.CoreV1().PersistentVolumeClaims(c.ns).List(ctx, list)
		c.must(err)
		pending = nil
		for _, claim := range pointers(claims.Items) {
			if claim.Status.Phase != v1.ClaimBound && claim.Annotations[selectedNode] != "" {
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
	for _, volume := range c.allPVs() {
		taken[nodeOf(&volume)] += volume.Spec.Capacity.Storage().Value()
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
	c.findsAmong("no-room", "asks for 20Mi", "the most free space that any eligible node has", pending[0].Name)

	before := c.versions()
	c.awaitAnyWarning(pending[0], "ProvisioningFailed", "the most free space that any eligible node has")
	pause()
	if after := c.versions(); after != before {
		t.Fatalf("claims or capacities are still being written: %s became %s", before, after)
	}

	// A deleted volume gives up the room that it has not used.
	first := c.allPVs()[0]
	c.release(first.Spec.ClaimRef.Name)
	c.await("a Pending claim gets the room", func() bool {
		return c.pv(first.Name) == nil && len(c.allPVs()) == count-len(pending)
	})
}

func TestPlacementNeverPurgesTheTrash(t *testing.T) {
	c := placing(t, "256Mi", "512Mi", "64Mi")
	c.class("at-once", placedByRoom(nil))
	huge := c.claim("huge", inClass("at-once"), asking("1Ti"))
	// The capacity of a stopped agent is still there. The leader's wait for that agent runs beside the rest of this test.
	c.running["n3"].stop()
	stranded := c.claim("stranded", inClass("sized"), asking("16Mi"))
	c.pod("stranded", "stranded", "", preferring("n3"))

	old := c.claim("old", inClass("sized"), asking("150Mi"))
	c.pod("old", "old", "n1")
	trashed := c.wantPlaced("n1", old)
	c.fill(c.dir(trashed)+"/large", 110<<20)
	c.release("old")
	c.awaitGone(trashed)
	c.await("n1 has measured its trash", func() bool {
		return strings.Contains(c.kubectl("get", "configmap", "-n", "kube-node-lease", "storage-provisioner-n1", "-o", "jsonpath={.data.offers}"), `"trash"`)
	})
	isKept := func() bool { return len(c.trashOf(c.hosts["n1"]+addonRoot, trashed)) > 0 }

	free := c.claim("free", inClass("sized"), asking("100Mi"))
	c.pod("free", "free", "", preferring("n1"))
	c.wantPlaced("n2", free)
	if nodeOf(c.bound(c.claim("at-once", inClass("at-once"), asking("100Mi")))) != "n2" || !isKept() {
		t.Fatal("trash was purged although another node had room")
	}

	// n2 still has room, but cannot run this pod.
	pinned := c.claim("pinned", inClass("sized"), asking("100Mi"))
	c.pod("pinned", "pinned", "n1")
	c.await("the scheduler finds no room", func() bool {
		return strings.Contains(c.kubectl("get", "pod", "pinned", "-n", c.ns, "-o", "jsonpath={.status.conditions}"), "enough free storage")
	})
	// The scheduler may send a claim all the same, if its figures are old.
	c.kubectl("annotate", "pvc", "pinned", "-n", c.ns, "--overwrite", selectedNode+"=n1")
	c.awaitAnyWarning(pinned, "ProvisioningFailed", "The trash on that disk holds 11", "does not fit", "discard")
	if !isKept() {
		t.Fatal("trash was purged for a claim")
	}
	c.cli("discard", trashed.Name, "--yes")
	c.wantPlaced("n1", pinned)

	if c.bound(stranded); c.capacities("sized")["n3"] != nil {
		t.Fatal("a node without an agent still offers capacity")
	}

	// Claims that bind at once fill one node and then the next. n1 has room for no more than two.
	var claims []*pvc
	for i := range 6 {
		claims = append(claims, c.claim(fmt.Sprint("at-once-", i), inClass("at-once"), asking("30Mi")))
	}
	for _, claim := range claims {
		c.bound(claim)
	}
	c.awaitAnyWarning(huge, "ProvisioningFailed", "asks for 1Ti", "smaller request")
}

func TestPlacementOffersOnlyWhatANodeCanMake(t *testing.T) {
	c := placing(t, "256Mi", "256Mi")
	object := c.capacities("sized")["n1"]
	if owner := object.OwnerReferences[0]; owner.Kind != "Node" || owner.Name != "n1" {
		t.Fatalf("the owner is %+v", owner)
	}
	for _, damage := range [][]string{
		{"delete", "csistoragecapacity", object.Name},
		{"patch", "csistoragecapacity", object.Name, "--type=merge", "-p", `{"maximumVolumeSize":"1Ti","capacity":null}`},
		{"patch", "csistoragecapacity", object.Name, "--type=merge", "-p", `{"metadata":{"labels":null}}`},
	} {
		c.kubectl(append(damage, "-n", "kube-node-lease")...)
		c.await(fmt.Sprint(damage, " is repaired"), func() bool {
			now := c.capacities("sized")["n1"]
			return now != nil && now.Capacity != nil && now.Capacity.Equal(*object.Capacity) && now.MaximumVolumeSize.Equal(*object.MaximumVolumeSize)
		})
	}

	c.class("sparse", placedByRoom(map[string]string{"sparse": "true"}), waiting)
	c.class("at-once", placedByRoom(nil))
	c.class("elsewhere", placedByRoom(map[string]string{"root": "/mnt/ssd"}), waiting)
	large := c.claim("large", inClass("sparse"), asking("2Gi"), func(claim *pvc) { claim.Spec.VolumeMode = new(v1.PersistentVolumeBlock) })
	c.pod("large", "large", "n2")
	c.wantPlaced("n2", large)
	c.finds("no-capacity", "/mnt/ssd", "--root")
	c.kubectl("delete", "storageclass", "sparse", "elsewhere")
	c.awaitCapacities("sparse", 0)

	kept := c.claim("kept", inClass("sized"), asking("100Mi"))
	c.pod("kept", "kept", "n1")
	volume := c.wantPlaced("n1", kept)
	c.release("kept")
	c.awaitGone(volume)

	showMkfs := c.nodes["n1"].hide("mkfs.ext4")
	c.awaitCapacities("sized", 1)
	c.awaitNodeWarning("n1", "no capacity for class sized. Node n1 has no mkfs.ext4")
	c.notes("no-capacity", "Node n1 has no mkfs.ext4", "e2fsprogs")
	if got := nodeOf(c.bound(c.claim("at-once", inClass("at-once"), asking("16Mi")))); got != "n2" {
		t.Fatalf("the volume is on %s", got)
	}
	c.claim("stuck", inClass("sized"), asking("16Mi"))
	c.pod("stuck", "stuck", "n1")
	c.finds("no-capacity", "Node n1 has no mkfs.ext4", "/stuck")

	// A restore follows its data to a node that offers nothing.
	c.pod("kept", "kept", "")
	c.wantPlaced("n1", c.claim("kept", inClass("sized"), asking("100Mi"), restoring("kept")))

	// A mkfs that is there and fails shows only in an attempt. The claim must not be sent there again.
	c.release("stuck")
	c.must(os.WriteFile(c.nodes["n1"].folder+"/usr/sbin/mkfs.ext4", []byte("#!/bin/sh\nexit 1\n"), 0o755))
	c.awaitCapacities("sized", 2)
	c.kubectl("cordon", "n2")
	unlucky := c.claim("unlucky", inClass("sized"), asking("16Mi"))
	c.pod("unlucky", "unlucky", "", preferring("n1"))
	c.awaitAnyWarning(unlucky, "ProvisioningFailed", "could not run", "mkfs.ext4 successfully", "asked for the claim to be scheduled to another node")
	c.kubectl("uncordon", "n2")
	c.wantPlaced("n2", unlucky)
	showMkfs()
}

func TestPlacementSaysThatNoAgentHasTheFlag(t *testing.T) {
	c := installed(t, node("n1"))
	c.kubectl("apply", "-f", top+"/addons/sized/class.yaml")
	claim := c.claim("data", inClass("sized"))
	c.pod("data", "data", "")
	c.awaitAnyWarning(claim, "ProvisioningFailed", "runs without --sized-volumes")
	c.finds("provisioner-lacks-flag", "CSIDriver", "install --sized-volumes", "/data")
	if message := c.kubectl("get", "pod", "data", "-n", c.ns, "-o", "jsonpath={.status.conditions[*].message}"); !strings.Contains(message, "did not have enough free storage") {
		t.Fatalf("the scheduler says %q", message)
	}
}
