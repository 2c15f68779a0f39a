//go:build linux

package contents

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// liveVolume is a Bound volume that is reserved for one transfer.
type liveVolume struct {
	view.Data
	pv      *volume.PV
	release func()
}

// access returns the volume's present mode and owner, or a class's defaults if it cannot be read.
func (v liveVolume) access() image.Access {
	access := image.Access{Mode: 0o777, UID: -1, GID: -1}
	_ = v.Store.Read(v.Path, func(contents store.Contents) error {
		stat, err := contents.Parent.Stat(contents.Name)
		if err == nil {
			access = image.Access{Mode: stat.Mode &^ unix.S_IFMT, UID: int(stat.Uid), GID: int(stat.Gid)}
		}
		return err
	})
	return access
}

// reserve waits a little until no other command has the volume. With afterTransfers, it also waits until the reconciler
// has finished or undone any earlier transfer of the volume. Without, it reserves only the copy that is to arrive.
func (t transfer) reserve(name string, afterTransfers bool) (release func(), err error) {
	mustWait := func() bool { return afterTransfers && t.Roots.InTransfer(name) != nil }
	reserved := t.await(func() (ok bool) {
		if mustWait() {
			return false
		} else if release, ok = t.Reconciler.Reserve(name, !afterTransfers); ok && mustWait() {
			release()
			return false
		}
		return ok
	})
	if !reserved {
		return nil, volume.Problemf(volume.CodeDataInUse,
			"Another command is moving or replacing volume %s, or an earlier move of the volume is waiting for the other node's agent.",
			name).
			WithCure("Try again when that operation has finished. Run `storage-provisioner doctor -A` to see whether a move is stuck.")
	}
	return release, nil
}

// reserveLive reserves the volume of a Bound claim, and checks that it may be fenced.
func (t transfer) reserveLive(name string, claim types.UID) (v liveVolume, err error) {
	if v.release, err = t.reserve(name, true); err != nil {
		return v, err
	}
	defer func() {
		if err != nil {
			v.release()
		}
	}()
	if v.pv, err = t.API.ReadPV(t.ctx, name); err != nil {
		return v, err
	} else if v.pv == nil || v.pv.Claim.UID != claim || v.pv.Phase != v1.VolumeBound || v.pv.Deleting {
		return v, volume.Problemf(volume.CodeSourceNotReady, "PV %s is being deleted, or is not Bound to the claim.",
			name).WithCure("Run `storage-provisioner doctor` for details.")
	}
	if v.Data, err = t.DataOf(v.pv, v.pv.Claim.Namespace); err != nil {
		return v, err
	}
	return v, t.checkNoOtherUser(v)
}

func (t transfer) checkNoOtherUser(v liveVolume) error {
	other := t.PVUsing(v.pv.Dir, v.pv.Name)
	switch {
	case v.Record.NeverDelete:
		return volume.Problemf(volume.CodeDataInUse,
			"The directory %q already existed and was adopted through a StorageClass with the parameter `reuse`. Such a directory is never removed or replaced.",
			v.pv.Dir).
			WithCure("Run `storage-provisioner export`, and import the archive as a new claim.")
	case other != nil:
		return volume.Problemf(volume.CodeDataInUse, "PV %s points at %q, which overlaps this volume's directory.",
			other.Name, other.Dir).WithCure("Delete that PV first.")
	case !t.onlyReads && t.Roots.IsCloneSource(v.pv.Name):
		return volume.Problemf(volume.CodeDataInUse, "The volume is being cloned or exported.").
			WithCure("Try again when the clone or export has finished, or delete the clone's Pending claim.")
	}
	return nil
}

// nameCacheTime is the longest that an NFS client goes on using a name, unless its mount raises acdirmax.
const nameCacheTime = time.Minute

// fence waits until no node can have a shared volume's directory in its cache. Until then another node can mount the
// fenced volume, and its pod must be among those that the command lists afterwards.
func (t transfer) fence(v liveVolume) error {
	unlock := v.Root.LockOwnership()
	err := t.checkNoOtherUser(v)
	if err == nil {
		err = t.Reconciler.Fence(v.pv, v.Store)
	}
	if unlock(); err == nil && v.isCached() && !kube.Sleep(t.ctx, nameCacheTime) {
		return relay.ErrLost
	}
	return v.Root.Explain(err, uncopyable) // a full disk is no fault of the new contents
}

func (v liveVolume) isCached() bool { return slices.Contains(v.Store.Lacks, safefs.Coherence) }

// fenceNotes is for the Reply before a fence.
func (v liveVolume) fenceNotes() []string {
	if v.isCached() {
		return []string{"Waiting a minute, because other nodes may have cached the volume's directory."}
	}
	return nil
}

// unfence leaves a failure to the reconciler, which tries again.
func (t transfer) unfence(v liveVolume) {
	if failure := v.Store.Unfence(v.pv.Name); failure != nil {
		t.reply.Notes = append(t.reply.Notes, v.Root.Explain(failure).Error())
	}
}
