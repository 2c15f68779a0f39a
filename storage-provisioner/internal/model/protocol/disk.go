package protocol

import (
	"fmt"
	"maps"
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Disk is the filesystem under one root. Its figures are zero if they are unknown.
type Disk struct {
	// The root's path, and its ID once it has been opened.
	Root   string `json:"root"`
	RootID string `json:"rootID,omitempty"`
	// The figures of its filesystem. A root that hangs keeps its last ones.
	Size       int64 `json:"sizeBytes"`
	Used       int64 `json:"usedBytes"`
	Free       int64 `json:"freeBytes"`
	Inodes     int64 `json:"inodes"`
	FreeInodes int64 `json:"freeInodes"`

	Volatile  string `json:"volatile,omitempty"`  // why data would not last there: `tmpfs` or `container`
	OpenToAll bool   `json:"openToAll,omitempty"` // every user of the node can enter the root
	// Why no volume can be created there, with `code`, `cause` and `cure`.
	Problem volume.Problem `json:"problem,omitzero"`

	// Whether it is the shared root, and the features that its filesystem does not have, with spaces between them.
	Shared bool   `json:"shared,omitempty"`
	Lacks  string `json:"lacks,omitempty"`

	SharesBlocks bool `json:"-"` // deleting a file may free nothing, because a clone of it has the same blocks
}

// DiskOf returns the disk on which a volume could be at dir.
func (i Inventory) DiskOf(dir string) (Disk, bool) {
	for _, disk := range i.Disks {
		if _, ok := volume.Within(disk.Root, dir); ok {
			return disk, true
		}
	}
	return Disk{}, false
}

// HasRoot reports whether one of the disks has the root with that ID.
func (i Inventory) HasRoot(id string) bool {
	return id != "" && slices.ContainsFunc(i.Disks, func(disk Disk) bool { return disk.RootID == id })
}

// Hangs reports whether the root does not respond. The figures are then the last that could be read.
func (d Disk) Hangs() bool { return d.Problem.Code == volume.CodeRootUnresponsive }

// The values of Volatile.
const (
	InMemory    = "tmpfs"
	InContainer = "container"
)

// By default the kubelet begins to evict pods when a disk is nearly full. The lower figure keeps a
// disk that stays close to that level from causing repeated warnings.
const (
	nearlyFull = 0.90
	recovered  = 0.85
)

// Fullness counts as df does, without the blocks that are reserved for root.
func (d Disk) Fullness() float64 { return fraction(d.Used, d.Used+d.Free) }

func (d Disk) usedFraction() float64 {
	return max(d.Fullness(), fraction(d.Inodes-d.FreeInodes, d.Inodes))
}

func fraction(part, whole int64) float64 {
	if whole <= 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

// NearlyFull reports whether the disk is close to running out of bytes or of inodes.
func (d Disk) NearlyFull() bool { return d.usedFraction() >= nearlyFull }

// HasRecovered reports whether the disk is well clear of being nearly full.
func (d Disk) HasRecovered() bool { return d.usedFraction() < recovered }

// Left says how much is free, in bytes or in inodes, whichever is scarcer.
func (d Disk) Left() string {
	if d.usedFraction() > d.Fullness() {
		return fmt.Sprintf("%d of its %d inodes are free", d.FreeInodes, d.Inodes)
	}
	return fmt.Sprintf("%s of its %s is free", text.Bytes(d.Free), text.Bytes(d.Size))
}

// Like reports whether two descriptions differ too little to be worth a write. The free space of a
// disk that is shared with other programs changes all the time.
func (d Disk) Like(other Disk) bool {
	return d.Root == other.Root && d.RootID == other.RootID && d.Problem == other.Problem &&
		d.Volatile == other.Volatile && d.OpenToAll == other.OpenToAll && d.Lacks == other.Lacks &&
		d.NearlyFull() == other.NearlyFull() && withinOnePercent(d.Size, other.Size, d.Size) &&
		withinOnePercent(d.Free, other.Free, d.Used+d.Free) &&
		withinOnePercent(d.FreeInodes, other.FreeInodes, d.Inodes)
}

// DuplicateRootIDs returns the root IDs that several nodes have in roots of their own, each with those nodes in sorted
// order.
func DuplicateRootIDs(byNode map[string]Inventory) map[string][]string {
	nodes := map[string][]string{}
	for node, inventory := range text.InOrder(byNode) {
		for _, disk := range inventory.Disks {
			if !disk.Shared && !slices.Contains(nodes[disk.RootID], node) {
				nodes[disk.RootID] = append(nodes[disk.RootID], node)
			}
		}
	}
	maps.DeleteFunc(nodes, func(id string, sharing []string) bool { return id == "" || len(sharing) < 2 })
	return nodes
}
