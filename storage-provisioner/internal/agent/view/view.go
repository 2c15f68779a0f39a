//go:build linux

// Package view is one node's view of the cluster: the cached claims and PVs, what it remembers
// of deleted ones, and which PVs are on this node.
package view

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/tools/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// The indexes of the PVs that may be on this node.
const (
	byDir    = "dir"
	byParent = "parent" // by each directory between a PV's own and the root
	byRootID = "rootID" // those that name this node, by the ID and path of the root that they were made in
)

// View adds to the caches what depends on the node.
type View struct {
	*kube.Caches
	// HistoryChanged, unless it is nil, is called with the PV name of a volume whose History has changed.
	HistoryChanged func(name string)

	node      volume.Node
	onlyAgent bool
	roots     *roots.Set

	mu      sync.Mutex
	history map[string]History // by PV name
}

// NewView must be called before the caches are started. onlyAgent is set under minikube's stock rights.
func NewView(caches *kube.Caches, node volume.Node, onlyAgent bool, all *roots.Set) (*View, error) {
	dirHere := func(pv *volume.PV) string {
		if !node.MayHold(pv) {
			return ""
		}
		return pv.Dir
	}
	return &View{Caches: caches, node: node, onlyAgent: onlyAgent, roots: all, history: map[string]History{}}, caches.Volumes.AddIndexers(cache.Indexers{
		byDir: kube.Index(func(pv *volume.PV) []string { return []string{dirHere(pv)} }),
		byParent: kube.Index(func(pv *volume.PV) []string {
			return slices.DeleteFunc(parents(dirHere(pv)), func(parent string) bool { return all.Containing(parent) == nil })
		}),
		byRootID: kube.Index(func(pv *volume.PV) []string {
			if root := all.Containing(pv.Dir); root != nil && pv.RootID != "" && !node.ExcludedBy(pv) && (onlyAgent || pv.Location.Is(node)) {
				return []string{pv.RootID + " " + root.Path}
			}
			return nil
		}),
	})
}

// IsOnlyAgent is true under minikube's stock rights.
func (v *View) IsOnlyAgent() bool { return v.onlyAgent }

// NodeName returns "" if the name is unknown.
func (v *View) NodeName() string { return v.node.Name }

// Overlapping returns the PVs on this node that point at dir, above it or below it. They are sorted,
// so that a message which names the first stays the same.
func (v *View) Overlapping(dir string) []*volume.PV {
	found := append(kube.Find[volume.PV](v.Volumes, byParent, dir), kube.Find[volume.PV](v.Volumes, byDir, append(parents(dir), dir)...)...)
	slices.SortFunc(found, func(a, b *volume.PV) int { return cmp.Compare(a.Name, b.Name) })
	return found
}

// FirstInRoot returns the first PV that points inside a root, or nil. That leaves out a PV which
// contains a whole root, such as a hand-made one for /tmp.
func (v *View) FirstInRoot(pvs []*volume.PV) *volume.PV {
	for _, pv := range pvs {
		if v.roots.Containing(pv.Dir) != nil {
			return pv
		}
	}
	return nil
}

// PVUsing returns a PV that prevents a new volume at dir, or nil.
func (v *View) PVUsing(dir string) *volume.PV { return v.FirstInRoot(v.Overlapping(dir)) }

// RootHadOtherID reports whether a PV of this node was made at a root's path when another root was there.
func (v *View) RootHadOtherID(s *store.Store) bool {
	return slices.ContainsFunc(v.Volumes.GetIndexer().ListIndexFuncValues(byRootID), func(key string) bool {
		id, path, _ := strings.Cut(key, " ")
		return path == s.Path() && id != s.ID()
	})
}

// LostClaim returns a claim of a leftover's namespace that names its PV although that PV is gone, or is
// being reclaimed for an earlier claim. It returns nil if there is none. A directory without a record is matched by its claim's name.
func (v *View) LostClaim(left store.Leftover) *volume.Claim {
	claims := v.ClaimsNaming(left.Volume)
	if left.Unrecorded {
		claims = []*volume.Claim{v.Claim(left.Claim.Namespace + "/" + left.Claim.Name)}
	}
	var lost *volume.Claim
	for _, claim := range claims {
		if claim == nil || claim.Namespace != left.Claim.Namespace || claim.VolumeName == "" {
			continue
		}
		pv := v.PV(claim.VolumeName)
		if isLost := pv == nil || pv.Reclaimable() && pv.Claim.UID != claim.UID; isLost && (lost == nil || claim.WantsPV != nil) {
			lost = claim
		}
	}
	return lost
}

// parents returns the directories above an absolute path.
func parents(dir string) (above []string) {
	for len(dir) > len("/") {
		dir = path.Dir(dir)
		above = append(above, dir)
	}
	return above
}
