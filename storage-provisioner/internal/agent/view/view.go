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
	byDir       = "dir"
	byParent    = "parent"      // by each directory between a PV's own and the root
	byRootID    = "rootID"      // those that name this node, by the ID and path of the root that they were made in
	sizedByRoot = "sizedByRoot" // by the path of the root that they would be in
)

// View is what every part of an agent works with: the API server, the caches, the node and its roots.
type View struct {
	*kube.Caches
	API    *kube.API
	Events *kube.Events
	Roots  *roots.Set
	// MayServe reports whether the claims and PVs of a provisioner name may be worked on right now.
	MayServe func(provisioner string) bool
	// HistoryChanged, unless it is nil, is called with the PV name of a volume whose History has changed.
	HistoryChanged func(name string)

	node      volume.Node
	onlyAgent bool
	mu        sync.Mutex
	history   map[string]History // by PV name
}

// New returns a view whose caches have yet to be started. onlyAgent is set if there is no leader and no other agent.
func New(api *kube.API, events *kube.Events, node volume.Node, onlyAgent bool, all *roots.Set) (*View, error) {
	dirHere := func(pv *volume.PV) string {
		if !node.MayHold(pv) {
			return ""
		}
		return pv.Dir
	}
	v := &View{Caches: kube.NewCaches(api), API: api, Events: events, Roots: all, node: node, onlyAgent: onlyAgent, history: map[string]History{}}
	return v, v.Volumes.AddIndexers(cache.Indexers{
		byDir: kube.Index(func(pv *volume.PV) []string { return []string{dirHere(pv)} }),
		byParent: kube.Index(func(pv *volume.PV) []string {
			return slices.DeleteFunc(parents(dirHere(pv)), func(parent string) bool { return all.Containing(parent) == nil })
		}),
		sizedByRoot: kube.Index(func(pv *volume.PV) []string {
			if root := all.Containing(pv.Dir); root != nil && pv.IsSized() {
				return []string{root.Path}
			}
			return nil
		}),
		byRootID: kube.Index(func(pv *volume.PV) []string {
			if root := all.Containing(pv.Dir); root != nil && pv.RootID != "" && !node.ExcludedBy(pv) && (onlyAgent || pv.Location.Is(node)) {
				return []string{pv.RootID + " " + root.Path}
			}
			return nil
		}),
	})
}

// IsOnlyAgent reports whether there is no leader and no other agent. Such an agent may neither change a PV nor read
// nodes, pods and namespaces.
func (v *View) IsOnlyAgent() bool { return v.onlyAgent }

// Self returns the agent's node, with the latest labels that are known.
func (v *View) Self() volume.Node {
	node := v.node
	if object := v.Node(node.Name); object != nil {
		node.Labels = object.Labels
	}
	return node
}

// SizedPVsIn returns the sized PVs whose path is in a root.
func (v *View) SizedPVsIn(root *roots.Root) []*volume.PV {
	return kube.Find[volume.PV](v.Volumes, sizedByRoot, root.Path)
}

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
		if v.Roots.Containing(pv.Dir) != nil {
			return pv
		}
	}
	return nil
}

// PVUsing returns a PV that prevents a new volume at dir, or nil.
func (v *View) PVUsing(dir string) *volume.PV { return v.FirstInRoot(v.Overlapping(dir)) }

// OtherPVUsing is PVUsing for any PV but the named one.
func (v *View) OtherPVUsing(dir, name string) *volume.PV {
	return v.FirstInRoot(slices.DeleteFunc(v.Overlapping(dir), func(pv *volume.PV) bool { return pv.Name == name }))
}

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
