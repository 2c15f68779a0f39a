//go:build linux

package roots

import (
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// ScheduleSweep asks the root's sweeper to purge what is due.
func (r *Root) ScheduleSweep() { kube.Wake(r.sweeps) }

// SweepScheduled is the sweeper's end of ScheduleSweep.
func (r *Root) SweepScheduled() <-chan struct{} { return r.sweeps }

// SetTrashed is how the sweeper reports the size of the trash.
func (r *Root) SetTrashed(bytes int64) { r.trashed.Store(bytes) }

// RoomForImages returns the store's figure of that name as of the last Check, and the size of the trash. It does not
// touch the disk.
func (r *Root) RoomForImages() (room, trashed int64) { return r.room.Load(), r.trashed.Load() }

// FreeSpaceCure is the cure for anything that does not fit in the root.
func (r *Root) FreeSpaceCure() string {
	return "Free some space on that disk." + protocol.DescribeTrash(r.trashed.Load())
}
