//go:build linux

package trash

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// The default retention is cut short at these levels, which are in percent of a disk's bytes or inodes.
const (
	// Trash goes if that brings the disk back under this level. The kubelet removes images at 85%.
	lowOnSpace = 80
	// Above this level, trash goes even if it is new, and even if the disk stays low on space.
	aboutToFill = 98
	// minimumAge protects new trash on a disk that is only low on space. A mistake is usually noticed within minutes.
	minimumAge = 10 * time.Minute
)

// measured is a trash item with its size.
type measured struct {
	store.Leftover
	safefs.Usage
}

// toPurgeEarly returns the items that a disk cannot keep until they expire, in the order in which they should go.
func toPurgeEarly(disk protocol.Disk, items []measured, now time.Time) []measured {
	bytes := gauge{disk.Used, disk.Used + disk.Free, !disk.SharesBlocks, func(item measured) int64 {
		return item.Bytes
	}}
	inodes := gauge{disk.Inodes - disk.FreeInodes, disk.Inodes, true, func(item measured) int64 { return item.Inodes }}
	return append(bytes.toPurge(items, now), inodes.toPurge(items, now)...)
}

// gauge is how much a disk uses of its bytes or of its inodes.
type gauge struct {
	used, capacity int64
	exact          bool // purging an item is known to free its size
	size           func(measured) int64
}

func (g gauge) toPurge(items []measured, now time.Time) []measured {
	if g.isWithin(lowOnSpace, 0) {
		return nil
	}
	// A retention that the user has set is never cut short.
	items = placement.Filter(items, func(item measured) bool {
		return retentionOf(item.Leftover) == volume.DefaultRetention
	})
	old := placement.Filter(items, func(item measured) bool { return now.Sub(item.Deleted) >= minimumAge })
	if chosen, freed := g.largestUntil(lowOnSpace, old); g.exact && g.isWithin(lowOnSpace, freed) {
		return chosen
	}
	// On a large disk, 2% is many gigabytes. Trash that is small beside the free space is not what fills the disk.
	if chosen, freed := g.largestUntil(aboutToFill, items); freed > (g.capacity-g.used)/10 ||
		g.isWithin(aboutToFill, freed) {
		return chosen
	}
	return nil
}

// largestUntil chooses the largest items until the disk would be within a level without them, or none is left.
func (g gauge) largestUntil(level int64, items []measured) (chosen []measured, freed int64) {
	largestFirst := func(a, b measured) int { return cmp.Compare(g.size(b), g.size(a)) }
	for _, item := range slices.SortedStableFunc(slices.Values(items), largestFirst) {
		if !g.isWithin(level, freed) && g.size(item) > 0 {
			chosen, freed = append(chosen, item), freed+g.size(item)
		}
	}
	return chosen, freed
}

func (g gauge) isWithin(level, freed int64) bool { return (g.used-freed)*100 <= g.capacity*level }

// dueEarly returns the items that have to be purged now.
func (s *Sweeper) dueEarly(ctx context.Context, items []measured) []measured {
	disk, likely := s.Root.Disk(), sets.New[string]()
	for _, item := range toPurgeEarly(disk, items, time.Now().Add(minimumAge)) {
		likely.Insert(item.Item)
	}
	s.likelyEarly.Store(s.Root, likely)
	// A copy or an import must not displace the trash, so what counts is the space that is left after it has ended.
	if toPurgeEarly(disk, items, time.Now()) == nil || s.store.IsStaging() {
		return nil
	}
	s.purge(ctx)
	_ = s.store.Flush() // if this fails, one item too many may be purged
	chosen := toPurgeEarly(s.Root.Disk(), items, time.Now())
	if s.store.IsStaging() {
		return nil
	}
	return chosen
}

// purgeEarly sends its event to the PV and not to the claim, whose namespace may be gone.
func (s *Sweeper) purgeEarly(ctx context.Context, item measured) {
	disk, used := s.Root.Disk(), s.RootUsage(s.Root)
	if !s.discard(item.Leftover) {
		return
	}
	s.Events.Warn(volume.Meta{Name: item.Volume}, kube.ReasonPurgedEarly,
		volume.Problemf(volume.CodeRootFull,
			"The data of the deleted claim %s (%s) was permanently deleted from the trash of the %s before it expired, because only %s. %s",
			text.Quote(item.Claim.Namespace+"/"+cmp.Or(item.Claim.Name, item.Superseded.Claim)), text.Bytes(item.Bytes),
			s.Root, disk.Left(), used.describe(disk)).
			WithCure("To keep volumes in the trash until they expire, free some space on that disk, or set --trash-retention."))
	s.purge(ctx)
}

// RootUsage is what the data in a root took when it was last measured.
type RootUsage struct {
	Volumes, Trash, Orphans int64 // in bytes; Volumes includes the orphans
	TrashItems, OrphanItems int64
	Largest                 string // the path in the root of the largest volume
	LargestBytes            int64
}

// describe says what is filling the root's disk.
func (used RootUsage) describe(disk protocol.Disk) string {
	volumes := text.Bytes(used.Volumes)
	if used.Largest != "" {
		volumes += fmt.Sprintf(" (the largest is %s, with %s)", text.Quote(used.Largest), text.Bytes(used.LargestBytes))
	}
	return fmt.Sprintf("On that disk, the root's volumes used %s, its trash used %s, and other files used %s.",
		volumes, text.Bytes(used.Trash), text.Bytes(max(0, disk.Used-used.Volumes-used.Trash)))
}
