//go:build linux

// Package trash looks after data that has no PV. It lists that data, discards it on request, and
// decides when the trash is purged.
package trash

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Leftover is an item of the trash or an orphan, on this node.
type Leftover struct {
	store.Leftover
	Root          *roots.Root
	Expires       time.Time // zero for an orphan, and while the cluster refers to it
	NotRestorable string    // why it can be neither restored nor discarded, with the cure
	referrers     referrers
	ownerUnknown  bool
}

// dir returns the path of an orphan, or "".
func (l Leftover) dir() string {
	if l.Item != "" || l.Path == "" {
		return ""
	}
	return path.Join(l.Root.Path, l.Path)
}

func (l Leftover) expired() bool { return !l.Expires.IsZero() && !l.Expires.After(time.Now()) }

func retentionOf(item store.Leftover) string {
	return cmp.Or(item.Claim.TrashRetention, item.Retention)
}

// Catalog says which of the stores' data has no PV.
type Catalog struct {
	ReadPV func(ctx context.Context, name string) (*volume.PV, error) // from the API server, and not from a cache
	*view.View

	likelyEarly sync.Map // for each root, the set of items that its sweeper expects to purge early
}

// Named returns the orphans and the unexpired trash that have a PV name. There is seldom more than one.
func (c *Catalog) Named(name string) (found []Leftover) {
	for _, root := range c.Roots.All {
		opened := root.Store()
		if opened == nil {
			continue
		}
		for _, stored := range opened.Leftovers(name) {
			if stored.Item == "" && !c.isOrphan(root, stored) {
				continue
			}
			if left := c.describe(root, stored); !left.expired() || c.pendingRestores().include(left) {
				found = append(found, left)
			}
		}
	}
	return found
}

// Matching returns the leftovers of a namespace whose claim or PV had the given name, newest first.
func (c *Catalog) Matching(namespace, name string) (found []Leftover) {
	names := sets.New(name)
	for _, opened := range c.Roots.Stores() {
		names.Insert(opened.NamesOfClaim(namespace, name)...)
	}
	for candidate := range names {
		for _, left := range c.Named(candidate) {
			if (placement.Query{Namespace: namespace, Name: name}).Matches(left.entry()) {
				found = append(found, left)
			}
		}
	}
	slices.SortStableFunc(found, func(a, b Leftover) int { return protocol.NewestFirst(a.entry(), b.entry()) })
	return found
}

func (c *Catalog) isOrphan(root *roots.Root, stored store.Leftover) bool {
	if c.IsReferenced(stored.Volume) ||
		stored.Unrecorded && stored.Claim.Namespace != "" &&
			len(validation.IsDNS1123Label(stored.Claim.Namespace)) > 0 {
		return false
	}
	return stored.Path == "" || c.PVUsing(path.Join(root.Path, stored.Path)) == nil
}

func (c *Catalog) describe(root *roots.Root, stored store.Leftover) Leftover {
	left := Leftover{Leftover: stored, Root: root, referrers: c.referrersOf(root, stored)}
	switch lost := left.referrers.lostClaim; {
	case stored.Err != nil:
		left.NotRestorable = fmt.Sprintf("The volume's metadata file cannot be used: %v.", stored.Err)
	case stored.Unrecorded && stored.Claim.Namespace == "":
		left.ownerUnknown = true
		left.NotRestorable = fmt.Sprintf("The directory's name does not say which namespace it belongs to. "+
			"On its node, rename %q so that the name ends in _NAMESPACE_CLAIM, or delete the directory yourself.",
			left.dir())
	case stored.Unrecorded && strings.Contains(stored.Path, "/") && c.hasOpaquePaths(root):
		left.ownerUnknown = true
		left.NotRestorable = fmt.Sprintf(
			"A pathPattern of local-path-provisioner may have created %q, so it is not known which directories in it are volumes, or which namespaces they belong to. "+
				"To restore a volume, move its directory on the node to %q. You can use any digits in place of the zeros.",
			left.dir(), root.Path+"/pvc-00000000-0000-0000-0000-000000000000_NAMESPACE_CLAIM")
	case stored.Item != "" && left.referrers == referrers{} && !stored.Referenced:
		began := slices.MaxFunc([]time.Time{stored.Deleted, stored.ReferencedUntil}, time.Time.Compare)
		if stored.Retention == "" {
			began = time.Now() // as the sweeper is about to record
		}
		left.Expires = volume.Expiry(began, cmp.Or(retentionOf(stored), root.Retention))
	case stored.Item == "" && lost != "":
		left.NotRestorable = fmt.Sprintf(
			"Claim %s has lost its PV, but a pod may still be using the data. Delete that claim first. The data is kept.",
			lost)
	}
	return left
}

// hasOpaquePaths reports whether volume.HasOpaquePaths is true of a class that has been taken over, and if that may
// have used a root.
func (c *Catalog) hasOpaquePaths(root *roots.Root) bool {
	return root.Path != volume.AddonRoot && root.Path != volume.MinikubeRoot &&
		slices.ContainsFunc(kube.All[storagev1.StorageClass](c.Classes), func(class *storagev1.StorageClass) bool {
			return slices.Contains(c.Setup.AlsoServe, class.Provisioner) && volume.HasOpaquePaths(class)
		})
}

// OpenClaim opens a leftover's root, and reads the whole claim that the data belonged to.
func (l Leftover) OpenClaim() (opened *store.Store, claim store.Claim, err error) {
	if opened, err = l.Root.Open(); err == nil {
		claim, err = opened.ClaimOf(l.Leftover)
	}
	claim.Name = cmp.Or(claim.Name, l.Superseded.Claim)
	return opened, claim, err
}

// ConfirmOrphan asks the API server before an orphan is given away, because the cache may be behind.
func (c *Catalog) ConfirmOrphan(ctx context.Context, left store.Leftover) error {
	if left.Item != "" || left.Unrecorded {
		return nil
	}
	pv, err := c.ReadPV(ctx, left.Volume)
	if pv != nil {
		return volume.Problemf(volume.CodeDataInUse, "The data belongs to PV %s.", pv.Name)
	}
	return err
}

// Entry returns what the inventory lists for a leftover, without its usage.
func (c *Catalog) Entry(left Leftover) protocol.Leftover {
	entry := left.entry()
	if left.NotRestorable == "" {
		entry.NotDiscardable = c.explain(left, Decide(c.observe(left, OnRequest)))
	}
	entry.HeldFor = cmp.Or(left.referrers.movedPV, left.referrers.earlierPV)
	if opened := left.Root.Store(); left.Item == "" && opened != nil {
		entry.Empty = opened.IsEmpty(left.Path)
	}
	if left.Root != c.Roots.All[0] {
		entry.Root = left.Root.Path
	}
	hasNode := c.ThisNode.Name != "" && !entry.Shared
	if hasNode && left.Claim.Node != c.ThisNode.Name {
		entry.CopyOf = left.Claim.Node
	}
	if likely, swept := c.likelyEarly.Load(left.Root); swept {
		entry.MayGoEarly = likely.(sets.Set[string]).Has(left.Item)
	}
	if left.Err == nil && !left.Unrecorded {
		entry.LostClaim, entry.NodeUnknown = left.referrers.lostClaim, left.Claim.Node == "" && hasNode
	}
	return entry
}

func (l Leftover) entry() protocol.Leftover {
	claim := l.Claim
	return protocol.Leftover{
		Volume: l.Volume, Namespace: claim.Namespace, Claim: claim.Name, Class: claim.Class, Size: claim.Size,
		Modes:   claim.AccessModes,
		CloneOf: claim.CloneOf, ClassInAnnotation: claim.ClassInAnnotation,
		DataSourceRef: (*v1.TypedObjectReference)(claim.DataSourceRef),
		Image:         volume.Image(l.Image), Path: l.dir(), NotRestorable: l.NotRestorable,
		Created: l.Created, Claimed: l.Claimed(), Deleted: l.Deleted.Truncate(time.Second),
		Expires: l.Expires.Truncate(time.Second),
		Empty:   l.Empty, OwnerUnknown: l.ownerUnknown, Shared: l.Root.IsShared(), HeldByPV: l.referrers.pv,
		Superseded: protocol.Superseded(l.Superseded),
	}
}
