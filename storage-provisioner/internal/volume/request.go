package volume

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

// Request is a claim that can be met in full on a node.
type Request struct {
	claim *v1.PersistentVolumeClaim
	class *storagev1.StorageClass
	node  Node

	parameters
	mountOptions []string
}

// NewRequest checks a claim. Its error gives every cause of refusal, each with its cure.
func NewRequest(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass, node Node) (Request, error) {
	r := Request{claim: claim, class: class, node: node}
	classFaults := r.readClass()
	if faults := slices.Concat(claimFaults(claim), classFaults, r.placementFaults()); len(faults) > 0 {
		return Request{}, Refusal(strings.Join(faults, " "))
	}
	return r, nil
}

// Plain reports whether a claim asks for nothing that we, or other provisioners, may refuse.
func Plain(claim *v1.PersistentVolumeClaim) bool {
	return CheckClaim(claim) == nil && !HasOrigin(claim)
}

// CheckClaim returns the part of NewRequest's error that holds in any class and on any node.
func CheckClaim(claim *v1.PersistentVolumeClaim) error {
	if faults := claimFaults(claim); len(faults) > 0 {
		return Refusal(strings.Join(faults, " "))
	}
	return nil
}

func claimFaults(claim *v1.PersistentVolumeClaim) (faults []string) {
	spec := claim.Spec
	if ptr.Deref(spec.VolumeMode, "") == v1.PersistentVolumeBlock {
		faults = append(faults, "The claim asks for volumeMode Block, but volumes here are directories. "+
			"Make the claim again with volumeMode Filesystem, or use a class that has block devices.")
	}
	if s := spec.Selector; s != nil && len(s.MatchLabels)+len(s.MatchExpressions) > 0 {
		faults = append(faults, "The claim has a selector, which only an existing PV can match. "+
			"Make the claim again without spec.selector, or create a PV with those labels.")
	}
	faults = append(faults, originFaults(claim)...)
	if name := ptr.Deref(spec.VolumeAttributesClassName, ""); name != "" {
		faults = append(faults, fmt.Sprintf("The claim names the volume attributes class %s, which needs a CSI driver. "+
			"Make the claim again without spec.volumeAttributesClassName.", text.Quote(name)))
	}
	return faults
}

func (r *Request) readClass() (faults []string) {
	var badParameters, badOptions []string
	r.parameters, badParameters = parseParameters(r.class.Parameters, r.node.Roots)
	r.mountOptions, badOptions = parseMountOptions(r.class.MountOptions)
	if bad := slices.Concat(badParameters, badOptions); len(bad) > 0 {
		faults = append(faults, fmt.Sprintf("The class %q has %s. Make the class again with that put right; the claim then binds by itself.",
			r.class.Name, text.Some(bad, "; ")))
	}
	if len(r.class.MountOptions) > 0 && r.node.Hostname() == "" {
		faults = append(faults, fmt.Sprintf("The class %q has mountOptions, which work only on a PV that is pinned to a node, "+
			"and the provisioner does not know its node's hostname. Start it with --node-name, or make the class again without mountOptions.",
			r.class.Name))
	}
	return faults
}

func (r Request) placementFaults() []string {
	if selected := r.claim.Annotations[AnnSelectedNode]; selected != "" && r.node.Name != "" && selected != r.node.Name {
		return []string{fmt.Sprintf("The claim was sent to node %s, but this provisioner serves only node %q. "+
			"Install the full addon, which runs on every node, or make the claim again for a pod that runs on %[2]q.",
			text.Quote(selected), r.node.Name)}
	}
	// For a class that waits, the scheduler enforces the topologies.
	if !WaitsForPod(r.class) && !r.node.IsIn(r.class.AllowedTopologies) {
		return []string{fmt.Sprintf("The provisioner's node is not known to be in the allowedTopologies of class %q. "+
			"Make the class again without them, or with volumeBindingMode WaitForFirstConsumer.", r.class.Name)}
	}
	return nil
}

// Root returns the root that the volume belongs in.
func (r Request) Root() string { return r.root }

// In returns the request for a volume in another root: a restore stays on the disk that has its data.
func (r Request) In(root string) Request {
	r.root = root
	return r
}

// Reuses reports whether the claim is to have the directory that is already at its first path.
func (r Request) Reuses() bool { return r.reuse && !HasOrigin(r.claim) }

// Paths lists where the volume may go, relative to the root, best first.
func (r Request) Paths() []string { return r.pattern.paths(r.claim) }

// Access returns the directory's mode and owner. An ID that the class does not set is -1.
func (r Request) Access() (mode uint32, uid, gid int) { return r.mode, r.uid, r.gid }

// PV describes the volume at the absolute path dir. The library adds the claim reference and the
// class. The claim's labels are left off: with them, the addon manager might prune the PV.
func (r Request) PV(dir, rootID string) *v1.PersistentVolume {
	pv := &v1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: NameFor(r.claim), Annotations: map[string]string{AnnRootID: rootID, AnnRoot: r.root}},
		Spec: v1.PersistentVolumeSpec{
			AccessModes: r.claim.Spec.AccessModes,
			Capacity:    v1.ResourceList{v1.ResourceStorage: *r.claim.Spec.Resources.Requests.Storage()},
			VolumeMode:  new(v1.PersistentVolumeFilesystem),
		},
	}
	r.ApplyClass(pv)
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

// ApplyClass sets the fields of a PV that come from the class.
func (r Request) ApplyClass(pv *v1.PersistentVolume) {
	pv.Spec.PersistentVolumeReclaimPolicy = ptr.Deref(r.class.ReclaimPolicy, v1.PersistentVolumeReclaimDelete)
	pv.Spec.MountOptions = r.mountOptions
}

// Refusal gives cause and cure in whole sentences, for an event.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Refusef formats a Refusal.
func Refusef(format string, args ...any) error { return Refusal(fmt.Sprintf(format, args...)) }
