package volume

import (
	"bytes"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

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
		// We own a claim's resources only if the restore command made it. That finds a claim whose annotation was removed by hand.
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
	// The other entries must stay. With none at all, the next apply would give every field to "before-first-apply", and conflict with that.
	claim.ManagedFields = slices.DeleteFunc(claim.ManagedFields, isOurs)
}

func isOurs(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == fieldManager && entry.Subresource == ""
}

// owns reports whether an entry lists a field of that name, at any depth.
func owns(entry metav1.ManagedFieldsEntry, field string) bool {
	return entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+field+`"`))
}
