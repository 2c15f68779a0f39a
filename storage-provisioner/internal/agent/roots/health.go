//go:build linux

package roots

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// Check finds out whether a volume can be made in the root now, and returns the zero Problem if so.
func (r *Root) Check() (problem volume.Problem) {
	s, err := r.open()
	if err == nil {
		err = cmp.Or(r.CheckLasts(), s.CheckRoom())
		if room, err := s.RoomForImages(); err == nil {
			r.room.Store(room)
		}
	}
	if err != nil && !errors.Is(err, store.ErrNotManager) {
		problem = volume.AsProblem(r.Explain(err))
	}
	r.problem.Store(&problem)
	return problem
}

// Problem returns the result of the last Check, unless the root hangs. It does not touch the disk.
func (r *Root) Problem() volume.Problem {
	if err := r.CheckResponsive(); err != nil {
		return volume.AsProblem(err)
	}
	return *cmp.Or(r.problem.Load(), &volume.Problem{})
}

// checkAndRead brings Problem and LastDisk up to date. It returns also if the root hangs.
func (r *Root) checkAndRead(ctx context.Context) {
	_ = r.Await(ctx, func() error {
		_ = r.Check()
		r.Disk()
		return nil
	})
}

// Watch checks the root until ctx ends, and calls checked each time. It calls recovered each time that the root has
// been opened again, responds again, or can take new volumes again.
func (r *Root) Watch(ctx context.Context, checked, recovered func()) {
	var log kube.ErrorLog
	knownStore, known := r.Store(), r.Problem()
	for ctx.Err() == nil {
		// A Check by a failed operation may have seen a problem since the last round.
		between := r.Problem()
		r.checkAndRead(ctx)
		checked()
		now := r.Problem()
		hangs := now.Code == volume.CodeRootUnresponsive
		responded := !hangs && r.checkWatchdogs() == nil && r.hung.Swap(false)
		if responded {
			klog.InfoS("The root responds again", "root", r.Path)
		}
		var problem error
		if now.Code != "" && !hangs {
			problem = now
		}
		log.Report(problem, "New volumes cannot be created")
		reopened := r.Store() != nil && r.Store() != knownStore
		repaired := now.Code == "" && known.Code+between.Code != ""
		if reopened || responded || repaired {
			knownStore = r.Store()
			recovered()
		}
		known = now
		r.Checks.Wait(ctx, timers.NextCheck(now.Code != ""))
	}
}

// Disk describes the filesystem that the root is on, as it is now. While the root hangs, it is LastDisk.
func (r *Root) Disk() protocol.Disk {
	if !r.IsMine() {
		r.disk.Store(nil)
	} else {
		_ = r.watched(func() error {
			r.disk.Store(new(readDisk(r.Path)))
			return nil
		})
	}
	return r.LastDisk()
}

// LastDisk is Disk with the figures that were last read, which Watch keeps recent. It does not touch the disk.
func (r *Root) LastDisk() protocol.Disk {
	disk := *cmp.Or(r.disk.Load(), &protocol.Disk{})
	disk.Root, disk.Problem, disk.Shared = r.Path, r.Problem(), r.IsShared()
	if opened := r.Store(); opened != nil {
		disk.RootID, disk.Lacks = opened.ID, strings.Join(opened.Lacks, " ")
	}
	return disk
}

func readDisk(path string) protocol.Disk {
	safefs.BeforeAccess(path)
	found, err := safefs.FilesystemAt(path)
	disk := protocol.Disk{
		Size: found.Size, Used: found.Used, Free: found.Free, Inodes: found.Inodes, FreeInodes: found.FreeInodes,
		SharesBlocks: found.SharesBlocks,
	}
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
