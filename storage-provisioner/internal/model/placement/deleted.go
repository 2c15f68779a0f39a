package placement

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Query selects leftovers.
type Query struct {
	Namespace string
	Name      string // of a claim or a PV; empty for every leftover
	// AnyNamespace lets an empty Name, or the name of a PV, match outside Namespace.
	AnyNamespace bool
}

// Matches reports whether the query selects a leftover.
func (q Query) Matches(left protocol.Leftover) bool {
	isHere := left.Namespace == q.Namespace
	return (isHere || q.AnyNamespace) && (q.Name == "" || left.Volume == q.Name) ||
		isHere && (left.Claim == q.Name || left.LostClaim == q.Name)
}

// Search returns the leftovers of all inventories for which wanted holds, newest first.
func Search(byNode map[string]protocol.Inventory, wanted func(protocol.Located) bool) (found []protocol.Located) {
	for node, i := range byNode {
		for _, left := range i.Leftovers {
			if located := (protocol.Located{Leftover: left, Node: node}); wanted(located) {
				found = append(found, located)
			}
		}
	}
	slices.SortFunc(found, func(a, b protocol.Located) int {
		return cmp.Or(protocol.NewestFirst(a.Leftover, b.Leftover), strings.Compare(a.Node, b.Node))
	})
	return found
}

// OnNode returns the leftovers of a node, or with "" of any node.
func OnNode(found []protocol.Located, node string) []protocol.Located {
	return Filter(found, func(left protocol.Located) bool { return node == "" || left.Node == node })
}

// CopiesOf returns the leftovers that have a PV name. There are several if a root was copied to another node.
func CopiesOf(name string, found []protocol.Located) []protocol.Located {
	return Filter(found, func(left protocol.Located) bool { return left.Volume == name })
}

// Restore is a request for deleted data, with what is known of the cluster.
type Restore struct {
	Name       string // of a claim or a PV
	PVsOfClaim func(key string) []*volume.PV
	Claim      func(key string) *volume.Claim
	// The other fields matter only while it is open which node's copy of the data is meant.
	NodeIsChosen bool
	Inventories  map[string]protocol.Inventory
	NodeExists   func(name string) bool
}

// SeveralCopies is the cure of the Problem that only the choice of a node resolves.
const SeveralCopies = "Choose the node whose data you want, and put its name in the claim's annotation " +
	volume.AnnRestoreNode + "."

// IsCertain reports whether found has the PV that was asked for by name. No data that is not listed yet can have that
// name, unless a root has been copied.
func (r Restore) IsCertain(found []protocol.Located) bool {
	return len(found) == 1 && found[0].Volume == r.Name &&
		(r.NodeIsChosen || found[0].CopyOf == "" && len(protocol.DuplicateRootIDs(r.Inventories)) == 0)
}

// Choose returns the leftover that is meant, among those that match the name. They must be newest first, and there must
// be at least one. It never guesses: its error is a Problem that says what is in doubt.
func (r Restore) Choose(found []protocol.Located) (protocol.Located, error) {
	if err := r.checkNewest(found); err != nil || r.NodeIsChosen {
		return found[0], err
	}
	// The original is on the node that last served the volume. If that node is gone, its disk may have moved.
	sharingRoots := slices.Concat(slices.Collect(maps.Values(protocol.DuplicateRootIDs(r.Inventories)))...)
	var nodes []string
	var originals []protocol.Located
	for _, left := range CopiesOf(found[0].Volume, found) {
		isCopy := left.CopyOf != "" && r.NodeExists(left.CopyOf) ||
			left.NodeUnknown && slices.Contains(sharingRoots, left.Node)
		if nodes = append(nodes, left.Node); !isCopy {
			originals = append(originals, left)
		}
	}
	if originals == nil || len(OnNode(originals, originals[0].Node)) < len(originals) {
		return found[0], volume.Problemf(volume.CodeSourceUnusable,
			"A root has been copied between nodes, and the data of %s on %s may be out of date.",
			found[0].Volume, text.Some(nodes, " or ")).WithCure(SeveralCopies)
	}
	return originals[0], nil
}

// checkNewest returns a Problem if the newest leftover of a claim may not be the one that the user has in mind.
func (r Restore) checkNewest(found []protocol.Located) error {
	first := found[0]
	if first.Volume == r.Name {
		return nil
	}
	doubt := func(code volume.Code, cause string, args ...any) error {
		return volume.Problemf(code, cause, args...).
			WithCure("To choose a volume, put its name in the annotation %s.", volume.AnnRestoreFrom)
	}
	for _, pv := range r.PVsOfClaim(first.Namespace + "/" + first.Claim) {
		claim := r.Claim(pv.Claim.Key())
		isReleased := pv.Claim.UID != "" && (claim == nil || claim.UID != pv.Claim.UID)
		if isReleased && !pv.DeletePolicy && pv.Served() && !pv.Created.Before(first.Created.Truncate(time.Second)) {
			return doubt(volume.CodeDataInUse,
				"Newer data of claim %s still belongs to PV %s, whose reclaim policy is Retain. "+
					"`kubectl delete pv %[2]s` keeps that data and lets you restore it.", first.Claim, pv.Name)
		}
	}
	for _, other := range found[1:] {
		switch {
		case other.Volume == first.Volume:
		case other.IsOfLocalPath() || other.IsUnrecorded() && first.IsUnrecorded():
			// A directory with no record has no time. It counts as older than a record, unless local-path-provisioner
			// made it, which may have run since.
			return doubt(volume.CodeSourceUnusable,
				"The newest volume of claim %s cannot be determined. It is either %s, or %s at %q, which has no metadata file.",
				first.Claim, first.Volume, other.Volume, other.Path)
		case first.Empty && !other.Empty:
			// A controller that recreates a deleted claim, as Argo CD's self-heal does, leaves an empty volume.
			return doubt(volume.CodeSourceUnusable,
				"The newest volume of claim %s, %s, is empty, and the older volume %s has data.",
				first.Claim, first.Volume, other.Volume)
		}
	}
	return nil
}
