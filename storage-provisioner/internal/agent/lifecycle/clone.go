//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	// A failed copy waits this many times as long as it ran, so that a copy that cannot succeed costs little.
	failurePauseFactor  = 10
	longestFailurePause = 5 * time.Minute
)

// beginCopy writes a clone's record, and starts its copy.
func (r *Reconciler) beginCopy(ctx context.Context, f *facts) error {
	source, err := r.CloneSource(f.claim.Waiting)
	if err != nil {
		return transient{err}
	}
	if _, err := r.checkSource(source, f); err != nil {
		return err
	}
	if ready, err := r.prepareClaim(ctx, f, store.Claim{}); !ready {
		return err
	}
	f.root = r.rootOfClass(f)
	opened, err := f.root.Open()
	if err != nil {
		return err
	}
	// From here on, the source has either been reclaimed already, or is kept until the copy ends.
	defer r.Roots.PinSource(r.Roots.Containing(source.Dir), source.Name)()
	if _, err := r.checkSource(source, f); err != nil {
		return err
	}
	paths := r.FreePaths(opened, f.request.Paths())
	if err := opened.BeginClone(f.name, f.recordedClaim(), paths, source.Name,
		image.Image(f.request.Image())); err != nil {
		return f.root.Explain(err)
	}
	return r.startCopy(ctx, f, source)
}

// checkSource returns where the data of the PV that is to be copied is.
func (r *Reconciler) checkSource(pv *volume.PV, f *facts) (data view.Data, err error) {
	if pv.Shared != f.request.Shared() {
		return data, volume.CrossesSharedRoot(pv.Shared)
	} else if r.Roots.InTransfer(pv.Name) != nil {
		return data,
			transient{volume.Problemf(volume.CodeSourceNotReady,
				"The source volume, PV %s, is being moved or replaced.", pv.Name).
				WithCure("The copy starts automatically afterwards, on the node that has the source then.")}
	}
	data, err = r.DataOf(pv, f.claim.Namespace)
	if err == nil && volume.Image(data.Record.Image).IsBlock() != f.request.Image().IsBlock() {
		err = volume.Problemf(volume.CodeSourceUnusable,
			"The source volume, PV %s, cannot be copied: only one of the two claims has the volumeMode Block.",
			pv.Name).
			WithCure("Delete this claim, and create it again with the volumeMode of the source claim.")
	}
	return data, err
}

// startCopy copies a PV into a clone that has a record. The copy runs in the background, and requeues the volume when
// it ends.
func (r *Reconciler) startCopy(ctx context.Context, f *facts, source *volume.PV) error {
	if source == nil {
		return nil // the next pass rolls the volume back
	}
	from, err := r.checkSource(source, f)
	if err != nil {
		return err
	}
	work := func(ctx context.Context, progress *safefs.Progress) {
		began := time.Now()
		to, err := f.root.Open()
		if err == nil {
			if err = r.copyOneInstant(ctx, f, to, from, progress); errors.Is(err, context.Canceled) {
				return
			}
			err = explainCopy(f, progress, r.Operations.Count(monitor.Clone, began, err))
		}
		pause := pauseAfterFailure(time.Since(began))
		if f.isSnapshot() {
			pause = time.Hour // the failure is final, and by then the snapshot's deadline gives a failure of its own
		}
		if err != nil {
			r.failedCopies.Set(f.name, err, pause)
		}
	}
	report := func(progress *safefs.Progress) {
		r.Events.Inform(f.claim.Meta, kube.ReasonCloning, describeProgress(f.origin.Clone, progress))
	}
	r.copies.start(ctx, f.name, work, report, func() {
		f.root.Sweeps.Wake()
		r.Enqueue(f.name)
		r.Enqueue(source.Name)
	})
	return nil
}

func pauseAfterFailure(took time.Duration) time.Duration {
	return min(max(time.Second, failurePauseFactor*took), longestFailurePause)
}

func explainCopy(f *facts, progress *safefs.Progress, err error) error {
	root, image, source := f.root, f.request.Image(), f.origin.Clone
	then, live := "The copy then starts automatically.", "annotate this claim with "+volume.AnnSnapshotMode+"=live"
	unused := " With minikube's built-in permissions the agent cannot see the pods, so annotate this claim with " +
		volume.AnnSnapshotMode + "=unused once they have stopped."
	if f.isSnapshot() {
		then, live, unused = volume.SnapshotFailed,
			"run `storage-provisioner snapshot` with --restart-pods, or else with --live", ""
	}
	if f.claim.Annotations[volume.AnnVolumeSnapshot] != "" {
		live = `use a VolumeSnapshotClass with the parameter live: "true"`
	}
	inconsistent := func(cause, then string) error {
		return volume.Problemf(volume.CodeSourceChanging,
			"A consistent copy of claim %s cannot be created, because %s.", source, cause).
			WithCure("Stop the pods of claim %s, or %s, which copies the files even while they change. %s",
				source, live, then)
	}
	noRoom, lacksRoom := errors.AsType[store.NoRoomError](err)
	switch _, changed := errors.AsType[safefs.ChangedError](err); {
	case err == nil, errors.Is(err, errSnapshotTooLate):
		return err
	case errors.Is(err, store.ErrTooSmall):
		cure :=
			"Delete this claim, and create it again with at least the source's size. For files from another kind of volume, add a fifth for the filesystem's own use."
		if f.isSnapshot() {
			cure = "The claim's class gives another kind of volume than it used to, so run `storage-provisioner export` instead. " +
				then
		}
		return volume.Problemf(volume.CodeSourceUnusable,
			"The copy does not fit in a volume of %s, because the source uses %s.",
			new(image.Capacity()), text.Bytes(progress.Total.Load().Bytes)).WithCure("%s", cure)
	case lacksRoom && image.Size > 0:
		needed := new(image.Capacity()).String()
		if image.Sparse {
			needed = "the source's data"
		}
		return volume.Problemf(volume.CodeNoRoom,
			"A clone is created on the same node as its source, and the disk of the %s does not have enough free space for %s.",
			root, needed).
			WithCure("%s %s", root.FreeSpaceCure(), then)
	case lacksRoom:
		return volume.Problemf(volume.CodeRootFull,
			"The copy would not fit in the %s, because the source uses %s in %s.",
			root, text.Bytes(noRoom.Need.Bytes), text.Count(int(noRoom.Need.Inodes), "file")).
			WithCure("%s %s", root.FreeSpaceCure(), then)
	case changed:
		return inconsistent("its files keep changing", then)
	case errors.Is(err, store.ErrChangesHidden):
		return inconsistent(
			"the claim may be in use, and its filesystem (such as tmpfs or a network filesystem) does not let the agent detect every change",
			then+unused)
	case errors.Is(err, safefs.ErrUncopyable):
		return volume.Problemf(volume.CodeSourceUnusable, "The source cannot be copied completely: %v.", err).
			WithCure("Fix that problem, or copy the data by hand. %s", then)
	case errors.Is(err, unix.ENOSPC):
		err = unix.ENOSPC // the file in the error differs each time, and would make each warning a new event
	}
	if f.isSnapshot() {
		return volume.Problemf(volume.AsProblem(root.Explain(err)).Code, "The copy has failed in the %s: %v.",
			root, err).WithCure(volume.SnapshotFailed)
	}
	return root.Explain(err)
}

func describeProgress(source string, progress *safefs.Progress) string {
	total := progress.Total.Load()
	if total == nil {
		return fmt.Sprintf("Preparing to copy claim %s.", source)
	}
	return fmt.Sprintf("Copying claim %s: %s of about %s, and %d of about %d files.", source,
		text.Bytes(progress.Bytes.Load()), text.Bytes(total.Bytes), progress.Entries.Load(), total.Inodes)
}
