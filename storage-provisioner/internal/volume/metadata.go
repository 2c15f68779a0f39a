package volume

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Keys with these prefixes describe one binding or one cluster, and would be wrong on another claim.
var notRestored = []string{
	"pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/", "volume.alpha.kubernetes.io/",
	"storage-provisioner/", "addonmanager.kubernetes.io/mode",
}

// restorable returns the labels or annotations that a record keeps, or nil if there are none.
func restorable(all map[string]string) (kept map[string]string) {
	for key, value := range all {
		if describesSnapshot(key) || !slices.ContainsFunc(notRestored, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[key] = value
		}
	}
	return kept
}

// restorableDataSource returns the data source that a restored claim needs in order to match its
// manifest: a populator's, or a claim with an empty apiGroup or its own namespace spelt out. It
// returns nil if CloneOf is enough, and for a source that would have the restore refused.
func restorableDataSource(claim *v1.PersistentVolumeClaim) *v1.TypedObjectReference {
	switch source := dataSource(claim.Spec); {
	case needsPopulator(source):
		return source
	case CloneOf(claim) == "", source.APIGroup == nil && source.Namespace == nil:
	case source.Namespace == nil, *source.Namespace == "", *source.Namespace == claim.Namespace:
		return source
	}
	return nil
}

// RestoreMetadata gives a claim the labels and annotations of a former claim that it lacks, and
// reports whether there were any.
func RestoreMetadata(claim *v1.PersistentVolumeClaim, former metav1.ObjectMeta) (changed bool) {
	for key, value := range restorable(former.Labels) {
		if !metav1.HasLabel(claim.ObjectMeta, key) {
			metav1.SetMetaDataLabel(&claim.ObjectMeta, key, value)
			changed = true
		}
	}
	for key, value := range restorable(former.Annotations) {
		// The manifest that kubectl last applied contains the former claim's name. Under another name, a snapshot is an ordinary claim.
		if !metav1.HasAnnotation(claim.ObjectMeta, key) && (key != v1.LastAppliedConfigAnnotation && !describesSnapshot(key) || claim.Name == former.Name) {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, key, value)
			changed = true
		}
	}
	return changed
}
