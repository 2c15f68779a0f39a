package volume

import (
	"encoding/json"
	"regexp"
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

// AnnSourceMetadata has the labels and annotations of a snapshot's source, as JSON. If the snapshot
// had them as its own, the tool that manages the source could delete the snapshot.
const AnnSourceMetadata = "storage-provisioner/source-metadata"

// EncodeMetadata returns the value of AnnSourceMetadata for a snapshot of the claim.
func (c *Claim) EncodeMetadata() string {
	encoded, _ := json.Marshal(metav1.ObjectMeta{Labels: c.Labels, Annotations: c.Annotations}) // strings cannot fail
	return string(encoded)
}

// ownershipKey matches the labels and annotations by which a deployment tool recognises an object as its own.
// Such a tool prunes the objects that have them and are not in its manifests.
var ownershipKey = regexp.MustCompile(`^(` +
	`app\.kubernetes\.io/(instance|managed-by)|release|heritage|chart|` + // Helm's conventions, and Argo CD's default
	`kubectl\.kubernetes\.io/last-applied-configuration|config\.k8s\.io/owning-inventory|` +
	`(.*\.)?(helm\.sh|argoproj\.io|fluxcd\.io|applyset\.kubernetes\.io|objectset\.rio\.cattle\.io|kapp\.k14s\.io|` +
	`config(management|sync)\.gke\.io|kubecfg\.ksonnet\.io|tanka\.dev|skaffold\.dev|timoni\.sh|werf\.io)/.*)$`)

// RestoreMetadata gives a claim the labels and annotations of a former claim that it lacks, and reports
// whether there were any. A former claim with no namespace is taken to be of the claim's own.
// Under another name or in another namespace, no deployment tool owns the claim. Under another name, a
// snapshot is an ordinary claim, and under its source's name it takes the source's place.
func RestoreMetadata(claim *v1.PersistentVolumeClaim, former metav1.ObjectMeta) (changed bool) {
	renamed, relocated := claim.Name != former.Name, former.Namespace != "" && former.Namespace != claim.Namespace
	if renamed && claim.Name == former.Annotations[AnnSnapshotOf] {
		var source metav1.ObjectMeta
		_ = json.Unmarshal([]byte(former.Annotations[AnnSourceMetadata]), &source) // it may be missing
		source.Namespace, source.Name = former.Namespace, claim.Name
		changed = RestoreMetadata(claim, source)
	}
	restore := func(own, from map[string]string, set func(meta *metav1.ObjectMeta, key, value string)) {
		for key, value := range restorable(from) {
			isForeign := renamed && describesSnapshot(key) || (renamed || relocated) && ownershipKey.MatchString(key)
			if _, has := own[key]; !has && !isForeign {
				set(&claim.ObjectMeta, key, value)
				changed = true
			}
		}
	}
	restore(claim.Labels, former.Labels, metav1.SetMetaDataLabel)
	restore(claim.Annotations, former.Annotations, metav1.SetMetaDataAnnotation)
	return changed
}
