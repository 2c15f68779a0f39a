//go:build linux

package view

import (
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Location says whether a PV is this agent's, and if so, whether the agent can reach its data.
type Location uint8

// This agent is responsible for a PV from FoundHere onwards.
const (
	OtherProvisioner Location = iota // the PV does not have a provisioner name that we answer to
	// It names another node, or is in the shared root while this agent does not manage that.
	OtherAgent
	Unlocated // it names no node, and this node does not have its data
	// It names no node, but its directory is here, with no record, as minikube's provisioner leaves it.
	FoundHere
	OtherNode    // its affinity excludes this node, and no other agent will answer for it
	OutsideRoots // it is on this node, but its path is in none of the roots
	OtherRoot    // its path is in a root, but it was made when another root was at that path
	Here         // its path is in the root that it belongs to
)

// Responsible reports whether this agent reclaims the PV, or else says why it cannot.
func (l Location) Responsible() bool { return l >= FoundHere }

// Locate is the only answer to "is this volume ours, and on this node?".
func (v *View) Locate(pv *volume.PV) Location {
	root := v.Roots.Containing(pv.Dir)
	s := root.Store()
	switch {
	case !pv.Served():
		return OtherProvisioner
	case pv.Shared && !v.Roots.At(v.Setup.SharedRoot).IsMine():
		return OtherAgent
	case !v.IsOnlyAgent && !pv.Location.Unknown() && !pv.Location.Is(v.ThisNode):
		return OtherAgent // a record here may be in a copy of that node's root
	case v.IsReclaimed(pv), s != nil && hasRecordOf(s, pv, root.Relative(pv.Dir)):
		// The only agent may have been given another node name since it made the PV.
		return Here
	case v.IsOnlyAgent, pv.Shared, pv.Location.Is(v.ThisNode):
	case s != nil && v.isFoundIn(root, s, pv):
		return FoundHere
	default:
		return Unlocated
	}
	switch {
	case v.ThisNode.ExcludedBy(pv):
		return OtherNode
	case root == nil:
		return OutsideRoots
	case s != nil && pv.RootID != "" && pv.RootID != s.ID:
		return OtherRoot
	}
	return Here
}

// hasRecordOf lets a record outrank the root's ID, which a backup that is unpacked over the root replaces.
func hasRecordOf(s *store.Store, pv *volume.PV, path string) bool {
	if phase := s.Phase(pv.Name); phase != store.NoRecord {
		return s.ID == pv.RootID || phase == store.Committed && s.PathOf(pv.Name) == path
	}
	_, trashed := s.TrashOf(pv.Name, path)
	return trashed
}

// OutdatedRecord returns the volume whose record is at a taken-over PV's path although that volume is gone, or "".
// While local-path-provisioner had its name back, it may have deleted a volume and given its path to this PV.
func (v *View) OutdatedRecord(s *store.Store, pv *volume.PV, path string) string {
	if !pv.TakenOver {
		return ""
	}
	earlier, found := s.RecordAt(path)
	if !found || earlier.Created.Truncate(time.Second).After(pv.Created) || v.IsReferenced(earlier.Volume) ||
		v.LostClaim(earlier) != nil {
		return ""
	}
	return earlier.Volume
}

// isFoundIn reports whether the directory of a PV that names no node is in a root, and is no other volume's.
func (v *View) isFoundIn(root *roots.Root, s *store.Store, pv *volume.PV) bool {
	path := root.Relative(pv.Dir)
	if pv.RootID != "" || s.Covers(path) && v.OutdatedRecord(s, pv, path) == "" {
		return false
	}
	// A PV may be pinned by some other label than the hostname. If several nodes have that label, a kubelet may have
	// created the directory on each. If the PV's first node is gone, it may have been renamed.
	mayBeHere := !v.ThisNode.ExcludedBy(pv) && (pv.MadeOn == v.ThisNode.Name || v.Node(pv.MadeOn) == nil)
	return mayBeHere && !root.IsMissing(pv.Dir) && root.CheckResponsive() == nil
}
