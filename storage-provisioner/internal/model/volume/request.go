package volume

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// Request is a claim that can be met in full on a node.
type Request struct {
	claim *v1.PersistentVolumeClaim
	class *storagev1.StorageClass
	node  Node

	parameters
	mountOptions     []string
	refused, ignored []unmet // the class's settings that cannot be honoured
}

// NewRequest checks a claim. Its error is a Problem that gives every cause of refusal, each with its cure.
func NewRequest(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass, node Node) (Request, error) {
	r := readClass(class, node)
	r.claim = claim
	if err := joinProblems(CheckClaim(claim, class), r.refusal(), r.sizedProblem(), r.sharedProblem(),
		r.nodeProblem()); err != nil {
		return Request{}, err
	}
	return r, nil
}

// Plain reports whether a claim asks for nothing that we, or other provisioners, may refuse.
func Plain(claim *v1.PersistentVolumeClaim) bool {
	return CheckClaim(claim, &storagev1.StorageClass{}) == nil && !HasOrigin(claim)
}

// CheckClaim returns the part of NewRequest's error that holds on any node, whatever the class's parameters.
func CheckClaim(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) (err error) {
	refuse := func(cause, cure string, args ...any) {
		err = joinProblems(err, Problem{CodeUnsupportedClaim, fmt.Sprintf(cause, args...), cure})
	}
	if IsBlock(claim) && !IsSized(class) {
		refuse("The claim asks for volumeMode Block, but the volumes of its class are directories.",
			"Create the claim again with volumeMode Filesystem, or with the class sized, which `storage-provisioner install --sized-volumes` adds.")
	}
	if SelectsPVs(claim) {
		refuse("The claim has a selector, which only an existing PV can match.",
			"Create the claim again without spec.selector, or create a PV with the labels that the selector asks for.")
	}
	typed, restores := claim.Annotations[AnnRestoreFrom]
	switch source := dataSource(claim); {
	case source == nil, restores && needsPopulator(source):
	case isElsewhere(source, claim.Namespace):
		refuse("The claim's data source is in namespace %s, and a claim cannot be cloned into another namespace.",
			"Create the clone in the source's namespace.", text.Quote(*source.Namespace))
	case AwaitsSnapshot(claim):
		refuse("The claim's data source is a VolumeSnapshot, but the agents run without --volume-snapshots.",
			"Run `storage-provisioner install --volume-snapshots`. On minikube, run `minikube addons disable storage-provisioner` first.")
	case CloneOf(claim)+SourceSnapshot(claim) == "":
		refuse("The claim has the data source %s, but only another claim or a VolumeSnapshot of the apiGroup %s is supported.",
			"Create the claim again with such a source, or with none, and copy the data into it yourself.",
			text.Quote(source.Kind+"/"+source.Name), SnapshotGroup)
	}
	var misspelt string
	for key := range claim.Annotations {
		if text.Near(key, AnnRestoreFrom) {
			misspelt = max(misspelt, key)
		}
	}
	if restores && validation.IsDNS1123Subdomain(OriginOf(claim).Restore) != nil {
		refuse("The annotation %s has the invalid value %s.",
			"The value must be the name of a deleted claim in this namespace, or the name of that claim's PV. "+
				"Data cannot be restored from another namespace. Correct the annotation, or remove it to get an empty volume.",
			AnnRestoreFrom, text.Quote(typed))
	} else if !restores && misspelt != "" {
		refuse("The annotation %s looks like a misspelling of %s.",
			"Correct the annotation, or remove it to get an empty volume.", text.Quote(misspelt), AnnRestoreFrom)
	}
	if name := ptr.Deref(claim.Spec.VolumeAttributesClassName, ""); name != "" {
		refuse("The claim names the volume attributes class %s, which needs a CSI driver.",
			"Create the claim again without spec.volumeAttributesClassName.", text.Quote(name))
	}
	return err
}

// nodeProblem leaves the topology of a class that waits for a pod to the scheduler, except for a claim that goes to its
// data whatever the scheduler chose. That claim is refused only if the node is known to be wrong.
func (r Request) nodeProblem() error {
	node, class, selected := r.node, r.class, r.claim.Annotations[AnnSelectedNode]
	outside, followsData := node.IsOutside(class.AllowedTopologies), HasOrigin(r.claim)
	switch dataIsOutside := outside && (followsData || r.reuse); {
	case node.IsSharedClass(class):
		return nil
	case selected != "" && node.Name != "" && selected != node.Name:
		return Problemf(CodeOtherNode,
			"The claim was scheduled to node %s, but this provisioner creates volumes only on node %q.",
			text.Quote(selected), node.Name).
			WithCure("Install the full addon, which runs on every node, or create the claim again for a pod that runs on %q.",
				node.Name)
	case node.IsIn(class.AllowedTopologies), WaitsForPod(class) && !dataIsOutside:
		return nil
	case !outside:
		cure := "Install the full addon, or recreate the StorageClass without allowedTopologies"
		if !followsData {
			cure += " or with volumeBindingMode WaitForFirstConsumer"
		}
		return Problemf(CodeNoSuitableNode,
			"The provisioner cannot read its node's labels, so it cannot tell whether the node is in the allowedTopologies of class %q.",
			class.Name).
			WithCure("%s.", cure)
	case followsData:
		return Problemf(CodeNoSuitableNode,
			"A cloned or restored volume is created on the node that has the data, but node %s is not in the allowedTopologies of class %q.",
			node.Name, class.Name).
			WithCure("Create the claim again with a class that allows that node. " +
				"To get the data to another node, use `storage-provisioner move` on the source or the clone, or export the data and import it with --class.")
	}
	return Problemf(CodeNoSuitableNode, "The provisioner's node, %s, is not in the allowedTopologies of class %q.",
		node.Name, class.Name).
		WithCure("Recreate the StorageClass with allowedTopologies that include that node, or run the full addon on a node that the class allows.")
}

// Ignored returns a Problem that names the settings of the class and the claim which have no effect, or nil.
func (r Request) Ignored() error {
	return joinProblems(r.ignoredInClass(), IgnoredInClaim(r.claim), r.ignoredForBlock())
}

// Root returns the root that the volume belongs in.
func (r Request) Root() string { return r.root }

// Reuses reports whether the claim is to have the directory that is already at its first path.
func (r Request) Reuses() bool { return r.reuse && !HasOrigin(r.claim) }

// Paths lists where the volume may go, relative to the root, best first.
func (r Request) Paths() []string {
	if r.Shared() {
		return r.pattern.uniquePaths(MetaOf(r.claim))
	}
	return r.pathsFor(MetaOf(r.claim))
}

// SetsMode reports whether the class asks for another mode than the usual one.
func (r Request) SetsMode() bool { return r.mode != defaultMode }

// Access returns the directory's mode and owner. An ID that the class does not set is -1.
func (r Request) Access() (mode uint32, uid, gid int) { return r.mode, r.uid, r.gid }

// Image returns what a new volume is to be made of.
func (r Request) Image() Image { return ImageFor(r.claim, r.class) }

// PV describes the directory volume at a path in a root, which for a restore is the root that has the data.
// The claim's labels are left off: with them, the addon manager might prune the PV.
func (r Request) PV(root, rootID, relative string) *v1.PersistentVolume {
	dir := root + "/" + relative
	pv := &v1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name:        NameFor(r.claim),
			Annotations: map[string]string{AnnRootID: rootID, AnnRoot: root, AnnProvisionedBy: r.class.Provisioner},
		},
		Spec: v1.PersistentVolumeSpec{
			StorageClassName:              r.class.Name,
			AccessModes:                   r.claim.Spec.AccessModes,
			Capacity:                      v1.ResourceList{v1.ResourceStorage: *Requested(r.claim)},
			VolumeMode:                    new(v1.PersistentVolumeFilesystem),
			PersistentVolumeReclaimPolicy: ptr.Deref(r.class.ReclaimPolicy, v1.PersistentVolumeReclaimDelete),
			MountOptions:                  r.mountOptions,
		},
	}
	if r.Shared() {
		pv.Annotations[AnnShared], pv.Spec.Local, pv.Spec.NodeAffinity = "true", &v1.LocalVolumeSource{Path: dir},
			sharedAffinity(r.class)
		return pv
	}
	if r.node.Name != "" {
		pv.Annotations[AnnNode] = r.node.Name
	}
	if r.node.Hostname() == "" {
		// With this type, a pod on the wrong node fails to start and is not given an empty directory.
		pv.Spec.HostPath = &v1.HostPathVolumeSource{Path: dir, Type: new(v1.HostPathDirectory)}
	} else {
		pv.Spec.Local = &v1.LocalVolumeSource{Path: dir}
		pv.Spec.NodeAffinity = r.node.affinity()
	}
	return pv
}
