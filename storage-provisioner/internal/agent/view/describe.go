//go:build linux

package view

import (
	"cmp"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// DescribeClaim returns what a record keeps of a claim, which is enough to make the claim again.
func DescribeClaim(claim *volume.Claim, node, retention string) store.Claim {
	size := claim.Request // String writes to its receiver
	described := store.Claim{
		Namespace: claim.Namespace, Name: claim.Name, UID: string(claim.UID), Size: size.String(),
		Class: claim.Class, ClassInAnnotation: claim.ClassInAnnotation, CloneOf: claim.CloneOf, DataSourceRef: (*store.DataSource)(claim.DataSourceRef),
		Labels: claim.Labels, Annotations: claim.Annotations, TrashRetention: retention, Node: node, Created: claim.Created,
	}
	for _, mode := range claim.Modes {
		described.AccessModes = append(described.AccessModes, string(mode))
	}
	return described
}

// CurrentClaim returns what a PV's record should say of its claim, given what it says now. The claim
// may have been resized or labelled, or an administrator may have bound the PV to another claim.
func (v *View) CurrentClaim(pv *volume.PV, recorded store.Claim) store.Claim {
	if !pv.Shared {
		recorded.Node = cmp.Or(v.node.Name, recorded.Node)
	}
	if recorded.Retain = !pv.DeletePolicy; pv.Claim.UID == "" {
		return recorded
	}
	if class := v.OurClass(pv.Class); class != nil {
		recorded.TrashRetention = volume.RetentionOf(class)
	}
	claim := v.BoundClaim(pv)
	if deleted := v.History(pv.Name).DeletedClaim; deleted != nil && deleted.UID == pv.Claim.UID {
		claim = deleted
	}
	switch {
	case claim != nil:
	case recorded.UID == string(pv.Claim.UID):
		return recorded
	default:
		claim = &volume.Claim{Meta: pv.Claim, Class: pv.Class, Modes: pv.Modes, Request: pv.Capacity}
	}
	described := DescribeClaim(claim, recorded.Node, recorded.TrashRetention)
	described.Retain, described.Unbound = recorded.Retain, recorded.Unbound && claim.Phase != v1.ClaimBound
	return described
}

// Adoption describes a PV that another provisioner made, whose directory is at a path in its root.
func (v *View) Adoption(pv *volume.PV, path string) store.Adoption {
	return store.Adoption{Volume: pv.Name, Path: path, Claim: v.CurrentClaim(pv, store.Claim{}), Created: pv.Created, CreatesPath: pv.CreatesPath}
}
