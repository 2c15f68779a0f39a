package volume

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// Request is a claim that can be met in full on a node.
type Request struct {
	claim *v1.PersistentVolumeClaim
	class *storagev1.StorageClass
	node  Node

	classSettings
}

// NewRequest checks a claim. Its error is a Problem that gives every cause of refusal, each with its cure.
func NewRequest(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass, node Node) (Request, error) {
	r := Request{claim: claim, class: class, node: node, classSettings: readClass(class, node)}
	if err := joinProblems(slices.Concat(claimProblems(claim, IsSized(class)), r.refusal(class), r.sizedProblem(), r.sharedProblem(), r.nodeProblems())); err != nil {
		return Request{}, err
	}
	return r, nil
}

// Plain reports whether a claim asks for nothing that we, or other provisioners, may refuse.
func Plain(claim *v1.PersistentVolumeClaim) bool {
	return claimProblems(claim, false) == nil && !HasOrigin(claim)
}

// CheckClaim returns the part of NewRequest's error that holds on any node, whatever the class's parameters.
func CheckClaim(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) error {
	return joinProblems(claimProblems(claim, IsSized(class)))
}

func claimProblems(claim *v1.PersistentVolumeClaim, sized bool) (problems []Problem) {
	spec := claim.Spec
	if IsBlock(claim) && !sized {
		problems = append(problems, Problemf(CodeUnsupportedClaim, "The claim asks for volumeMode Block, but the volumes of its class are directories.").
			WithCure("Create the claim again with volumeMode Filesystem, or with the class sized, which `storage-provisioner install --sized-volumes` adds."))
	}
	if SelectsPVs(claim) {
		problems = append(problems, Problemf(CodeUnsupportedClaim, "The claim has a selector, which only an existing PV can match.").
			WithCure("Create the claim again without spec.selector, or create a PV with the labels that the selector asks for."))
	}
	problems = append(problems, originProblems(claim)...)
	if name := ptr.Deref(spec.VolumeAttributesClassName, ""); name != "" {
		problems = append(problems, Problemf(CodeUnsupportedClaim, "The claim names the volume attributes class %s, which needs a CSI driver.", text.Quote(name)).
			WithCure("Create the claim again without spec.volumeAttributesClassName."))
	}
	return problems
}

func (r Request) nodeProblems() []Problem {
	if r.node.IsSharedClass(r.class) {
		return nil
	}
	if selected := r.claim.Annotations[AnnSelectedNode]; selected != "" && r.node.Name != "" && selected != r.node.Name {
		return []Problem{Problemf(CodeOtherNode, "The claim was scheduled to node %s, but this provisioner creates volumes only on node %q.", text.Quote(selected), r.node.Name).
			WithCure("Install the full addon, which runs on every node, or create the claim again for a pod that runs on %q.", r.node.Name)}
	}
	if problem, refused := r.topologyProblem(); refused {
		return []Problem{problem}
	}
	return nil
}

// topologyProblem leaves a class that waits for a pod to the scheduler, except for a claim that goes to its
// data whatever the scheduler chose. That claim is refused only if the node is known to be wrong.
func (r Request) topologyProblem() (problem Problem, refused bool) {
	topologies, followsData := r.class.AllowedTopologies, HasOrigin(r.claim)
	outside := r.node.IsOutside(topologies)
	switch {
	case r.node.IsIn(topologies), WaitsForPod(r.class) && (!outside || !followsData && !r.reuse):
		return Problem{}, false
	case !outside:
		cure := "Install the full addon, or recreate the StorageClass without allowedTopologies"
		if !followsData {
			cure += " or with volumeBindingMode WaitForFirstConsumer"
		}
		return Problemf(CodeNoSuitableNode, "The provisioner cannot read its node's labels, so it cannot tell whether the node is in the allowedTopologies of class %q.", r.class.Name).
			WithCure("%s.", cure), true
	case followsData:
		return Problemf(CodeNoSuitableNode, "A cloned or restored volume is created on the node that has the data, but node %s is not in the allowedTopologies of class %q.", r.node.Name, r.class.Name).
			WithCure("Create the claim again with a class that allows that node. " +
				"To get the data to another node, use `storage-provisioner move` on the source or the clone, or export the data and import it with --class."), true
	}
	return Problemf(CodeNoSuitableNode, "The provisioner's node, %s, is not in the allowedTopologies of class %q.", r.node.Name, r.class.Name).
		WithCure("Recreate the StorageClass with allowedTopologies that include that node, or run the full addon on a node that the class allows."), true
}

// Ignored returns a Problem that names the settings of the class and the claim which have no effect, or nil.
func (r Request) Ignored() error {
	var problems []Problem
	for _, err := range []error{r.ignoredIn(r.class), IgnoredInClaim(r.claim), r.ignoredForBlock()} {
		if err != nil {
			problems = append(problems, AsProblem(err))
		}
	}
	return joinProblems(problems)
}

// Root returns the root that the volume belongs in.
func (r Request) Root() string { return r.root }

// Reuses reports whether the claim is to have the directory that is already at its first path.
func (r Request) Reuses() bool { return r.reuse && !HasOrigin(r.claim) }

// Paths lists where the volume may go, relative to the root, best first.
func (r Request) Paths() []string {
	if r.Shared() {
		return r.pattern.uniquePaths(r.claim)
	}
	return r.pathsFor(r.claim)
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
			Capacity:                      v1.ResourceList{v1.ResourceStorage: *r.claim.Spec.Resources.Requests.Storage()},
			VolumeMode:                    new(v1.PersistentVolumeFilesystem),
			PersistentVolumeReclaimPolicy: ptr.Deref(r.class.ReclaimPolicy, v1.PersistentVolumeReclaimDelete),
			MountOptions:                  r.mountOptions,
		},
	}
	if r.Shared() {
		pv.Annotations[AnnShared], pv.Spec.Local, pv.Spec.NodeAffinity = "true", &v1.LocalVolumeSource{Path: dir}, sharedAffinity(r.class)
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
