//go:build linux

package lifecycle

import (
	"cmp"
	"errors"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// grow makes a sized volume as large as its claim asks, and returns the capacity for its PV. Its error is a Problem.
func (r *Reconciler) grow(f *facts) (capacity resource.Quantity, problem error) {
	refuse := func(cause string, args ...any) volume.Problem {
		return volume.Problemf(volume.CodeCannotGrow, "The volume cannot grow to %s: "+cause+". The volume keeps its current size and its data.", append([]any{new(f.claim.Request)}, args...)...)
	}
	switch err := cmp.Or(f.rootErr, f.recordErr); {
	case r.Rights.Node().DirectoriesOnly:
		return capacity, refuse("its agent runs without --sized-volumes").WithCure("Run `storage-provisioner install --sized-volumes`.")
	case err != nil:
		return capacity, f.root.Explain(err)
	case f.Location != view.Here, f.Record != store.Committed, f.RecordState == RecordOtherPath:
		return capacity, refuse("its data was not found on its node").WithCure("Run `storage-provisioner doctor` to find out why.")
	}
	wanted := volume.Image(f.record.Image).Resized(f.claim.Request)
	grown, err := f.store.Grow(f.name, wanted.Size)
	switch _, noRoom := errors.AsType[store.NoRoomError](err); {
	case errors.Is(err, image.ErrGrowthRefused):
		return capacity, refuse("%v", err).
			WithCure("Stop the claim's pods, and clone the claim. To do so, create a larger claim with dataSource {kind: PersistentVolumeClaim, name: %s}.", f.claim.Name)
	case noRoom:
		return capacity, refuse("the disk of the %s does not have enough free space for another %s", f.root, text.Bytes(wanted.Size-f.record.Image.Size)).
			WithCure("%s The volume then grows automatically.", f.root.FreeSpaceCure())
	}
	return volume.Image(grown).Capacity(), f.root.Explain(err)
}
