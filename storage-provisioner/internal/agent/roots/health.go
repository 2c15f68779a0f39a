//go:build linux

package roots

import (
	"context"
	"os"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// Check finds out whether a volume can be made in the root now.
func (r *Root) Check() nodeapi.Root {
	s, err := r.Open()
	if err == nil {
		err = s.CheckRoom()
	}
	status := nodeapi.Root{Path: r.Path, NeedsPurge: r.PurgeWouldHelp(err)}
	if err != nil && !status.NeedsPurge {
		status.Problem = volume.AsProblem(r.Explain(err))
		status.Fault = status.Problem.Error()
	}
	r.status.Store(&status)
	return status
}

// Status returns the result of the last Check, or runs the first.
func (r *Root) Status() nodeapi.Root {
	if status := r.status.Load(); status != nil {
		return *status
	}
	return r.Check()
}

// Watch checks the root until ctx ends. It calls recovered each time that the root has been opened
// again, or can take new volumes again.
func (r *Root) Watch(ctx context.Context, recovered func()) {
	var log kube.ErrorLog
	knownStore, known := r.Store(), r.Status()
	wait.UntilWithContext(ctx, func(context.Context) {
		// A Check by a failed operation may have seen a problem since the last round.
		between, now := r.Status(), r.Check()
		var problem error
		if now.Fault != "" {
			problem = now.Problem
		}
		log.Report(problem, "No new volume can be made")
		reopened := r.Store() != nil && r.Store() != knownStore
		if reopened || now.Fault == "" && known.Fault+between.Fault != "" || !now.NeedsPurge && (known.NeedsPurge || between.NeedsPurge) {
			knownStore = r.Store()
			recovered()
		}
		known = now
	}, CheckPeriod)
}

// Disk describes the filesystem that the root is on.
func (r *Root) Disk() nodeapi.Disk {
	found, err := safefs.FilesystemAt(r.Path)
	status := r.Status()
	disk := nodeapi.Disk{
		Root: r.Path, Fault: status.Fault, Problem: status.Problem,
		Size: found.Size, Used: found.Used, Free: found.Free, Inodes: found.Inodes, FreeInodes: found.FreeInodes,
	}
	if opened := r.Store(); opened != nil {
		disk.RootID = opened.ID()
	}
	// Not every container runtime uses overlayfs, but every pod has this variable.
	inContainer := found.Overlay || os.Getenv("KUBERNETES_SERVICE_HOST") != ""
	if err == nil && inContainer && safefs.OnTopMount(r.Path) {
		disk.Volatile = nodeapi.InContainer
	} else if found.InMemory {
		disk.Volatile = nodeapi.InMemory
	}
	return disk
}

// WarnIfLarger warns a claim that asks for more than the root's whole disk.
func (r *Root) WarnIfLarger(events *kube.Events, claim *volume.Claim) {
	wanted := claim.Request
	if found, _ := safefs.FilesystemAt(r.Path); found.Size > 0 && wanted.CmpInt64(found.Size) > 0 {
		events.WarnOnce(claim.Meta, kube.ReasonLargerThanDisk,
			volume.Problemf(volume.CodeLargerThanDisk, "The claim asks for %s, but the whole disk of the %s is %s.", &wanted, r, text.Bytes(found.Size)).
				WithCure("It is served all the same, since sizes are not enforced; writes fail when the disk is full. If the data will grow that large, use a larger disk."))
	}
}
