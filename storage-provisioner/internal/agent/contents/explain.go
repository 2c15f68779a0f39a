//go:build linux

package contents

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// forCommands has the explanations that differ from the usual ones, because a user is waiting for a command.
var forCommands = []roots.Explanation{
	roots.Explains(volume.CodeNoRoom,
		"The data does not fit in the volume.",
		"Import the data with a larger --size. If you are replacing the contents of a claim, expand that claim first. The filesystem itself uses up to a fifth of a volume.",
		store.ErrTooSmall, archive.ErrTooLarge),
	roots.Explains(volume.CodeRootFull,
		"The data does not fit in the {root}, because the disk is full.",
		"{free} An import or a move can also use another node.",
		unix.ENOSPC, unix.EDQUOT),
	roots.Explains(volume.CodeDataInUse,
		"A pod or a process still holds the volume's mount or loop device open. The volume is in the {root}.",
		"Run `losetup --list` on that node to find the device. Stop the pod or process that uses the device, and try again.",
		image.ErrInUse),
	roots.Explains(volume.CodeSourceChanging,
		"A pod is using the volume, whose filesystem (such as tmpfs, ZFS or NFS) does not let the agent detect every change.",
		"Stop the pod, and try again.",
		store.ErrChangesHidden),
	uncopyable,
}

var uncopyable = roots.Explains(volume.CodeSourceUnusable,
	"The data cannot be copied completely in the {root}: {error}.",
	"",
	safefs.ErrUncopyable, unix.EFBIG, unix.ENAMETOOLONG, store.ErrUnusable, store.ErrGone, store.ErrOverlap,
	store.ErrNoFreePath)

// explain is Root.Explain for a command. It keeps a safefs.ChangedError in the chain.
func explain(root *roots.Root, err error) error {
	invalid, isInvalid := errors.AsType[archive.InvalidError](err)
	changed, isChanged := errors.AsType[safefs.ChangedError](err)
	noRoom, _ := errors.AsType[store.NoRoomError](err)
	switch _, isExplained := errors.AsType[volume.Problem](err); {
	case isExplained, errors.Is(err, relay.ErrLost):
		return err
	case errors.Is(err, context.Canceled):
		return relay.ErrLost
	case isChanged:
		return errors.Join(changed,
			volume.Problemf(volume.CodeSourceChanging, "The copy is not consistent, because %v.", changed).
				WithCure("Stop the pods or processes that write to the volume, and try again."))
	case isInvalid:
		return volume.Problemf(volume.CodeInvalidArchive, "The archive cannot be used: %v.", invalid)
	case noRoom.Need.Bytes > 0:
		return volume.Problemf(volume.CodeNoRoom,
			"The data does not fit in the %s. The disk needs another %s of free space and another %s.",
			root, text.Bytes(noRoom.Short.Bytes), text.Count(int(noRoom.Short.Inodes), "inode")).
			WithCure("%s An import or a move can also use another node.", root.FreeSpaceCure())
	}
	return root.Explain(err, forCommands...)
}

func sizedVolumesOff(root *roots.Root) error {
	return volume.Problemf(volume.CodeSizedVolumesOff,
		"The data is a sized volume, and the agent of the %s runs without --sized-volumes.", root).
		WithCure("Run `storage-provisioner install --sized-volumes`.")
}
