package volume

import (
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

// The marks of the shared root.
const (
	// On a PV in the shared root, which belongs to no node.
	AnnShared = "storage-provisioner/shared"
	// A label that you put on a Node which is not meant to have the shared storage.
	LabelNoSharedRoot = "storage-provisioner/no-shared-root"
)

func (s Setup) isSharedRoot(root string) bool { return root != "" && root == s.SharedRoot }

// IsSharedClass reports whether a class's volumes belong in the shared root.
func (s Setup) IsSharedClass(class *storagev1.StorageClass) bool {
	return class.Provisioner == SharedProvisioner ||
		s.SharedRoot != "" && parseParameters(class, Node{Setup: s}).root == s.SharedRoot
}

// IsSharedPV also goes by the path, because the PVs of other provisioners and hand-made ones lack our annotation.
func (s Setup) IsSharedPV(pv *v1.PersistentVolume) bool {
	_, within := Within(s.SharedRoot, Dir(pv))
	return pv.Annotations[AnnShared] != "" || s.SharedRoot != "" && within
}

// Shared reports whether the volume belongs in the shared root.
func (r Request) Shared() bool { return r.node.isSharedRoot(r.root) }

// SharedRootOff is the Problem of a claim or a PV that needs the shared root, when the agents have none.
func SharedRootOff() Problem {
	return Problemf(CodeSharedRootOff, "The volume needs a shared root, but the agents run without --shared-root.").
		WithCure("Mount the same storage at the same path on every node, and run `storage-provisioner install --shared-root PATH`. On minikube, run `minikube addons disable storage-provisioner` first.")
}

// CrossesSharedRoot is the Problem of a clone or a restore whose data and class are not both in the shared root, or
// both on a node.
func CrossesSharedRoot(dataIsShared bool) Problem {
	data, class, other := "on a node's own disk", "in the shared root", "local"
	if dataIsShared {
		data, class, other = class, data, "shared"
	}
	return Problemf(CodeSourceUnusable, "The data is %s, but the volumes of the claim's class are %s.", data, class).
		WithCure("Create the claim again with a class such as %s. To change the class, use `storage-provisioner export`, and import the archive with --class.",
			other)
}

// sharedProblem refuses what the shared root cannot give.
func (r Request) sharedProblem() error {
	invalid := func(cause, cure string) error {
		return Problemf(CodeInvalidClass, "The class %q "+cause+".", r.class.Name).
			WithCure("Delete the StorageClass and recreate it %s.", cure)
	}
	switch needsShared := r.class.Provisioner == SharedProvisioner; {
	case needsShared && r.node.SharedRoot == "":
		return SharedRootOff()
	case needsShared && r.root != "" && !r.Shared():
		return invalid("is for the shared root, but its parameter root names another root",
			"without the parameter root")
	case !r.Shared():
	case IsSized(r.class):
		return invalid(
			"creates sized volumes in the shared root, but a sized volume is corrupted if two nodes mount it at once",
			"with a root on the nodes' own disks, or use the class shared")
	case r.reuse:
		return invalid("has the parameter reuse, but paths in the shared root are never reused",
			"without reuse, and use `storage-provisioner restore` to get earlier data back")
	}
	return nil
}

// sharedAffinity matches every node that a class allows, unless the node has LabelNoSharedRoot. A local PV must have an
// affinity.
func sharedAffinity(class *storagev1.StorageClass) *v1.VolumeNodeAffinity {
	topologies, selector := class.AllowedTopologies, &v1.NodeSelector{}
	if len(topologies) == 0 {
		topologies = []v1.TopologySelectorTerm{{}}
	}
	for _, topology := range topologies {
		needs := []v1.NodeSelectorRequirement{{Key: LabelNoSharedRoot, Operator: v1.NodeSelectorOpDoesNotExist}}
		for _, label := range topology.MatchLabelExpressions {
			needs = append(needs,
				v1.NodeSelectorRequirement{Key: label.Key, Operator: v1.NodeSelectorOpIn, Values: label.Values})
		}
		selector.NodeSelectorTerms = append(selector.NodeSelectorTerms, v1.NodeSelectorTerm{MatchExpressions: needs})
	}
	return &v1.VolumeNodeAffinity{Required: selector}
}

// NodeName returns the node that the volume's record names, which for the shared root is none.
func (r Request) NodeName() string {
	if r.Shared() {
		return ""
	}
	return r.node.Name
}

// AwaitsSearch reports whether a restore into the shared root has to wait for the leader. Only the leader can tell
// whether a node has newer data of that name, or which claim holds a VolumeSnapshot's data.
func AwaitsSearch(claim *v1.PersistentVolumeClaim) bool {
	_, decided := Placed(claim)
	return OriginOf(claim).Restore != "" && !decided || AwaitsSnapshot(claim)
}
