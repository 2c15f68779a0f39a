//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// placing is a cluster with sized volumes, whose nodes n1, n2 and so on have disks of those sizes.
func placing(t testing.TB, disks ...string) *addon {
	c := newAddon(t)
	for i, size := range disks {
		name := fmt.Sprint("n", i+1)
		c.addNode(node(name))
		c.boot(name, withDisk(size))
	}
	c.install("--sized-volumes")
	for name := range c.nodes {
		c.startAgent(name)
	}
	c.awaitCapacities("sized", len(disks))
	return c
}

func placedByRoom(parameters map[string]string) func(*storagev1.StorageClass) {
	return func(class *storagev1.StorageClass) {
		class.Provisioner, class.Parameters = "sized.storage-provisioner", parameters
	}
}

func preferring(node string) func(*v1.Pod) {
	return func(pod *v1.Pod) {
		term := v1.NodeSelectorTerm{MatchExpressions: []v1.NodeSelectorRequirement{{Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{node}}}}
		pod.Spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []v1.PreferredSchedulingTerm{{Weight: 100, Preference: term}},
		}}
	}
}

// capacities returns a class's objects by node.
func (c *addon) capacities(class string) map[string]*storagev1.CSIStorageCapacity {
	c.Helper()
	all, err := admin.StorageV1().CSIStorageCapacities("kube-node-lease").List(ctx, metav1.ListOptions{LabelSelector: ourLabel})
	c.must(err)
	byNode := map[string]*storagev1.CSIStorageCapacity{}
	for _, object := range pointers(all.Items) {
		if object.StorageClassName == class {
			byNode[object.NodeTopology.MatchLabels[v1.LabelHostname]] = object
		}
	}
	return byNode
}

func (c *addon) awaitCapacities(class string, count int) {
	c.Helper()
	c.await(fmt.Sprint(count, " nodes offer capacity for ", class), func() bool { return len(c.capacities(class)) == count })
}

// awaitNodeWarning looks for the event under the UID that the kubelet would give, which is the node's name.
func (c *addon) awaitNodeWarning(node, part string) {
	c.Helper()
	c.await(node+" has a warning with "+part, func() bool {
		events, err := admin.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.uid=" + node})
		c.must(err)
		return slices.ContainsFunc(events.Items, func(event v1.Event) bool { return strings.Contains(event.Message, part) })
	})
}

// wantPlaced waits until a claim's volume and the pod of its name are both on node.
func (c *addon) wantPlaced(node string, claim *pvc) *pv {
	c.Helper()
	volume := c.bound(claim)
	if podNode := c.scheduled(claim.Name); nodeOf(volume) != node || podNode != node {
		c.Fatalf("%s is on %s and its pod on %q, want %s", claim.Name, nodeOf(volume), podNode, node)
	}
	return volume
}

// versions changes with each write of a claim or a capacity.
func (c *addon) versions() string {
	c.Helper()
	return c.kubectl("get", "pvc,csistoragecapacities", "-A", "-o", "jsonpath={.items[*].metadata.resourceVersion}")
}
