package volume

import (
	"cmp"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// Reclaimable reports whether a PV is one of ours, or of minikube's own provisioner, whose claim
// is gone and whose policy is to delete the data.
func Reclaimable(pv *v1.PersistentVolume) bool {
	return Serves(Provisioner(pv)) &&
		pv.Status.Phase == v1.VolumeReleased &&
		pv.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimDelete
}

// Provisioner returns the name under which a PV was provisioned, or "" if it is hand-made.
func Provisioner(pv *v1.PersistentVolume) string { return pv.Annotations[annProvisionedBy] }

// Location is what a PV says of its node. The old provisioner's PVs say nothing.
type Location struct{ Name, Hostname string }

// LocationOf goes by an affinity only if that names one hostname.
func LocationOf(pv *v1.PersistentVolume) Location {
	location := Location{Name: pv.Annotations[AnnNode]}
	if affinity := pv.Spec.NodeAffinity; affinity != nil && affinity.Required != nil && len(affinity.Required.NodeSelectorTerms) == 1 {
		for _, r := range affinity.Required.NodeSelectorTerms[0].MatchExpressions {
			if r.Key == v1.LabelHostname && r.Operator == v1.NodeSelectorOpIn && len(r.Values) == 1 {
				location.Hostname = r.Values[0]
			}
		}
	}
	return location
}

// Unknown reports whether the data could be on any node.
func (l Location) Unknown() bool { return l == Location{} }

// Is reports whether the location is that node, by either of its names.
func (l Location) Is(node Node) bool {
	return l.Name != "" && l.Name == node.Name || l.Hostname != "" && l.Hostname == node.Hostname()
}

// String returns the best name that there is for the node.
func (l Location) String() string { return cmp.Or(l.Name, l.Hostname) }

// HasFinalizer reports whether a PV has our finalizer.
func HasFinalizer(pv *v1.PersistentVolume) bool { return slices.Contains(pv.Finalizers, Finalizer) }

// OtherFinalizers returns a PV's finalizers without ours.
func OtherFinalizers(pv *v1.PersistentVolume) []string {
	return slices.DeleteFunc(slices.Clone(pv.Finalizers), func(name string) bool { return name == Finalizer })
}

// RemoveFinalizerCommand returns the command that takes our finalizer, and no other, off a PV.
func RemoveFinalizerCommand(name string) string {
	return `kubectl patch pv ` + name + ` -p '{"metadata":{"$deleteFromPrimitiveList/finalizers":["` + Finalizer + `"]}}'`
}

// RootID returns the ID of the root that a PV was made on, or "" if we did not make the PV.
func RootID(pv *v1.PersistentVolume) string { return pv.Annotations[AnnRootID] }

// Dir returns the clean absolute path that a PV points at on a node, or "" if it is of another kind.
func Dir(pv *v1.PersistentVolume) string {
	switch {
	case pv.Spec.Local != nil:
		return absolute(pv.Spec.Local.Path)
	case pv.Spec.HostPath != nil:
		return absolute(pv.Spec.HostPath.Path)
	}
	return ""
}

// absolute allocates nothing for a path that is already as it should be.
func absolute(dir string) string {
	if !path.IsAbs(dir) {
		dir = "/" + dir
	}
	return path.Clean(dir)
}

// Within returns dir relative to root, if a volume could be there. Both must be clean.
func Within(root, dir string) (relative string, ok bool) {
	relative, ok = strings.CutPrefix(dir, root+"/")
	return relative, ok && !strings.HasPrefix(relative, ".")
}
