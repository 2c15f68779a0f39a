//go:build linux

package lifecycle

import (
	"cmp"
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

// resumeCopy starts a copy again from the PV that it began with, whose claim may be gone by now.
func (p *populator) resumeCopy(ctx context.Context, o Order) error {
	if err := p.whyNotCopy(o); err != nil {
		return err
	}
	source := p.PV(o.Record.Origin.Volume)
	if source == nil {
		return nil // the next pass rolls the volume back
	}
	from, err := p.checkSource(source, o)
	if err == nil {
		p.startCopy(ctx, o, source, from)
	}
	return err
}

// beginCopy writes a clone's record. The copy runs in the background, and requeues the volume when it ends.
func (p *populator) beginCopy(ctx context.Context, o Order) error {
	if err := p.whyNotCopy(o); err != nil {
		return err
	}
	source, err := p.CloneSource(o.Claim.Waiting)
	if err != nil {
		return transient{err}
	}
	if _, err := p.checkSource(source, o); err != nil {
		return err
	}
	if ready, err := p.prepareClaim(ctx, o, store.Claim{}); !ready {
		return err
	}
	o.Root = p.Roots.At(o.Request.Root())
	opened, err := o.Root.Open()
	if err != nil {
		return o.Root.Explain(err)
	}
	// Under this lock, the source has either been reclaimed already, or is kept until the copy ends.
	sourceRoot := p.Roots.Containing(source.Dir)
	sourceRoot.Ownership.Lock()
	defer p.Roots.PinSource(source.Name)()
	from, err := p.checkSource(source, o)
	sourceRoot.Ownership.Unlock()
	if err != nil {
		return err
	}
	paths, user := p.FreePaths(opened, o.Request.Paths())
	if err := opened.BeginClone(o.name(), o.recordedClaim(), paths, source.Name, image.Image(o.Request.Image())); err != nil {
		return explainCreate(o.Root, err, o.Claim.Namespace, user)
	}
	p.startCopy(ctx, o, source, from)
	return nil
}

// checkSource returns the store that has a PV's data.
func (p *populator) checkSource(pv *volume.PV, o Order) (*store.Store, error) {
	refuse := func(cause, cure string) error {
		return volume.Problemf(volume.CodeSourceUnusable, "The source volume, PV %s, cannot be copied: %s.", pv.Name, cause).WithCure("%s", cure)
	}
	if pv.Shared != o.Request.Shared() {
		return nil, volume.CrossesSharedRoot(pv.Shared)
	} else if p.Roots.InTransfer(pv.Name) != nil {
		return nil, transient{volume.Problemf(volume.CodeSourceNotReady, "The source volume, PV %s, is being moved or replaced.", pv.Name).
			WithCure("The copy starts automatically afterwards, on the node that has the source then.")}
	}
	data, err := p.DataOf(pv, o.Claim.Namespace)
	unusable, isUnusable := errors.AsType[view.UnusableError](err)
	switch {
	case isUnusable:
		return nil, refuse(unusable.Cause, cmp.Or(unusable.Cure, cloneCures[unusable.Kind]))
	case err == nil && volume.Image(data.Record.Image).IsBlock() != o.Request.Image().IsBlock():
		return nil, refuse("only one of the two claims has the volumeMode Block", "Delete this claim, and create it again with the volumeMode of the source claim.")
	}
	return data.Store, err
}

var cloneCures = map[view.UnusableKind]string{
	view.NotOurs:   "Delete this claim, create it again without a data source, and copy the data into it yourself.",
	view.Elsewhere: "Install the full addon, and create this claim again. The clone is then created on the source's node.",
	view.Missing:   "Restore the source claim. The copy then starts automatically.",
}

func (p *populator) startCopy(ctx context.Context, o Order, source *volume.PV, from *store.Store) {
	relative, _ := volume.Within(from.Path(), source.Dir)
	p.copies.start(ctx, o.name(), job{
		copy: func(ctx context.Context, progress *safefs.Progress) error {
			opened, err := o.Root.Open()
			if err != nil {
				return o.Root.Explain(err)
			}
			began := time.Now()
			if err = p.copyOneInstant(ctx, o, opened, from, relative, progress); errors.Is(err, context.Canceled) {
				return nil
			}
			return explainCopy(o, progress, p.Operations.Count(monitor.Clone, began, err))
		},
		once: o.isSnapshot(),
		report: func(progress *safefs.Progress) {
			p.Events.Inform(o.Claim.Meta, kube.ReasonCloning, describeProgress(o.Claim.CloneOf, progress))
		},
		ended: func() {
			o.Root.ScheduleSweep()
			p.requeue(o.name())
			p.requeue(source.Name)
		},
	})
}

func explainCopy(o Order, progress *safefs.Progress, err error) error {
	root, image := o.Root, o.Request.Image()
	then, live := "The copy then starts automatically.", "annotate this claim with "+volume.AnnSnapshotMode+"=live"
	if o.isSnapshot() {
		then, live = snapshotFailed, "run `storage-provisioner snapshot` with --live"
	}
	if errors.Is(err, errSnapshotTooLate) {
		return err
	}
	if errors.Is(err, store.ErrTooSmall) {
		cure := "Delete this claim, and create it again with a larger request. Allow a fifth of the volume for the filesystem's own use."
		if image.IsBlock() {
			cure = "Delete this claim, and create it again with a request of at least the source's size."
		}
		return volume.Problemf(volume.CodeSourceUnusable, "The copy does not fit in a volume of %s, because the source uses %s.", new(image.Capacity()), text.Bytes(progress.Total.Load().Bytes)).WithCure("%s", cure)
	}
	if noRoom, ok := errors.AsType[store.NoRoomError](err); ok && image.Size > 0 {
		needed := new(image.Capacity()).String()
		if image.Sparse {
			needed = "the source's data"
		}
		return volume.Problemf(volume.CodeNoRoom, "A clone is created on the same node as its source, and the disk of the %s does not have enough free space for %s.", root, needed).
			WithCure("%s %s", root.FreeSpaceCure(), then)
	} else if ok {
		return volume.Problemf(volume.CodeRootFull, "The copy would not fit in the %s, because the source uses %s in %s.", root, text.Bytes(noRoom.Need.Bytes), text.Count(int(noRoom.Need.Inodes), "file")).
			WithCure("%s %s", root.FreeSpaceCure(), then)
	}
	if _, changed := errors.AsType[safefs.ChangedError](err); changed || errors.Is(err, store.ErrChangesHidden) {
		cause := "its files keep changing"
		if !changed {
			cause = "the claim may be in use, and its filesystem (such as tmpfs or a network filesystem) does not let the agent detect every change"
			if !o.isSnapshot() {
				then += " With minikube's built-in permissions the agent cannot see the pods, so annotate this claim with " +
					volume.AnnSnapshotMode + "=unused once they have stopped."
			}
		}
		return volume.Problemf(volume.CodeSourceChanging, "A consistent copy of claim %s cannot be created, because %s.", o.Claim.CloneOf, cause).
			WithCure("Stop the pods of claim %s, or %s, which copies the files even while they change. %s", o.Claim.CloneOf, live, then)
	}
	if errors.Is(err, safefs.ErrUncopyable) {
		return volume.Problemf(volume.CodeSourceUnusable, "The source cannot be copied completely: %v.", err).
			WithCure("Fix that problem, or copy the data by hand. %s", then)
	}
	if errors.Is(err, unix.ENOSPC) {
		err = unix.ENOSPC // the file in the error differs each time, and would make each warning a new event
	}
	if err != nil && o.isSnapshot() {
		return volume.Problemf(volume.AsProblem(root.Explain(err)).Code, "The copy has failed in the %s: %v.", root, err).WithCure(snapshotFailed)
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
