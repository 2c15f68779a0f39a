//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// This file keeps each sized volume that has a PV attached and its room reserved, and detaches
// the orphans. It looks at the disk in every round, so a reboot needs no special case.

const (

	// Pausing in proportion to the number of volumes bounds a round's share of a core.
	pausePerVolume = 50 * time.Millisecond
	longestPause   = 20 * time.Second
)

// CheckDevices keeps /dev correct for raw block volumes until ctx ends, also for those of a root that cannot be opened.
func CheckDevices(ctx context.Context) {
	links := image.Links(volume.DeviceFolder)
	for pause := time.Duration(0); kube.Sleep(ctx, pause); pause = timers.QuickCheck {
		_ = links.Prune() // Attach checks the link of each volume as well, and reports what fails
		links.PrepareForKubelet()
	}
}

// KeepMounted looks after the sized volumes of one root until ctx ends, and leaves them attached. An agent that may not
// mount only warns their claims.
func (r *Reconciler) KeepMounted(ctx context.Context, root *roots.Root) {
	var detached sets.Set[string]
	failed := utilcache.NewExpiring()
	for pause := time.Duration(0); kube.Sleep(ctx, pause); {
		pvs := r.SizedPVsIn(root)
		pause = min(max(timers.QuickCheck, time.Duration(len(pvs))*pausePerVolume), longestPause)
		if r.Capacity == nil {
			pause = timers.UntilCheck(0)
		}
		if opened := root.Store(); opened != nil {
			r.attachAll(ctx, root, opened, pvs, failed)
			detached = r.detachOrphans(opened, detached)
		}
	}
}

// attachAll skips the volumes that are in failed, and adds to it those that cannot be attached.
func (r *Reconciler) attachAll(
	ctx context.Context, root *roots.Root, opened *store.Store, pvs []*volume.PV, failed *utilcache.Expiring,
) {
	for _, pv := range pvs {
		switch _, hasFailed := failed.Get(pv.Name); {
		case ctx.Err() != nil, hasFailed, pv.Reclaimable(), r.Locate(pv) != view.Here:
		case r.ThisNode.DirectoriesOnly:
			r.cannotMount(pv, volume.Problemf(volume.CodeSizedVolumesOff,
				"The agent of the %s runs without --sized-volumes, so it cannot mount this volume. After the node's next reboot, pods that use the volume will not start.",
				root).
				WithCure("Run `storage-provisioner install --sized-volumes`. The volume keeps its data in the meantime."))
		case !r.attach(root, opened, pv):
			failed.Set(pv.Name, true, timers.MountRetry)
		}
	}
}

// attach reports false if the image was tried and could not be attached.
func (r *Reconciler) attach(root *roots.Root, opened *store.Store, pv *volume.PV) bool {
	err := opened.Attach(pv.Name)
	if errors.Is(opened.Reserve(pv.Name), unix.ENOSPC) {
		r.warnClaimOf(pv, kube.ReasonReservationLost, volume.Problemf(volume.CodeReservationLost,
			"A filesystem trim (such as fstrim), or a stay in the trash, returned the volume's unused space to the disk of the %s, and other files have used that space. Writes may fail before the volume is full.",
			root).
			WithCure("%s The agent then reserves the volume's space again automatically.", root.FreeSpaceCure()))
	}
	switch {
	case err == nil, roots.IsAny(err, store.ErrFenced, fs.ErrNotExist, store.ErrRootChanged),
		root.CheckResponsive() != nil:
		// The reconciler warns of a missing directory and of a changed root, and the monitor of a root that hangs.
	case roots.IsAny(err, store.ErrNoRecord, store.ErrNotSized):
		// The reconciler brings data back from the trash.
		if _, trashed := opened.TrashOf(pv.Name, root.Relative(pv.Dir)); !trashed &&
			opened.Phase(pv.Name) == store.NoRecord && !root.IsMissing(pv.Dir) {
			r.cannotMount(pv,
				volume.Problemf(volume.CodeNotMounted,
					"The volume's metadata file is missing from the %s, so the agent cannot mount the volume.", root).
					WithCure("Restore the metadata file from a backup, or mount %q by hand and copy the data out.",
						pv.Dir+"/image"))
		}
	default:
		r.cannotMount(pv, root.Explain(err))
		return false
	}
	return true
}

// cannotMount counts every failure, and not only the first, so that an alert lasts as long as the problem does.
func (r *Reconciler) cannotMount(pv *volume.PV, problem error) {
	r.Operations.CountRefusal(monitor.Mount)
	r.warnClaimOf(pv, kube.ReasonCannotMount, problem)
}

func (r *Reconciler) warnClaimOf(pv *volume.PV, reason string, problem error) {
	if claim := r.BoundClaim(pv); claim != nil {
		r.Events.WarnOnce(claim, reason, problem)
	}
}

// detachOrphans takes and returns the orphans that are known to be detached. It leaves alone the
// data of a Lost claim, which a pod may be using.
func (r *Reconciler) detachOrphans(opened *store.Store, known sets.Set[string]) sets.Set[string] {
	// An orphan that is still held costs a second, so a round stops trying after one. The order is random.
	detached, failed := sets.New[string](), false
	for _, name := range opened.SizedVolumes() {
		if r.ThisNode.DirectoriesOnly || r.IsReferenced(name) {
			continue
		}
		for _, left := range r.Leftovers.Named(name) {
			switch {
			case left.Item != "", r.LostClaim(left.Leftover) != nil:
			case known.Has(name), !failed && opened.Detach(name) == nil:
				detached.Insert(name)
			default:
				failed = true
			}
		}
	}
	return detached
}
