//go:build linux

package lifecycle

import (
	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// report carries out Warn and Retry. For Retry it returns the problem, so that the queue tries again.
func (r *Reconciler) report(f *facts, step Step, why Reason) error {
	if step == Warn && (why == Conflict || why == BadRecord || why == NothingAtPath) {
		r.queue.AddAfter(f.name, timers.Recheck)
	}
	reason, problem := r.describe(f, why)
	reclaiming := f.needsReclaim() && !f.Reclaimed
	switch {
	case reclaiming:
		r.Operations.CountRefusal(monitor.Reclaim)
	case f.Claim == ClaimWantsPV:
		r.refuse(f, problem)
	case f.Phase == Bound && reason != kube.ReasonFailedDelete:
		r.SetWarning(f.name, volume.AsProblem(problem).Code)
		r.Events.WarnOnce(f.pv.Claim, reason, problem)
	}
	switch {
	case step == Retry:
		if reclaiming && f.PV != PVDeleted {
			r.Events.Warn(f.pv, kube.ReasonFailedDelete, problem)
		}
		return problem
	case why == Conflict:
		r.warnOwner(f)
	case reclaiming, f.pv != nil && (f.Phase != Bound || reason == kube.ReasonFailedDelete):
		r.Events.WarnOnce(f.pv, reason, problem)
	}
	return nil
}

// describe returns the reason of the event, and the problem in the user's terms.
func (r *Reconciler) describe(f *facts, why Reason) (reason string, problem error) {
	const stockRights = "minikube's built-in permissions do not allow the provisioner to change a PV"
	node := r.ThisNode
	switch why {
	case OnOtherNode:
		return kube.ReasonFailedDelete, volume.Problemf(volume.CodeOtherNode,
			"The data is on another node, and this provisioner manages only the volumes on node %q.", node.Name).
			WithCure("Install the full addon, which runs on every node, or delete the directory and the PV by hand.")
	case OutsideRoots:
		if reason = kube.ReasonFailedDelete; f.Phase == Bound {
			reason = kube.ReasonRootChanged
		}
		return reason, volume.Problemf(volume.CodeOutsideRoots,
			"The PV's path %q is not a valid volume path in any of the roots %q. The volume cannot be measured or cloned, and nothing is deleted.",
			f.pv.Dir, node.Roots).
			WithCure("Start the provisioner with the --root in which the volume was created. If you no longer need the volume, delete the data and the PV by hand.")
	case RootChanged:
		return kube.ReasonRootChanged, volume.Problemf(volume.CodeRootChanged,
			"Volume %s was created in the root with ID %q, but %q now has ID %q. "+
				"Either a disk is not mounted, or the directory was wiped.",
			f.name, f.pv.RootID, f.root.Path, f.store.ID).
			WithCure("The agent does not delete or recreate the volume. Mount the disk. If the data is lost, delete the claim and the PV, and create the claim again.")
	case NothingAtPath:
		return kube.ReasonDirectoryMissing, volume.Problemf(volume.CodeDirectoryMissing,
			"The directory %q of volume %s is missing. The agent does not replace it with an empty directory.",
			f.dir(), f.name).
			WithCure("Check whether `storage-provisioner volumes -A` lists the volume's data as held. If not, restore the directory from a backup. " +
				"If the data is lost, delete the claim and create it again.")
	case BeingCloned:
		return kube.ReasonFailedDelete, volume.Problemf(volume.CodeDataInUse,
			"The volume is not deleted yet, because it is being exported or a clone still has to be copied from it.").
			WithCure("The volume is reclaimed when the export has ended, or when the clone is Bound or deleted.")
	case UsedByOtherPV:
		return kube.ReasonFailedDelete, volume.Problemf(volume.CodeDataInUse,
			"PV %s points at %q, which overlaps this volume.", f.other.Name, f.other.Dir).
			WithCure("The data is kept until that PV is deleted.")
	case UsedByOtherRecord:
		return kube.ReasonFailedDelete, describeConflict(f, nil)
	case Conflict:
		return kube.ReasonVolumeConflict, describeConflict(f, r.ownerOfPath(f))
	case CannotUntrash:
		return kube.ReasonDirectoryMissing, volume.Problemf(volume.CodeDirectoryMissing,
			"The data of volume %s is held in the trash, and cannot be moved back.", f.name).
			WithCure("%v", f.root.Explain(f.err))
	case BadRecord:
		return kube.ReasonRecordUnreadable, volume.Problemf(volume.CodeRecordUnreadable,
			"The volume works, but cannot be reclaimed, cloned or restored: %v.", f.err)
	case PathMismatch:
		return kube.ReasonFailedDelete, volume.Problemf(volume.CodeRecordMismatch,
			"The PV points at %q, but the volume's metadata file names %q, so nothing is deleted.",
			f.pv.Dir, f.root.Path+"/"+f.record.Path).
			WithCure("Delete the PV. The data then stays as an orphan, which you can restore or discard.")
	case CannotFinalize:
		return kube.ReasonFailedDelete, volume.Problemf(volume.CodeMissingRights,
			"The PV cannot be deleted, because it still has a finalizer that the full addon added, and %s.",
			stockRights).
			WithCure("To remove the finalizer, run: %s", volume.RemoveFinalizerCommand(f.name))
	case CannotExpand:
		return kube.ReasonResizeFailed, volume.Problemf(volume.CodeMissingRights,
			"The PV cannot be updated with the new size: %s.", stockRights).
			WithCure("Install the full addon with `storage-provisioner install`, and add --sized-volumes for a sized volume. A directory volume has no size limit, so its data can grow in the meantime.")
	}
	return kube.ReasonFailedDelete, f.root.Explain(f.err)
}

const stopSharing = "The pods of both claims use the same files, so stop the pods of one of the claims."

// ownerOfPath returns another PV whose recorded volume is at, above or below the path of f's PV, or nil.
func (r *Reconciler) ownerOfPath(f *facts) *volume.PV {
	for _, other := range r.Overlapping(f.pv.Dir) {
		if other.Name != f.name && f.store.Phase(other.Name) != store.NoRecord && r.Roots.Containing(other.Dir) != nil {
			return other
		}
	}
	return nil
}

// sharesRecordedPath reports whether a conflict is between two records, and not only between a PV and a record.
func (f *facts) sharesRecordedPath() bool {
	return f.Record != store.NoRecord && f.RecordState != RecordOtherPath
}

// describeConflict is for the claim of a PV that points at what is not its own volume. owner may be nil.
func describeConflict(f *facts, owner *volume.PV) error {
	if f.sharesRecordedPath() {
		return volume.Problemf(volume.CodeVolumeConflict,
			"The metadata files of two volumes name the directory %q, so the data of the two volumes may be mixed.",
			f.pv.Dir).
			WithCure("Neither volume is reclaimed. Copy out the data that you need. Then choose the volume to give up, and delete its metadata file from %q.",
				f.root.Path+"/.storage-provisioner/volumes")
	}
	problem := volume.Problemf(volume.CodeVolumeConflict, "PV %s points at %q, which now holds other data.",
		f.name, f.pv.Dir)
	if owner != nil {
		problem = volume.Problemf(volume.CodeVolumeConflict,
			"PV %s points at %q, which belongs to the volume of PV %s.", f.name, f.pv.Dir, owner.Name).
			WithCure(stopSharing)
	}
	if f.inTrash() {
		return problem.WithCure(
			"This claim's own data is held in the trash. Restore the data with `storage-provisioner restore %s --name NAME`. Then delete this claim, which deletes no data.",
			f.name)
	}
	return problem.WithCure(
		"Delete this claim and then its PV, which deletes no data. Then run `storage-provisioner volumes -n %s` to find the claim's own data, and `restore` to get it back.",
		f.pv.Claim.Namespace)
}

// warnOwner tells the other claim of a conflict. It does not name f's claim, which may be in another namespace.
func (r *Reconciler) warnOwner(f *facts) {
	// If both volumes have a record, each has a conflict of its own.
	if owner := r.ownerOfPath(f); owner != nil && owner.Phase == v1.VolumeBound && !f.sharesRecordedPath() {
		r.Events.WarnOnce(owner.Claim, kube.ReasonVolumeConflict,
			volume.Problemf(volume.CodeVolumeConflict,
				"PV %s of another claim points at %q, which belongs to this claim's volume.", f.name, f.pv.Dir).
				WithCure("%s Run `kubectl describe pv %s` to find the other claim. The events of that claim say how to resolve the conflict.",
					stopSharing, f.name))
	}
}
