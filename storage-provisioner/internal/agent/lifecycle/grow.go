//go:build linux

package lifecycle

import (
	"cmp"
	"errors"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/backend"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// grow makes a sized volume as large as its claim asks, and returns the capacity for its PV. Its error is a Problem.
func (r *Reconciler) grow(f *facts) (capacity resource.Quantity, problem error) {
	refuse := func(cause string, args ...any) volume.Problem {
		return volume.Problemf(volume.CodeCannotGrow, "The volume keeps its size and its data, and cannot grow to %s: "+cause+".", append([]any{new(f.claim.Request)}, args...)...)
	}
	switch err := cmp.Or(f.rootErr, f.recordErr); {
	case r.Rights.Node().DirectoriesOnly:
		return capacity, refuse("its agent runs without --sized-volumes").WithCure("Run `storage-provisioner install --sized-volumes`.")
	case err != nil:
		return capacity, f.root.Explain(err)
	case f.Location != cluster.Here, f.Record != store.Committed, f.RecordState == RecordOtherPath:
		return capacity, refuse("its data was not found on its node").WithCure("`storage-provisioner doctor` says why.")
	}
	wanted := volume.Image(f.record.Image).Resized(f.claim.Request)
	grown, err := f.store.Grow(f.name, wanted.Size)
	switch _, noRoom := errors.AsType[store.NoRoomError](err); {
	case errors.Is(err, backend.ErrGrowthRefused):
		return capacity, refuse("%v", err).
			WithCure("Stop the claim's pods, and clone it into a larger claim: create one with dataSource {kind: PersistentVolumeClaim, name: %s}.", f.claim.Name)
	case noRoom && f.root.RequestRoom(err):
		return capacity, errMakingRoom
	case noRoom:
		return capacity, refuse("the disk of the %s cannot spare another %s", f.root, text.Bytes(wanted.Size-f.record.Image.Size)).
			WithCure("Free some space there, and it grows by itself.")
	}
	return volume.Image(grown).Capacity(), f.root.Explain(err)
}

// errMakingRoom is not reported, since the growth succeeds at the next attempt.
var errMakingRoom = errors.New("trash is being purged to make room")
