//go:build linux

package roots

import (
	"cmp"
	"errors"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
)

// ScheduleSweep asks the root's sweeper to purge what is due.
func (r *Root) ScheduleSweep() { kube.Wake(r.sweeps) }

// SweepScheduled is the sweeper's end of ScheduleSweep.
func (r *Root) SweepScheduled() <-chan struct{} { return r.sweeps }

// SetPurgeable is how the sweeper reports what purging all the trash would free.
func (r *Root) SetPurgeable(usage safefs.Usage) { r.purgeable.Store(&usage) }

// RoomForImages returns the store's figure of that name as of the last Check, and what purging all
// the trash would add. It does not touch the disk.
func (r *Root) RoomForImages() (room, purgeable int64) {
	return r.room.Load(), cmp.Or(r.purgeable.Load(), &safefs.Usage{}).Bytes
}

// PurgeWouldHelp reports whether a store's error is for lack of room that purging the trash would free.
func (r *Root) PurgeWouldHelp(err error) bool {
	noRoom, ok := errors.AsType[store.NoRoomError](err)
	purgeable := r.purgeable.Load()
	return ok && purgeable != nil && purgeable.Covers(noRoom.Short)
}

// RequestRoom asks the sweeper to purge trash early if PurgeWouldHelp, and reports whether it asked.
// The sweeper requeues the waiting claims afterwards.
func (r *Root) RequestRoom(err error) bool {
	if !r.PurgeWouldHelp(err) {
		return false
	}
	noRoom, _ := errors.AsType[store.NoRoomError](err)
	r.needed.Store(&noRoom.Need)
	r.ScheduleSweep()
	return true
}

// TakeRoomRequest returns what the caller of RequestRoom has to write, or nil if there was no call.
func (r *Root) TakeRoomRequest() *safefs.Usage { return r.needed.Swap(nil) }
