package nodeapi

import (
	"fmt"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// Disk is the filesystem under one root. Its figures are zero if they are unknown.
type Disk struct {
	Root       string `json:"root"`
	Size       int64  `json:"sizeBytes"`
	Used       int64  `json:"usedBytes"`
	Free       int64  `json:"freeBytes"`
	Inodes     int64  `json:"inodes"`
	FreeInodes int64  `json:"freeInodes"`
	Volatile   string `json:"volatile,omitempty"` // why data would not last there
	Fault      string `json:"fault,omitempty"`    // why no volume can be made there, with the cure

	// Problem is Fault with its parts kept separate. An agent of the first release leaves it out.
	Problem volume.Problem `json:"problem,omitzero"`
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

// The values of Volatile.
const (
	InMemory    = "tmpfs"
	InContainer = "container"
)

// By default the kubelet begins to evict pods at the first of these. The gap between the two keeps
// a disk that hovers there from warning each time.
const (
	nearlyFull = 0.90
	relieved   = 0.85
)

// Trash goes early well before that, and before the kubelet removes images at 85%.
const tight = 0.80

// Fullness counts as df does, without the blocks that are reserved for root.
func (d Disk) Fullness() float64 { return fraction(d.Used, d.Used+d.Free) }

func (d Disk) tightest() float64 { return max(d.Fullness(), fraction(d.Inodes-d.FreeInodes, d.Inodes)) }

func fraction(part, whole int64) float64 {
	if whole <= 0 {
		return 0
	}
	return float64(part) / float64(whole)
}

// NearlyFull goes by bytes or by inodes.
func (d Disk) NearlyFull() bool { return d.tightest() >= nearlyFull }

// LowOnSpace reports whether the disk has so little left that trash should go early.
func (d Disk) LowOnSpace() bool { return d.tightest() > tight }

// HasRecovered reports whether the disk is well clear of being nearly full.
func (d Disk) HasRecovered() bool { return d.tightest() < relieved }

// Left says how little there is of whichever is scarcer.
func (d Disk) Left() string {
	if d.tightest() > d.Fullness() {
		return fmt.Sprintf("%d of its %d inodes are free", d.FreeInodes, d.Inodes)
	}
	return fmt.Sprintf("%s of its %s is free", text.Bytes(d.Free), text.Bytes(d.Size))
}
