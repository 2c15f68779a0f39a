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
	only := func(key string) string {
		if values := allowedValues(pv, key); len(values) == 1 {
			return values[0]
		}
		return ""
	}
	return Location{cmp.Or(pv.Annotations[AnnNode], only(metav1.ObjectNameField)), only(v1.LabelHostname)}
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

// HasFinalizer reports whether a PV, a VolumeSnapshot or its content has our finalizer.
func HasFinalizer[T metav1.Object](object T) bool {
	return slices.Contains(object.GetFinalizers(), Finalizer)
}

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
	switch local := pv.Spec.Local; {
	case local != nil && Provisioner(pv) == SizedProvisioner:
		return path.Join("/", cmp.Or(pv.Annotations[AnnDirectory], strings.TrimSuffix(local.Path, SizedData)))
	case local != nil:
		return path.Join("/", local.Path)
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
