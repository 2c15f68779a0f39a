//go:build linux

package contents

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// forCommands has the explanations that differ from the usual ones, because a user is waiting for a command.
var forCommands = []roots.Explanation{
	roots.Explains(volume.CodeNoRoom,
		"The data does not fit in the volume.",
		"Import the data with a larger --size. If you are replacing the contents of a claim, expand that claim first. The filesystem itself uses up to a fifth of a volume.",
		store.ErrTooSmall, archive.ErrTooLarge),
	roots.Explains(volume.CodeNoRoom,
		"The data does not fit in the {root}, because its disk has too little free space or too few free inodes.",
		roots.FreeSpaceCure+" An import or a move can also use another node.",
		unix.ENOSPC, unix.EDQUOT),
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

// explain is Root.Explain for a command.
func explain(root *roots.Root, err error) error {
	invalid, isInvalid := errors.AsType[archive.InvalidError](err)
	changed, isChanged := errors.AsType[safefs.ChangedError](err)
	switch _, isExplained := errors.AsType[volume.Problem](err); {
	case isExplained, errors.Is(err, relay.ErrLost):
		return err
	case errors.Is(err, context.Canceled):
		return relay.ErrLost
	case isChanged:
		return volume.Problemf(volume.CodeSourceChanging, "The copy is not consistent, because %v.", changed).
			WithCure("Stop the pods or processes that write to the volume, and try again.")
	case isInvalid:
		return volume.Problemf(volume.CodeInvalidArchive, "The archive cannot be used: %v.", invalid)
	}
	return root.Explain(err, forCommands...)
}

func sizedVolumesOff(root *roots.Root) error {
	return volume.Problemf(volume.CodeSizedVolumesOff,
		"The data is a sized volume, and the agent of the %s runs without --sized-volumes.", root).
		WithCure("Run `storage-provisioner install --sized-volumes`.")
}
