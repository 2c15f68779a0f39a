//go:build linux

package view

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Data is where a PV's data is on this node.
type Data struct {
	Root   *roots.Root
	Store  *store.Store
	Path   string       // relative to the root
	Record store.Record // zero for a directory that minikube's provisioner made
}

// DataOf finds the data of a PV of a namespace. It trusts the PV's path no more than reclaiming does.
// Its error is a Problem.
func (v *View) DataOf(pv *volume.PV, namespace string) (d Data, err error) {
	const byHand = "Copy the data by hand, and delete any claim that is waiting to be cloned from it."
	refuse := func(cure, cause string, args ...any) error {
		return volume.Problemf(volume.CodeSourceUnusable, "The data of PV %s cannot be used: %s.",
			pv.Name, fmt.Sprintf(cause, args...)).
			WithCure("%s", cure)
	}
	if d.Root = v.Roots.Containing(pv.Dir); d.Root == nil {
		return Data{}, refuse(byHand, "its path %q is not a valid volume path in any of the roots %q",
			pv.Dir, v.ThisNode.Roots)
	}
	if d.Store, err = d.Root.Open(); err != nil {
		return d, err
	}
	d.Path = d.Root.Relative(pv.Dir)
	d.Record, err = d.Store.Record(pv.Name)
	isOurs := d.Record.Path == d.Path
	if err != nil {
		folder, _, nested := strings.Cut(d.Path, "/")
		isOurs = pv.RootID == "" && !d.Store.Covers(d.Path) && (!nested || folder == namespace)
	}
	switch location := v.Locate(pv); {
	case roots.IsAny(err, store.ErrDamaged, store.ErrNewerFormat):
		return Data{}, refuse("Run `storage-provisioner doctor` for details.", "%v", err)
	case err != nil && !errors.Is(err, store.ErrNoRecord):
		return d, d.Root.Explain(err)
	case location == OtherNode, location == OtherAgent:
		return Data{}, refuse("Try again with the full addon, which has an agent on every node.",
			"the volume is on node %s, and this agent runs on node %s", pv.Location, v.ThisNode.Name)
	case location == OtherRoot:
		return Data{}, refuse("Mount the disk on which the volume was created.",
			"the %s is not the root in which the volume was created", d.Root)
	case v.IsReclaimed(pv), pv.Claim.Namespace != namespace, d.Root.IsMissing(pv.Dir):
		return Data{}, refuse("Restore the claim of that PV. A clone that is waiting then starts automatically.",
			"its claim was deleted, or its directory is missing")
	case !isOurs:
		return Data{}, refuse(byHand, "the directory %q may not belong to this volume", pv.Dir)
	case pv.IsSized() && v.ThisNode.DirectoriesOnly:
		return Data{}, refuse("Run `storage-provisioner install --sized-volumes`.",
			"the volume is a sized volume, and its agent runs without --sized-volumes")
	}
	return d, nil
}

// FreePaths returns the candidates for a new volume's path that no PV uses.
func (v *View) FreePaths(s *store.Store, candidates []string) []string {
	if v.rootHadOtherID(s) {
		// If the real disk is mounted later, it may have old data under the first name.
		candidates = candidates[1:]
	}
	return placement.Filter(candidates, func(dir string) bool { return v.PVUsing(path.Join(s.Path, dir)) == nil })
}

// DescribeClaim returns what a record keeps of a claim, which is enough to make the claim again.
func DescribeClaim(claim *volume.Claim, node, retention string) store.Claim {
	described := store.Claim{
		// String writes to its receiver
		Namespace: claim.Namespace, Name: claim.Name, UID: string(claim.UID), Size: new(claim.Request).String(),
		Class: claim.Class, ClassInAnnotation: claim.ClassInAnnotation, CloneOf: claim.CloneOf,
		DataSourceRef: (*store.DataSource)(claim.DataSourceRef),
		Labels:        claim.Labels, Annotations: claim.Annotations, TrashRetention: retention, Node: node,
		Created: claim.Created,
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
		recorded.Node = cmp.Or(v.ThisNode.Name, recorded.Node)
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
