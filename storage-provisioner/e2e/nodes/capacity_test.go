//go:build linux

package nodes

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/storageprovisioner/storage-provisioner/storage-provisioner/e2e/fixture"
)

// placing is a cluster with sized volumes, whose nodes n1, n2 and so on have disks of those sizes.
func placing(t testing.TB, disks ...string) *Addon {
	c := NewAddon(t)
	for i, size := range disks {
		name := fmt.Sprint("n", i+1)
		c.AddNode(Node(name))
		c.Boot(name, WithDisk(size))
	}
	c.Install("--sized-volumes")
	for name := range c.Nodes {
		c.StartAgent(name)
	}
	awaitCapacities(c, "sized", len(disks))
	return c
}

func preferring(node string) func(*v1.Pod) {
	return func(pod *v1.Pod) {
		term := v1.NodeSelectorTerm{
			MatchExpressions: []v1.NodeSelectorRequirement{
				{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{node}},
			},
		}
		pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{
				{Weight: 100, Preference: term},
			},
		}}
	}
}

// capacities returns a class's objects by node.
func capacities(c *Addon, class string) map[string]*storagev1.CSIStorageCapacity {
	c.Helper()
	all, err := Admin.StorageV1().CSIStorageCapacities("kube-node-lease").List(Ctx,
		metav1.ListOptions{LabelSelector: OurLabel})
	c.Must(err)
	byNode := map[string]*storagev1.CSIStorageCapacity{}
	for _, object := range Pointers(all.Items) {
		if object.StorageClassName == class {
			byNode[object.NodeTopology.MatchLabels[v1.LabelHostname]] = object
		}
	}
	return byNode
}

func awaitCapacities(c *Addon, class string, count int) {
	c.Helper()
	c.Await(fmt.Sprint(count, " nodes offer capacity for ", class), func() bool {
		return len(capacities(c, class)) == count
	})
}

// wantPlaced waits until a claim's volume and the pod of its name are both on node.
func wantPlaced(c *Addon, node string, claim *PVC) *PV {
	c.Helper()
	volume := c.Bound(claim)
	if podNode := c.Scheduled(claim.Name); NodeOf(volume) != node || podNode != node {
		c.Fatalf("%s is on %s and its pod on %q, want %s", claim.Name, NodeOf(volume), podNode, node)
	}
	return volume
}

// versions changes with each write of a claim or a capacity.
func versions(c *Addon) string {
	c.Helper()
	return c.Kubectl("get", "pvc,csistoragecapacities", "-A", "-o", "jsonpath={.items[*].metadata.resourceVersion}")
}
