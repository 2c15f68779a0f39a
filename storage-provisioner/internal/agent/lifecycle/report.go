//go:build linux

package lifecycle

import (
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// recheckPeriod is how soon a warning's cause is looked at again, if a change on the disk can end it.
const recheckPeriod = 5 * time.Second

// report carries out Warn and Retry. For Retry it returns the problem, so that the queue tries again.
func (r *Reconciler) report(f *facts, action Action) error {
	if action.Step == Warn && (action.Why == Conflict || action.Why == BadRecord || action.Why == NothingAtPath) {
		r.queue.AddAfter(f.name, recheckPeriod)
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
	const stockRights = "minikube's stock rights do not allow a PV to be changed"
	node := r.Rights.Node()
	switch why {
	case OnOtherNode:
		return kube.ReasonFailedDelete, volume.Problemf(volume.CodeOtherNode, "The data is on another node, and this provisioner serves only node %q.", node.Name).
			WithCure("Install the full addon, which runs on every node, or remove the directory and the PV by hand.")
	case OutsideRoots:
		if f.Phase == Bound {
			return kube.ReasonRootChanged, volume.Problemf(volume.CodeOutsideRoots, "Volume %s is at %q, which is in none of the agent's roots %q, so it cannot be measured, cloned or reclaimed.", f.name, f.pv.Dir, node.Roots).
				WithCure("Start the provisioner with the --root that made it.")
		}
		return kube.ReasonFailedDelete, volume.Problemf(volume.CodeOutsideRoots, "The PV's path %q is not a volume's place in the roots %q, so nothing is removed.", f.pv.Dir, node.Roots).
			WithCure("Start the provisioner with the --root that made it, or remove the data and the PV by hand.")
	case RootChanged:
		return kube.ReasonRootChanged, volume.Problemf(volume.CodeRootChanged, "Volume %s was made on the root with ID %q, but %q now has ID %q: a disk is not mounted, or the folder was wiped.",
			f.name, f.pv.RootID, f.root.Path, f.store.ID()).
			WithCure("Nothing is removed or made again. Mount the disk; or, if the data is lost, delete the claim and the PV and make the claim again.")
	case NothingAtPath:
		return kube.ReasonDirectoryMissing, volume.Problemf(volume.CodeDirectoryMissing, "The directory %q of volume %s is gone, and is not made again empty.", f.dir(), f.name).
			WithCure("Check whether `storage-provisioner volumes -A` lists its data as held. If not, put it back from a backup; or, if the data is lost, delete the claim and make it again.")
	case BeingCloned:
		return kube.ReasonFailedDelete, volume.Problemf(volume.CodeDataInUse, "The volume is kept, because a clone is yet to be copied from it, or it is being exported.").
			WithCure("It is reclaimed once that clone is Bound or deleted, or the export has ended.")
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
		return kube.ReasonFailedDelete, volume.Problemf(volume.CodeRecordMismatch, "The PV points at %q but its record at %q, so nothing is removed.", f.pv.Dir, f.root.Path+"/"+f.record.Path).
			WithCure("Delete the PV; the data then stays as an orphan, which can be restored or discarded.")
	case CannotFinalize:
		return kube.ReasonFailedDelete, volume.Problemf(volume.CodeMissingRights, "The PV is held only by a finalizer that the full addon put there, and %s.", stockRights).
			WithCure("Free it with: %s", volume.RemoveFinalizerCommand(f.name))
	case CannotExpand:
		if f.pv.IsSized() {
			_, problem = r.grow(f) // which refuses under these rights
			return kube.ReasonResizeFailed, problem
		}
		return kube.ReasonResizeFailed, volume.Problemf(volume.CodeMissingRights, "The new size cannot be recorded: %s.", stockRights).
			WithCure("A directory volume has no limit, so it can grow all the same. To have it recorded, install the full addon with `storage-provisioner install`.")
	}
	return kube.ReasonFailedDelete, f.root.Explain(f.rootErr)
}
