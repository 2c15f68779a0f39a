//go:build linux

package lifecycle

import (
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// report carries out Warn and Retry. For Retry it returns the problem, so that the queue tries again.
func (r *Reconciler) report(f *facts, action Action) error {
	if action.Step == Warn && (action.Why == Conflict || action.Why == BadRecord || action.Why == NothingAtPath) {
		r.queue.AddAfter(f.name, timers.Recheck)
	}
	reason, problem := r.describe(f, action.Why)
	reclaiming := f.needsReclaim() && !f.Reclaimed
	switch {
	case reclaiming:
		r.Operations.CountRefusal(monitor.Reclaim)
	case f.Claim == ClaimWantsPV:
		r.Events.WarnOnce(f.claim.Meta, kube.ReasonProvisioningFailed, problem)
	case f.Phase == Bound && reason != kube.ReasonFailedDelete:
		r.View.SetWarning(f.name, volume.AsProblem(problem).Code)
		r.Events.WarnOnce(f.pv.Claim, reason, problem)
	}
	switch {
	case action.Step == Retry:
		if reclaiming && f.PV != PVDeleted {
			r.Events.Warn(f.pv.Meta, kube.ReasonFailedDelete, problem)
		}
		return problem
	case action.Why == Conflict:
		r.warnOwner(f)
	case reclaiming, f.pv != nil && (f.Phase != Bound || reason == kube.ReasonFailedDelete):
		r.Events.WarnOnce(f.pv.Meta, reason, problem)
	}
	return nil
}

// describe returns the reason of the event, and the problem in the user's terms.
func (r *Reconciler) describe(f *facts, why Reason) (reason string, problem error) {
	const stockRights = "minikube's built-in permissions do not allow the provisioner to change a PV"
	node := r.Rights.Node()
	switch why {
	case OnOtherNode:
		return kube.ReasonFailedDelete, volume.Problemf(volume.CodeOtherNode, "The data is on another node, and this provisioner manages only the volumes on node %q.", node.Name).
			WithCure("Install the full addon, which runs on every node, or delete the directory and the PV by hand.")
	case OutsideRoots:
		if f.Phase == Bound {
			return kube.ReasonRootChanged, volume.Problemf(volume.CodeOutsideRoots, "Volume %s is at %q, which is not in any of the agent's roots %q. "+
				"The volume cannot be measured, cloned or reclaimed.", f.name, f.pv.Dir, node.Roots).
				WithCure("Start the provisioner with the --root in which the volume was created.")
		}
		return kube.ReasonFailedDelete, volume.Problemf(volume.CodeOutsideRoots, "The PV's path %q is not a valid volume path in any of the roots %q, so nothing is deleted.", f.pv.Dir, node.Roots).
			WithCure("Start the provisioner with the --root in which the volume was created, or delete the data and the PV by hand.")
	case RootChanged:
		return kube.ReasonRootChanged, volume.Problemf(volume.CodeRootChanged, "Volume %s was created in the root with ID %q, but %q now has ID %q. "+
			"Either a disk is not mounted, or the directory was wiped.",
			f.name, f.pv.RootID, f.root.Path, f.store.ID()).
			WithCure("The agent does not delete or recreate the volume. Mount the disk. If the data is lost, delete the claim and the PV, and create the claim again.")
	case NothingAtPath:
		return kube.ReasonDirectoryMissing, volume.Problemf(volume.CodeDirectoryMissing, "The directory %q of volume %s is missing. The agent does not replace it with an empty directory.", f.dir(), f.name).
			WithCure("Check whether `storage-provisioner volumes -A` lists the volume's data as held. If not, restore the directory from a backup. " +
				"If the data is lost, delete the claim and create it again.")
	case BeingCloned:
		return kube.ReasonFailedDelete, volume.Problemf(volume.CodeDataInUse, "The volume is not deleted yet, because it is being exported or a clone still has to be copied from it.").
			WithCure("The volume is reclaimed when the export has ended, or when the clone is Bound or deleted.")
	case UsedByOtherPV:
		return kube.ReasonFailedDelete, volume.Problemf(volume.CodeDataInUse, "PV %s points at %q, which overlaps this volume.", f.other.Name, f.other.Dir).
			WithCure("The data is kept until that PV is deleted.")
	case UsedByOtherRecord:
		return kube.ReasonFailedDelete, describeConflict(f, nil)
	case Conflict:
		return kube.ReasonVolumeConflict, describeConflict(f, r.ownerOfPath(f))
	case CannotUntrash:
		return kube.ReasonDirectoryMissing, volume.Problemf(volume.CodeDirectoryMissing, "The data of volume %s is held in the trash, and cannot be moved back.", f.name).
			WithCure("%v", f.root.Explain(f.rootErr))
	case BadRecord:
		return kube.ReasonRecordUnreadable, volume.Problemf(volume.CodeRecordUnreadable, "The volume works, but cannot be reclaimed, cloned or restored: %v.", f.recordErr)
	case PathMismatch:
		return kube.ReasonFailedDelete, volume.Problemf(volume.CodeRecordMismatch, "The PV points at %q, but the volume's metadata file names %q, so nothing is deleted.", f.pv.Dir, f.root.Path+"/"+f.record.Path).
			WithCure("Delete the PV. The data then stays as an orphan, which you can restore or discard.")
	case CannotFinalize:
		return kube.ReasonFailedDelete, volume.Problemf(volume.CodeMissingRights, "The PV cannot be deleted, because it still has a finalizer that the full addon added, and %s.", stockRights).
			WithCure("To remove the finalizer, run: %s", volume.RemoveFinalizerCommand(f.name))
	case CannotExpand:
		if f.pv.IsSized() {
			_, problem = r.grow(f) // which refuses under these rights
			return kube.ReasonResizeFailed, problem
		}
		return kube.ReasonResizeFailed, volume.Problemf(volume.CodeMissingRights, "The PV cannot be updated with the new size: %s.", stockRights).
			WithCure("A directory volume has no size limit, so its data can still grow. To have the PV show the new size, install the full addon with `storage-provisioner install`.")
	}
	return kube.ReasonFailedDelete, f.root.Explain(f.rootErr)
}
