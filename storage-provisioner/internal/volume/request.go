package volume

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

const (
	maxFileName    = 255
	shortUIDLength = 8
	maxNamesShown  = 5
)

// Request is a claim that can be met in full on a node.
type Request struct {
	claim *v1.PersistentVolumeClaim
	class *storagev1.StorageClass
	node  Node
}

// NewRequest checks a claim. Its error gives every cause of refusal, each with its cure.
func NewRequest(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass, node Node) (Request, error) {
	r := Request{claim: claim, class: class, node: node}
	if faults := slices.Concat(r.claimFaults(), r.classFaults(), r.placementFaults()); len(faults) > 0 {
		return Request{}, errors.New(strings.Join(faults, " "))
	}
	return r, nil
}

func (r Request) claimFaults() (faults []string) {
	spec := r.claim.Spec
	if ptr.Deref(spec.VolumeMode, "") == v1.PersistentVolumeBlock {
		faults = append(faults, "The claim asks for volumeMode Block, but volumes here are directories. "+
			"Make the claim again with volumeMode Filesystem, or use a class that has block devices.")
	}
	if s := spec.Selector; s != nil && len(s.MatchLabels)+len(s.MatchExpressions) > 0 {
		faults = append(faults, "The claim has a selector, which only an existing PV can match. "+
			"Make the claim again without spec.selector, or create a PV with those labels.")
	}
	if source := dataSource(spec); source != "" {
		faults = append(faults, fmt.Sprintf("The claim has a data source (%s), but only empty volumes can be made. "+
			"Make the claim again without spec.dataSource and spec.dataSourceRef, and copy the data in.", source))
	}
	if name := ptr.Deref(spec.VolumeAttributesClassName, ""); name != "" {
		faults = append(faults, fmt.Sprintf("The claim names the volume attributes class %s, which needs a CSI driver. "+
			"Make the claim again without spec.volumeAttributesClassName.", quote(name)))
	}
	return faults
}

func dataSource(spec v1.PersistentVolumeClaimSpec) string {
	switch {
	case spec.DataSourceRef != nil:
		return quote(spec.DataSourceRef.Kind + "/" + spec.DataSourceRef.Name)
	case spec.DataSource != nil:
		return quote(spec.DataSource.Kind + "/" + spec.DataSource.Name)
	}
	return ""
}

func (r Request) classFaults() (faults []string) {
	if len(r.class.Parameters) > 0 {
		faults = append(faults, fmt.Sprintf("The class %q has the unknown parameter %s; this provisioner takes none. "+
			"Make the class again without parameters.", r.class.Name, quoteSome(slices.Sorted(maps.Keys(r.class.Parameters)))))
	}
	if len(r.class.MountOptions) > 0 && r.node.Hostname() == "" {
		faults = append(faults, fmt.Sprintf("The class %q has mountOptions, which work only on a PV that is pinned to a node, "+
			"and the provisioner does not know its node's hostname. Start it with --node-name, or make the class again without mountOptions.",
			r.class.Name))
	}
	return faults
}

func (r Request) placementFaults() []string {
	if selected := r.claim.Annotations[annSelectedNode]; selected != "" && r.node.Name != "" && selected != r.node.Name {
		return []string{fmt.Sprintf("The claim was sent to node %s, but this provisioner serves only node %q. "+
			"Install the full addon, which runs on every node, or make the claim again for a pod that runs on %[2]q.",
			quote(selected), r.node.Name)}
	}
	// For a class that waits, the scheduler enforces the topologies.
	waits := ptr.Deref(r.class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
	if !waits && !r.node.isIn(r.class.AllowedTopologies) {
		return []string{fmt.Sprintf("The provisioner's node is not known to be in the allowedTopologies of class %q. "+
			"Make the class again without them, or with volumeBindingMode WaitForFirstConsumer.", r.class.Name)}
	}
	return nil
}

// quote keeps a user's text short and free of control characters.
func quote(text string) string { return fmt.Sprintf("%.120q", text) }

func quoteSome(names []string) string {
	var shown []string
	for _, name := range names[:min(len(names), maxNamesShown)] {
		shown = append(shown, quote(name))
	}
	if more := len(names) - len(shown); more > 0 {
		shown = append(shown, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(shown, ", ")
}

// Paths lists where the volume may go, relative to the root, best first. No claim's name has an
// underscore, so a later path never takes another claim's first choice.
func (r Request) Paths() []string {
	name, uid := r.claim.Name, string(r.claim.UID)
	var paths []string
	for _, suffix := range []string{"", "_" + uid[:min(len(uid), shortUIDLength)], "_" + uid} {
		paths = append(paths, r.claim.Namespace+"/"+name[:min(len(name), maxFileName-len(suffix))]+suffix)
	}
	return paths
}

// PV describes the volume at the absolute path dir. The library adds the claim reference and the
// class. The claim's labels are left off: with them, the addon manager might prune the PV.
func (r Request) PV(dir, rootID string) *v1.PersistentVolume {
	pv := &v1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: NameFor(r.claim), Annotations: map[string]string{AnnRootID: rootID}},
		Spec: v1.PersistentVolumeSpec{
			AccessModes: r.claim.Spec.AccessModes,
			Capacity:    v1.ResourceList{v1.ResourceStorage: *r.claim.Spec.Resources.Requests.Storage()},
			VolumeMode:  new(v1.PersistentVolumeFilesystem),
		},
	}
	r.ApplyClass(pv)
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
	pv.Spec.MountOptions = r.class.MountOptions
}
