package report

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// The values of Volume.Kind.
const (
	Directory = "directory"
	Sized     = "sized" // with a filesystem
	Block     = "block"
)

// kindOf takes the provisioner and the volume mode of a PV or of its claim.
func kindOf(provisioner string, mode *v1.PersistentVolumeMode) string {
	switch {
	case provisioner != volume.SizedProvisioner:
		return Directory
	case ptr.Deref(mode, "") == v1.PersistentVolumeBlock:
		return Block
	}
	return Sized
}

func kindOfImage(image volume.Image) string {
	switch {
	case image.Size == 0:
		return Directory
	case image.IsBlock():
		return Block
	}
	return Sized
}
