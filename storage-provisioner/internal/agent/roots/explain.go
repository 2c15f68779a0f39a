//go:build linux

package roots

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// Explanation is the Problem that some errors stand for. In its text, {root} names the root, {error} is the error,
// and {free} is the root's FreeSpaceCure.
type Explanation struct {
	errs        []error
	code        volume.Code
	cause, cure string
}

// Explains returns the Explanation of errs.
func Explains(code volume.Code, cause, cure string, errs ...error) Explanation {
	return Explanation{errs, code, cause, cure}
}

var explanations = []Explanation{
	Explains(volume.CodeAgentUnavailable,
		"Another agent is taking over the {root}.",
		"Claims are retried automatically. If a command failed, run it again in a few seconds.",
		store.ErrNotManager),
	Explains(volume.CodeDataInUse,
		"The data in the {root} cannot be used now, because {error}.",
		"Wait until the command that is using the volume has finished.",
		store.ErrFenced, store.ErrBeingRead),
	Explains(volume.CodeDataInUse,
		"A pod or a process still holds the mount or the loop device of the volume in the {root}.",
		"Run `losetup --list` on that node to find the device, and stop the pod or process that uses it. The provisioner then continues automatically. If a command failed, run it again.",
		image.ErrInUse),
	Explains(volume.CodeDataInUse,
		"The volume is a mount point, or lies under one, so it cannot be created, moved or deleted ({error}). The rest of the {root} is not affected.",
		protocol.MountCure,
		safefs.ErrMount),
	Explains(volume.CodeNoFreePath,
		"Every path that the volume could use in the {root} is taken, by existing files or by a PV that points at, above or below that path.",
		"Move those files away or delete that PV, or create the claim in another namespace.",
		store.ErrNoFreePath),
	Explains(volume.CodeSourceChanging, "The copy has failed in the {root}: {error}.", "", store.ErrImageChanging),
	Explains(volume.CodeNotMounted,
		"The volume in the {root} cannot be used, because {error}.",
		"The provisioner keeps trying, and never reformats the image. See the node's kernel log for details, and docs/recovery.md#disks for how to repair an image.",
		image.ErrCannotAttach, image.ErrNotAttached),
	Explains(volume.CodeRootUnresponsive,
		"The {root} does not respond: an operation on it has not finished after "+timers.Unresponsive.String()+".",
		"Check the root's disk or network mount, and the node's kernel log. Work on this root continues automatically when the root responds. Other roots are not affected.",
		timers.ErrUnresponsive),
	Explains(volume.CodeRecordUnreadable,
		"A file in the {root} cannot be used: {error}.",
		"", // the error has the cure
		store.ErrDamaged, store.ErrNewerFormat),
	Explains(volume.CodeRootFull,
		"The {root} is full, or has too little free space or too few free inodes for this request ({error}).",
		"{free} The provisioner keeps trying.",
		unix.ENOSPC, unix.EDQUOT),
	Explains(volume.CodeRootFailed,
		"The class's uid and gid cannot be set in the {root} ({error}).",
		"Run the provisioner as the user root with CAP_CHOWN, or recreate the StorageClass without uid and gid.",
		image.ErrOwner),
	Explains(volume.CodeRootFailed,
		"The {root}, or a part of it, has been deleted ({error}).",
		"If the problem continues, restart the provisioner's pod, because the pod still has the deleted directory mounted.",
		fs.ErrNotExist),
	Explains(volume.CodeRootFailed,
		"The {root} is not writable ({error}).",
		"Make the root writable, or choose another root with --root. The provisioner keeps trying.",
		unix.EROFS, fs.ErrPermission),
}

// Explain turns an error from the store into a Problem, and returns nil or a Problem as it is. The caller's own
// explanations are tried before the usual ones.
func (r *Root) Explain(err error, own ...Explanation) error {
	if _, isExplained := errors.AsType[volume.Problem](err); isExplained || err == nil {
		return err
	} else if unsupported, ok := errors.AsType[image.UnsupportedError](err); ok {
		return volume.Problemf(volume.CodeNodeLacksSupport, "%s %s.", strings.TrimSpace("Node "+r.node),
			unsupported.Lacks).WithCure("%s", unsupported.Cure)
	} else if errors.Is(err, store.ErrBusy) && r.IsShared() {
		return volume.Problemf(volume.CodeRootFailed,
			"The %s is still locked by an agent that has lost its Lease, or by an agent of another cluster.", r).
			WithCure("Stop that agent if it is paused. If its node has failed, an NFSv4 server frees the lock after about 90 seconds, and an NFSv3 server when the node has rebooted.")
	}
	for _, e := range slices.Concat(own, explanations) {
		if IsAny(err, e.errs...) {
			fill := strings.NewReplacer("{root}", r.String(), "{error}", err.Error(), "{free}",
				r.FreeSpaceCure()).Replace
			return volume.Problem{Code: e.code, Cause: fill(e.cause), Cure: fill(e.cure)}
		}
	}
	return volume.Problemf(volume.CodeRootFailed, "The %s cannot be used (%v).", r, err).
		WithCure("Fix that error, or choose another root with --root. The provisioner keeps trying.")
}

// FreeSpaceCure is the cure for anything that does not fit in the root.
func (r *Root) FreeSpaceCure() string {
	return "Free some space on that disk." + protocol.DescribeTrash(r.Trashed.Load())
}

// IsAny is errors.Is for several targets.
func IsAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
