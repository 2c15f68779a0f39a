//go:build linux

// Package view is one node's view of the cluster: the cached claims and PVs, what it remembers
// of deleted ones, and which PVs are on this node.
package view

import (
	"cmp"
	"context"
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
	byDir       = "dir"
	byParent    = "parent"      // by each directory between a PV's own and the root
	byRootID    = "rootID"      // those that name this node, by the ID and path of the root that they were made in
	sizedByRoot = "sizedByRoot" // by the path of the root that they would be in
)

// View is the cluster as it concerns this node's volumes.
type View struct {
	*roots.Env
	// IsOnlyAgent is set if there is no leader and no other agent. Such an agent may neither change a PV nor read
	// nodes, pods and namespaces.
	IsOnlyAgent bool
	// MayServe reports whether the claims and PVs of a provisioner name may be worked on right now.
	MayServe func(provisioner string) bool
	// HistoryChanged, unless it is nil, is called with the PV name of a volume whose History has changed.
	HistoryChanged func(name string)

	mu      sync.Mutex
	history map[string]History // by PV name
}

// New returns a view whose caches have yet to be started.
func New(api *kube.API, events *kube.Events, node volume.Node, onlyAgent bool, all *roots.Set) (*View, error) {
	dirHere := func(pv *volume.PV) string {
		if !node.MayHold(pv) {
			return ""
		}
		return pv.Dir
	}
	env := &roots.Env{Caches: kube.NewCaches(api), API: api, Events: events, Roots: all, ThisNode: node}
	v := &View{Env: env, IsOnlyAgent: onlyAgent, history: map[string]History{}}
	return v, v.Volumes.AddIndexers(cache.Indexers{
		byDir: kube.IndexBy(dirHere),
		byParent: kube.Index(func(pv *volume.PV) []string {
			return slices.DeleteFunc(parents(dirHere(pv)), func(parent string) bool {
				return all.Containing(parent) == nil
			})
		}),
		sizedByRoot: kube.IndexBy(func(pv *volume.PV) string {
			if root := all.Containing(pv.Dir); root != nil && pv.IsSized() {
				return root.Path
			}
			return ""
		}),
		byRootID: kube.IndexBy(func(pv *volume.PV) string {
			if root := all.Containing(pv.Dir); root != nil && pv.RootID != "" && !node.ExcludedBy(pv) &&
				(onlyAgent || pv.Location.Is(node)) {
				return pv.RootID + " " + root.Path
			}
			return ""
		}),
	})
}

// SizedPVsIn returns the sized PVs whose path is in a root.
func (v *View) SizedPVsIn(root *roots.Root) []*volume.PV {
	return kube.Find[volume.PV](v.Volumes, sizedByRoot, root.Path)
}

// Overlapping returns the PVs on this node that point at dir, above it or below it. They are sorted,
// so that a message which names the first stays the same.
func (v *View) Overlapping(dir string) []*volume.PV {
	found := append(kube.Find[volume.PV](v.Volumes, byParent, dir),
		kube.Find[volume.PV](v.Volumes, byDir, append(parents(dir), dir)...)...)
	slices.SortFunc(found, func(a, b *volume.PV) int { return cmp.Compare(a.Name, b.Name) })
	return found
}

// PVUsing returns the first PV that overlaps dir, is not among the excepted, and points inside a root, or nil. That
// leaves out a PV which contains a whole root, such as a hand-made one for /tmp.
func (v *View) PVUsing(dir string, except ...string) *volume.PV {
	for _, pv := range v.Overlapping(dir) {
		if v.Roots.Containing(pv.Dir) != nil && !slices.Contains(except, pv.Name) {
			return pv
		}
	}
	return nil
}

// PatchPV is kube.Patch for a PV or its cached summary.
func (v *View) PatchPV(ctx context.Context, seen any, change kube.Fields) error {
	return kube.Patch(ctx, v.API.Core.PersistentVolumes(), seen, change)
}

// rootHadOtherID reports whether a PV of this node was made at a root's path when another root was there.
func (v *View) rootHadOtherID(s *store.Store) bool {
	return slices.ContainsFunc(v.Volumes.GetIndexer().ListIndexFuncValues(byRootID), func(key string) bool {
		id, path, _ := strings.Cut(key, " ")
		return path == s.Path && id != s.ID
	})
}

// LostClaim returns a claim of a leftover's namespace that names its PV although that PV is gone, or is
// being reclaimed for an earlier claim. It returns nil if there is none. A directory without a record is matched by its
// claim's name.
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
		if isLost := pv == nil ||
			pv.Reclaimable() && pv.Claim.UID != claim.UID; isLost && (lost == nil || claim.WantsPV != nil) {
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
