package volume

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Keys with these prefixes describe one binding or one cluster, and would be wrong on another claim.
var notRestored = regexp.MustCompile(
	`^((pv|volume|volume\.beta|volume\.alpha)\.kubernetes\.io/|storage-provisioner/|addonmanager\.kubernetes\.io/mode)`)

// restorable returns the labels or annotations that a record keeps, or nil if there are none.
func restorable(all map[string]string) (kept map[string]string) {
	for key, value := range all {
		if describesSnapshot(key) || key == LabelBackup || !notRestored.MatchString(key) {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[key] = value
		}
	}
	return kept
}

// ForAnotherCluster returns the metadata with which a namespace or a class can be created again. A class does not
// become the default by that, since it would take the place of the other cluster's.
func ForAnotherCluster(object metav1.Object) metav1.ObjectMeta {
	annotations := restorable(object.GetAnnotations())
	delete(annotations, AnnDefault)
	delete(annotations, AnnBetaDefault)
	return metav1.ObjectMeta{Name: object.GetName(), Labels: restorable(object.GetLabels()), Annotations: annotations}
}

// restorableDataSource returns the data source that a restored claim needs in order to match its
// manifest: a populator's, a VolumeSnapshot, or a claim with an empty apiGroup or its own namespace spelt out. It
// returns nil if CloneOf is enough, and for a source that would have the restore refused.
func restorableDataSource(claim *v1.PersistentVolumeClaim) *v1.TypedObjectReference {
	switch source := dataSource(claim); {
	case needsPopulator(source), SourceSnapshot(claim) != "":
		return source
	case CloneOf(claim) == "", source.APIGroup == nil && source.Namespace == nil:
	case !isElsewhere(source, claim.Namespace):
		return source
	}
	return nil
}

// AnnSourceMetadata is on a snapshot, with the source's UID, labels and annotations.
//
// The value is JSON. If the snapshot had them as its own, the tool that manages the source could delete the snapshot.
const AnnSourceMetadata = "storage-provisioner/source-metadata"

// EncodeMetadata returns the value of AnnSourceMetadata for a snapshot of the claim.
func (c *Claim) EncodeMetadata() string {
	// Encoding strings cannot fail.
	encoded, _ := json.Marshal(metav1.ObjectMeta{UID: c.UID, Labels: c.Labels, Annotations: c.Annotations})
	return string(encoded)
}

// sourceMetadata is empty for a snapshot that was created from a manifest, and for any other claim.
func sourceMetadata(snapshot metav1.ObjectMeta) (source metav1.ObjectMeta) {
	_ = json.Unmarshal([]byte(snapshot.Annotations[AnnSourceMetadata]), &source)
	return source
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
		source := sourceMetadata(former)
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

// fieldManager is the name under which the API server records the writes of both agents and
// commands. It takes that name from their user agent.
const fieldManager = "storage-provisioner"

// restoreAnnotations ask for a restore and place it. They have no use once the claim is Bound.
var restoreAnnotations = []string{AnnRestoreFrom, AnnRestoreNode, AnnPlaced}

// NeedsTidying reports whether a claim is Bound and still has what a restore wrote on it. The claim
// must have its managed fields.
func NeedsTidying(claim *v1.PersistentVolumeClaim) bool {
	if claim.Status.Phase != v1.ClaimBound {
		return false
	}
	return slices.ContainsFunc(claim.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		// We own a claim's resources only if the restore command made it. That finds a claim whose annotation was
		// removed by hand.
		return isOurs(entry) && (metav1.HasAnnotation(claim.ObjectMeta, AnnRestoreFrom) || owns(entry, "resources"))
	})
}

// Tidy makes a restored claim an ordinary one. It removes the restore's annotations unless they are
// from the user's own manifest. It also gives up our ownership of the other fields, which would
// make each server-side apply that changes a label or the size, such as Helm's, fail with a conflict.
func Tidy(claim *v1.PersistentVolumeClaim) {
	for _, key := range restoreAnnotations {
		var ours, theirs bool
		for _, entry := range claim.ManagedFields {
			if owns(entry, key) {
				ours, theirs = ours || isOurs(entry), theirs || !isOurs(entry)
			}
		}
		if ours && !theirs {
			delete(claim.Annotations, key)
		}
	}
	// The other entries must stay. With none at all, the next apply would give every field to "before-first-apply", and
	// conflict with that.
	claim.ManagedFields = slices.DeleteFunc(claim.ManagedFields, isOurs)
}

func isOurs(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == fieldManager && entry.Subresource == ""
}

// owns reports whether an entry lists a field of that name, at any depth.
func owns(entry metav1.ManagedFieldsEntry, field string) bool {
	return entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+field+`"`))
}
