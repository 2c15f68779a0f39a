//go:build linux

package contents

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// dataOf is View.DataOf with a Problem as its error.
func (t transfer) dataOf(pv *volume.PV, namespace string) (view.Data, error) {
	data, err := t.DataOf(pv, namespace)
	if unusable, ok := errors.AsType[view.UnusableError](err); ok {
		err = volume.Problemf(volume.CodeSourceUnusable, "The data of PV %s cannot be used: %s.", pv.Name, unusable.Cause).
			WithCure("%s", cmp.Or(unusable.Cure, "Run `storage-provisioner doctor` to look for the cause."))
	}
	return data, err
}

func sizedVolumesOff(root *roots.Root) error {
	return volume.Problemf(volume.CodeSizedVolumesOff, "The data is a sized volume, and the agent of the %s runs without --sized-volumes.", root).
		WithCure("Run `storage-provisioner install --sized-volumes`.")
}

// explain is Root.Explain with cures for a user who is waiting for a command. It keeps a safefs.ChangedError in the chain.
func explain(root *roots.Root, err error) error {
	invalid, isInvalid := errors.AsType[archive.InvalidError](err)
	changed, isChanged := errors.AsType[safefs.ChangedError](err)
	noRoom, isPredicted := errors.AsType[store.NoRoomError](err)
	_, isExplained := errors.AsType[volume.Problem](err)
	switch {
	case err == nil, isExplained, errors.Is(err, relay.ErrLost):
		return err
	case errors.Is(err, context.Canceled):
		return relay.ErrLost
	case isChanged:
		return errors.Join(changed, volume.Problemf(volume.CodeSourceChanging, "The copy is not consistent, because %v.", changed).WithCure("Stop the pods or processes that write to the volume, and try again."))
	case isInvalid:
		return volume.Problemf(volume.CodeInvalidArchive, "The archive cannot be used: %v.", invalid)
	case errors.Is(err, store.ErrTooSmall), errors.Is(err, archive.ErrTooLarge):
		return volume.Problemf(volume.CodeNoRoom, "The data does not fit in the volume.").
			WithCure("Import the data with a larger --size. If you are replacing the contents of a claim, expand that claim first. The filesystem itself uses up to a fifth of a volume.")
	case isPredicted && noRoom.Need.Bytes > 0:
		return volume.Problemf(volume.CodeNoRoom, "The data does not fit in the %s. The disk needs another %s of free space and another %s.", root, text.Bytes(noRoom.Short.Bytes), text.Count(int(noRoom.Short.Inodes), "inode")).
			WithCure("%s Otherwise, choose another node.", root.FreeSpaceCure())
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return volume.Problemf(volume.CodeRootFull, "The data does not fit in the %s, because the disk is full.", root).WithCure("%s Otherwise, choose another node.", root.FreeSpaceCure())
	case errors.Is(err, image.ErrInUse):
		return volume.Problemf(volume.CodeDataInUse, "A pod or a process still holds the volume's mount or loop device open. The volume is in the %s.", root).
			WithCure("Run `losetup --list` on that node to find the device. Stop the pod or process that uses the device, and try again.")
	case errors.Is(err, safefs.ErrUncopyable), errors.Is(err, unix.EFBIG), errors.Is(err, unix.ENAMETOOLONG), errors.Is(err, store.ErrUnusable), errors.Is(err, store.ErrGone),
		errors.Is(err, store.ErrOverlap), errors.Is(err, store.ErrNoFreePath):
		return volume.Problemf(volume.CodeSourceUnusable, "The data cannot be copied completely in the %s: %v.", root, err)
	}
	return root.Explain(err)
}
