package volume

import (
	"cmp"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// Provisioner returns the name under which a PV was provisioned, or "" if it is hand-made.
func Provisioner(pv *v1.PersistentVolume) string { return pv.Annotations[AnnProvisionedBy] }

// Location is the node that a PV names. The PVs of minikube's provisioner name none.
type Location struct{ Name, Hostname string }

// LocationOf reads our annotation, and the PV's affinity if that allows exactly one hostname or node name.
func LocationOf(pv *v1.PersistentVolume) Location {
	if pv.Annotations[AnnShared] != "" {
		return Location{}
	}
	only := func(values []string) string {
		if len(values) != 1 {
			return ""
		}
		return values[0]
	}
	return Location{
		cmp.Or(pv.Annotations[AnnNode], only(allowedValues(pv, metav1.ObjectNameField))),
		only(allowedValues(pv, v1.LabelHostname)),
	}
}

// allowedValues returns nil unless every term of a PV's affinity lists values for a label, or for the field of the
// node's name.
func allowedValues(pv *v1.PersistentVolume, key string) (values []string) {
	if pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return nil
	}
	for _, term := range pv.Spec.NodeAffinity.Required.NodeSelectorTerms {
		needs := term.MatchExpressions
		if key == metav1.ObjectNameField {
			needs = term.MatchFields
		}
		i := slices.IndexFunc(needs, func(r v1.NodeSelectorRequirement) bool {
			return r.Key == key && r.Operator == v1.NodeSelectorOpIn
		})
		if i < 0 {
			return nil
		}
		values = append(values, needs[i].Values...)
	}
	return values
}

// createsPath reports whether a pod gets an empty directory, and does not wait, if a PV's path is missing.
// With no type the container runtime creates it.
func createsPath(pv *v1.PersistentVolume) bool {
	source := pv.Spec.HostPath
	return source != nil && (ptr.Deref(source.Type, "") == "" || *source.Type == v1.HostPathDirectoryOrCreate)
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

// RemoveFinalizerCommand returns the command that takes our finalizer, and no other, off a PV.
func RemoveFinalizerCommand(name string) string {
	return `kubectl patch pv ` + name + ` -p '{"metadata":{"$deleteFromPrimitiveList/finalizers":["` + Finalizer +
		`"]}}'`
}

// RootID returns the ID of the root that a PV was made on, or "" if we did not make the PV.
func RootID(pv *v1.PersistentVolume) string { return pv.Annotations[AnnRootID] }

// Dir returns the clean absolute path that a PV points at on a node, or "" if it is of another kind.
// For a sized volume it returns the directory that has the image, which is the path in the volume's record.
func Dir(pv *v1.PersistentVolume) string {
	switch sized := Provisioner(pv) == SizedProvisioner && pv.Spec.Local != nil; {
	case sized && pv.Annotations[AnnDirectory] != "":
		return path.Join("/", pv.Annotations[AnnDirectory])
	case sized:
		return path.Join("/", strings.TrimSuffix(pv.Spec.Local.Path, SizedData))
	case pv.Spec.Local != nil:
		return path.Join("/", pv.Spec.Local.Path)
	case pv.Spec.HostPath != nil:
		return path.Join("/", pv.Spec.HostPath.Path)
	}
	return ""
}

// Within returns dir relative to root, if a volume could be there. Both must be clean.
func Within(root, dir string) (relative string, ok bool) {
	relative, ok = strings.CutPrefix(dir, root+"/")
	return relative, ok && !strings.HasPrefix(relative, ".")
}
