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
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Data is where a PV's data is on this node.
type Data struct {
	Root   *roots.Root
	Store  *store.Store
	Path   string       // relative to the root
	Record store.Record // zero for a directory that minikube's provisioner made
}

// UnusableKind lets each caller of DataOf give a cure of its own.
type UnusableKind uint8

// The values of UnusableKind.
const (
	HasCure   UnusableKind = iota // the cure is the same for every caller
	NotOurs                       // the directory is not known to be the PV's own
	Elsewhere                     // the PV is on another node
	Missing
)

// UnusableError says why a PV's data cannot be read. Cause is a clause about the PV, and Cure is a sentence or empty.
type UnusableError struct {
	Kind        UnusableKind
	Cause, Cure string
}

func (e UnusableError) Error() string { return e.Cause }

// DataOf finds the data of a PV of a namespace. It trusts the PV's path no more than reclaiming does.
// Its error is an UnusableError, or a Problem of the root.
func (v *View) DataOf(pv *volume.PV, namespace string) (d Data, err error) {
	refuse := func(kind UnusableKind, cure, cause string, args ...any) error {
		return UnusableError{kind, fmt.Sprintf(cause, args...), cure}
	}
	if d.Root = v.Roots.Containing(pv.Dir); d.Root == nil {
		return Data{}, refuse(NotOurs, "", "its path %q is not a valid volume path in any of the roots %q", pv.Dir, v.node.Roots)
	}
	if d.Store, err = d.Root.Open(); err != nil {
		return Data{}, d.Root.Explain(err)
	}
	d.Path = d.Root.Relative(pv.Dir)
	folder, _, nested := strings.Cut(d.Path, "/")
	d.Record, err = d.Store.Record(pv.Name)
	recorded := err == nil
	switch location := v.Locate(pv); {
	case roots.IsUnreadable(err):
		return Data{}, refuse(HasCure, "", "%v", err)
	case err != nil && !errors.Is(err, store.ErrNoRecord):
		return Data{}, d.Root.Explain(err)
	case location == OtherNode, location == OtherAgent:
		return Data{}, refuse(Elsewhere, "", "the volume is on node %s, and this agent runs on node %s", pv.Location, v.node.Name)
	case location == OtherRoot:
		return Data{}, refuse(HasCure, "Mount the disk on which the volume was created.", "the %s is not the root in which the volume was created", d.Root)
	case v.IsReclaimed(pv), pv.Claim.Namespace != namespace, d.Root.IsMissing(pv.Dir):
		return Data{}, refuse(Missing, "", "its claim was deleted, or its directory is missing")
	case recorded && d.Record.Path != d.Path, !recorded && (pv.RootID != "" || d.Store.Covers(d.Path) || nested && folder != namespace):
		return Data{}, refuse(NotOurs, "", "the directory %q may not belong to this volume", pv.Dir)
	case pv.IsSized() && v.node.DirectoriesOnly:
		return Data{}, refuse(HasCure, "Run `storage-provisioner install --sized-volumes`.", "the volume is a sized volume, and its agent runs without --sized-volumes")
	}
	return d, nil
}

// FreePaths returns the candidates for a new volume's path that no PV uses, and a PV that uses one of the others, or nil.
func (v *View) FreePaths(s *store.Store, candidates []string) (free []string, user *volume.PV) {
	if v.RootHadOtherID(s) {
		// If the real disk is mounted later, it may have old data under the first name.
		candidates = candidates[1:]
	}
	for _, candidate := range candidates {
		if pv := v.PVUsing(path.Join(s.Path(), candidate)); pv != nil {
			user = pv
		} else {
			free = append(free, candidate)
		}
	}
	return free, user
}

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
