//go:build linux

package lifecycle

import (
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// CheckFits returns a Problem unless existing data, whose record has the given image and is in root, can be the claim's volume as it is.
func (o Order) CheckFits(existing image.Image, root *roots.Root) error {
	has, wanted := volume.Image(existing), o.Request.Image()
	switch {
	case root.IsShared() != o.Request.Shared():
		return volume.CrossesSharedRoot(root.IsShared())
	case has.Kind() != wanted.Kind():
		problem := volume.Problemf(volume.CodeSourceUnusable, "The data is a %s, but the claim and its class ask for a %s.", has.Kind(), wanted.Kind()).
			WithCure("Delete the claim, and create it again with a class and a volumeMode that give a %s.", has.Kind())
		if !has.IsBlock() && !wanted.IsBlock() {
			problem = problem.WithCure("To convert the volume afterwards, clone the restored claim into the other class.")
		}
		return problem
	case has.Size > 0 && volume.Bytes(o.Claim.Request) > has.Size:
		return volume.Problemf(volume.CodeSourceUnusable, "The claim asks for %s, but the data is in a volume of %s.", new(o.Claim.Request), new(has.Capacity())).
			WithCure("Delete the claim, and create it again with the size of that volume. You can raise the request after the claim is Bound.")
	}
	return nil
}
