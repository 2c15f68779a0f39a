//go:build linux

package roots

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// Check finds out whether a volume can be made in the root now.
func (r *Root) Check() protocol.Root {
	s, err := r.Open()
	if err == nil {
		err = cmp.Or(r.CheckLasts(), s.CheckRoom())
		if room, err := s.RoomForImages(); err == nil {
			r.room.Store(room)
		}
	}
	status := r.statusAfter(err)
	r.status.Store(&status)
	return status
}

func (r *Root) statusAfter(err error) protocol.Root {
	status := protocol.Root{Path: r.Path}
	if err != nil && !errors.Is(err, store.ErrNotManager) {
		status.Problem = volume.AsProblem(r.Explain(err))

	}
	return status
}

// Status returns the result of the last Check, unless the root hangs. It does not touch the disk.
func (r *Root) Status() protocol.Root {
	if err := r.checkWatchdogs(); err != nil {
		return r.statusAfter(err)
	}
	return *cmp.Or(r.status.Load(), &protocol.Root{Path: r.Path})
}

// Watch checks the root until ctx ends. It calls recovered each time that the root has been opened
// again, responds again, or can take new volumes again.
func (r *Root) Watch(ctx context.Context, recovered func()) {
	var log kube.ErrorLog
	knownStore, known := r.Store(), r.Status()
	wait.UntilWithContext(ctx, func(context.Context) {
		// A Check by a failed operation may have seen a problem since the last round.
		between, now := r.Status(), r.Check()
		r.Disk()
		hangs := now.Problem.Code == volume.CodeRootUnresponsive
		responded := !hangs && r.checkWatchdogs() == nil && r.hung.Swap(false)
		if responded {
			klog.InfoS("The root responds again", "root", r.Path)
		}
		var problem error
		if now.Problem.Code != "" && !hangs {
			problem = now.Problem
		}
		log.Report(problem, "New volumes cannot be created")
		reopened := r.Store() != nil && r.Store() != knownStore
		if reopened || responded || now.Problem.Code == "" && known.Problem.Code+between.Problem.Code != "" {
			knownStore = r.Store()
			recovered()
		}
		known = now
	}, timers.Check)
}

// Disk describes the filesystem that the root is on, as it is now. While the root hangs, it is LastDisk.
func (r *Root) Disk() protocol.Disk {
	if !r.IsMine() {
		r.disk.Store(nil)
		return r.LastDisk()
	}
	_ = r.watched(func() error {
		r.disk.Store(new(readDisk(r.Path)))
		return nil
	})
	return r.LastDisk()
}

// LastDisk is Disk with the figures that were last read, which Watch keeps recent. It does not touch the disk.
func (r *Root) LastDisk() protocol.Disk {
	disk, status := *cmp.Or(r.disk.Load(), &protocol.Disk{}), r.Status()
	disk.Root, disk.Problem, disk.Shared = r.Path, status.Problem, r.IsShared()
	if opened := r.Store(); opened != nil {
		disk.RootID, disk.Lacks = opened.ID(), strings.Join(opened.Lacks(), " ")
	}
	return disk
}

func readDisk(path string) protocol.Disk {
	safefs.BeforeAccess(path)
	found, err := safefs.FilesystemAt(path)
	disk := protocol.Disk{Size: found.Size, Used: found.Used, Free: found.Free, Inodes: found.Inodes, FreeInodes: found.FreeInodes}
	disk.SharesBlocks = found.SharesBlocks
	// Not every container runtime uses overlayfs, but every pod has this variable.
	inContainer := found.Overlay || os.Getenv("KUBERNETES_SERVICE_HOST") != ""
	if err == nil && inContainer && safefs.OnTopMount(path) {
		disk.Volatile = protocol.InContainer
	} else if found.InMemory {
		disk.Volatile = protocol.InMemory
	}
	// Permission to search is enough to reach a volume, since its path can be guessed.
	info, err := os.Stat(path)
	disk.OpenToAll = err == nil && info.IsDir() && info.Mode()&0o001 != 0
	return disk
}

// WarnIfLarger warns a claim that asks for more than the root's whole disk.
func (r *Root) WarnIfLarger(events *kube.Events, claim *volume.Claim) {
	wanted := claim.Request
	var found safefs.Filesystem
	_ = r.watched(func() (err error) {
		found, err = safefs.FilesystemAt(r.Path)
		return err
	})
	if found.Size > 0 && wanted.CmpInt64(found.Size) > 0 {
		events.WarnOnce(claim.Meta, kube.ReasonLargerThanDisk,
			volume.Problemf(volume.CodeLargerThanDisk, "The claim asks for %s, but the total size of the disk of the %s is %s.", &wanted, r, text.Bytes(found.Size)).
				WithCure("The volume is still provisioned, because sizes are not enforced. Writes fail when the disk is full. If the data will grow that large, use a larger disk."))
	}
}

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
