//go:build linux

// Package lifecycle takes each volume from a claim to a directory and a PV, and later to the trash.
// Decide chooses each step, and the Reconciler gathers the facts for it and carries the step out.
package lifecycle

import (
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
)

// Decide returns the next step for a volume. It does no I/O.
func Decide(o Observed) (Step, Reason) {
	switch {
	case o.Progress == Transferring:
		return ContinueTransfer, ""
	case o.PV == PVDeleted && (o.Reclaimed || !o.needsReclaim()):
		return ForgetPV, ""
	case o.Progress == Copying && !o.claimNeedsVolume():
		return StopCopy, ""
	case o.Role == Standby, o.Progress == Copying: // the copy requeues this volume when it finishes
		return Nothing, ""
	case o.Record.Uncommitted() && (o.PV != NoPV || !o.claimNeedsVolume() || o.RecordState == RecordObsolete):
		return commitOrRollBack(o)
	case o.PV == NoPV:
		return provision(o)
	case o.needsReclaim():
		return reclaim(o)
	}
	return maintain(o)
}

// provision is for a volume that has no PV.
func provision(o Observed) (Step, Reason) {
	switch {
	case o.Claim == ClaimInvalid:
		return Refuse, ""
	case o.Claim == ClaimWantsPV:
		return restoreLostClaim(o)
	case o.Claim != ClaimAssigned:
		return Nothing, ""
	case o.Progress == Populated && (o.Record == store.Pending || o.Record == store.Committed) &&
		o.RecordState == RecordCurrent && o.Disk != RootFailed:
		return CreatePV, ""
	case o.Record != store.NoRecord && !o.Confirmed:
		return ReadPV, "" // an earlier attempt may have created the PV
	}
	return Populate, ""
}

// restoreLostClaim makes trashed data an orphan first, so that it is safe if the PV cannot be created.
func restoreLostClaim(o Observed) (Step, Reason) {
	switch {
	case o.Disk == RootFailed:
		return Retry, RootUnusable
	case !o.Confirmed:
		return ReadPV, ""
	case o.inTrash():
		return Untrash, ""
	case o.Disk == DirectoryMissing:
		return Warn, NothingAtPath
	case o.Record == store.Committed && o.RecordState == RecordCurrent:
		return RecreatePV, ""
	}
	return Nothing, ""
}

// commitOrRollBack is for an uncommitted volume that has got a PV, or will get none.
func commitOrRollBack(o Observed) (Step, Reason) {
	switch {
	case o.Disk == RootFailed:
		return Retry, RootUnusable
	case o.PV != NoPV && o.RootID == SameRootID && o.Record == store.Pending:
		return Commit, ""
	case !o.Confirmed:
		return ReadPV, ""
	case o.PV == NoPV && o.Claim == ClaimNamesPV && o.Record == store.Pending:
		return Commit, "" // the claim is Lost, and its pod may be using the directory
	case o.Overlap == PVInRoot:
		return DropRecord, "" // minikube's provisioner chooses the same path as we do
	}
	return RollBack, ""
}

// reclaim is for a Released PV with the policy Delete.
func reclaim(o Observed) (Step, Reason) {
	switch {
	case o.Reclaimed && o.PV == PVExists && (!o.Finalizer || o.Role == Alone):
		return DeletePV, ""
	case !o.Confirmed:
		return ReadPV, "" // somebody may have just set Retain, or bound the PV again
	case o.Reclaimed && o.Role == Alone:
		return Warn, CannotFinalize
	case o.Reclaimed:
		return RemoveFinalizer, ""
	case o.Disk == RootFailed:
		return postpone(o, Retry, RootUnusable)
	case o.Location == view.OtherNode:
		return keep(o, Warn, OnOtherNode)
	case o.Location == view.OutsideRoots:
		return keep(o, Warn, OutsideRoots)
	case o.Location == view.OtherRoot, o.RootID == OtherRootID:
		return keep(o, Warn, RootChanged)
	case o.Progress == CloneSource:
		return postpone(o, Retry, BeingCloned)
	case o.Record == store.NoRecord:
		return reclaimUnrecorded(o)
	case o.RecordState == RecordUnreadable:
		return keep(o, Retry, BadRecord)
	case o.RecordState == RecordOtherPath:
		return keep(o, Retry, PathMismatch)
	case o.recordNeedsUpdate():
		return UpdateRecord, ""
	case o.NeverDelete:
		return KeepData, Reused
	case o.RecordState == RecordNeverBound:
		return KeepData, NeverBound
	case o.Phase == ReleasedEarlier:
		return KeepData, LeftByOther
	case o.Overlap == OtherRecord:
		return keep(o, Retry, UsedByOtherRecord)
	case o.Overlap != NoOverlap:
		// Only this PV may remove the directory, so it waits for the other PV to go.
		return keep(o, Retry, UsedByOtherPV)
	}
	return Trash, ""
}

// reclaimUnrecorded is mostly for the PVs of minikube's provisioner, many of which may share a directory.
func reclaimUnrecorded(o Observed) (Step, Reason) {
	switch {
	case o.inTrash():
		return KeepData, AlreadyTrashed
	case o.Disk == DirectoryMissing:
		return KeepData, NothingAtPath
	case o.RootID != NoRootID:
		return KeepData, RecordMissing
	case o.Overlap == PVInRoot:
		return KeepData, UsedByOtherPV // the last PV on a directory removes it
	case o.Overlap == PVAboveRoot:
		return keep(o, Retry, UsedByOtherPV)
	case o.Overlap == OtherRecord:
		return KeepData, UsedByOtherRecord
	case o.Phase == ReleasedEarlier:
		return MakeOrphan, ""
	}
	return TrashUnrecorded, ""
}

// keep is for data that must not be removed. If somebody has deleted the PV, the data becomes an orphan.
func keep(o Observed, report Step, why Reason) (Step, Reason) {
	if o.PV != PVExists {
		return KeepData, why
	}
	return postpone(o, report, why)
}

// postpone is for a reclaim that has to wait. A PV that names no node gets this one first, or the leader
// would conclude that no node has the data, and delete the PV.
func postpone(o Observed, report Step, why Reason) (Step, Reason) {
	if o.PV == PVExists && !o.NamesNode && o.Role != Alone {
		return AnnotateNode, ""
	}
	return report, why
}

// maintain is for every other PV.
func maintain(o Observed) (Step, Reason) {
	ours := o.Location.Responsible() && o.Location != view.FoundHere
	// Expanding needs no disk, so the leader does it for the PVs that name no node.
	expands := ours || o.Role == Leader && (o.Location == view.Unlocated || o.Location == view.FoundHere)
	mayPatch := ours && o.Role != Alone
	finalizerIsObsolete := o.Finalizer && (!o.DeletePolicy || o.PV == PVDeleting && o.Phase != Bound)
	// A PV that is being deleted keeps no data, unless a claim is still bound to it.
	isBack := o.Location == view.Here && o.inTrash() && (o.PV == PVExists || o.Phase == Bound)
	mayUntrash := isBack && o.Disk == InTrash && o.Overlap == NoOverlap
	switch {
	case mayUntrash && !o.Confirmed:
		return ReadPV, ""
	case mayUntrash:
		return Untrash, ""
	case o.Location == view.Here && o.Disk != RootFailed && o.recordNeedsUpdate():
		// A cluster can be wiped without notice, so this does not wait for the deletion.
		return UpdateRecord, ""
	case o.mayAdopt():
		return Adopt, ""
	case mayPatch && o.Phase == Bound && !o.NamesNode:
		return AnnotateNode, ""
	case mayPatch && o.Phase == Bound && o.PV == PVExists && o.DeletePolicy && !o.Finalizer:
		return AddFinalizer, ""
	case mayPatch && finalizerIsObsolete:
		return RemoveFinalizer, ""
	case expands && o.Claim == ClaimExceedsPV && o.Role != Alone:
		return ExpandPV, ""
	case expands && o.Claim == ClaimStatusOld:
		return UpdateClaimStatus, ""
	case !ours:
		return Nothing, ""
	case o.PV == PVDeleting && finalizerIsObsolete:
		return Warn, CannotFinalize
	case o.Location == view.OtherRoot && o.Disk != RootFailed:
		return Warn, RootChanged
	case o.Phase == Bound && o.Location == view.OutsideRoots && o.RootID != NoRootID:
		return Warn, OutsideRoots
	case o.Phase == Bound && (isBack || o.Overlap == OtherRecord || o.RecordState == RecordOtherPath):
		return Warn, Conflict
	case o.Phase == Bound && o.RootID == SameRootID && o.Disk == DirectoryMissing:
		return Warn, NothingAtPath
	case o.Phase == Bound && o.RecordState == RecordUnreadable:
		return Warn, BadRecord
	case o.Claim == ClaimExceedsPV:
		return Warn, CannotExpand
	}
	return Nothing, ""
}

// Fill is everything that DecideFill knows about a volume for which Decide has chosen Populate.
type Fill struct {
	Clones, Restores, Reuses bool        // what the claim asks for; at most one is set
	Record                   store.Phase // of an earlier attempt
	RecordHasOrigin          bool        // that attempt was a clone, a restore or a reuse
}

// DecideFill returns the step that gives a new volume its data. It does no I/O.
func DecideFill(f Fill) Step {
	switch isFirstAttempt := f.Record == store.NoRecord; {
	case isFirstAttempt && f.Reuses:
		return Reuse
	case !f.Clones && !f.Restores:
		return CreateEmpty // which also completes an earlier attempt
	case isFirstAttempt && f.Clones:
		return BeginCopy
	case isFirstAttempt:
		return Restore
	case f.Record == store.Filling:
		return ResumeCopy
	case f.RecordHasOrigin:
		return PrepareClaim
	}
	return Refuse // the claim has asked for data only since it got an empty directory, which a pod may have used
}

// DecideFence returns the next step for a Bound volume that a command is about to move or replace. The record of the
// superseded contents is made from the volume's record, so that must be Committed and name the claim's namespace.
func DecideFence(o Observed) Step {
	switch {
	case o.Disk == RootFailed, o.RecordState == RecordUnreadable, o.RecordState == RecordObsolete:
		return Refuse
	case o.Record == store.NoRecord:
		return Adopt
	case o.Record.Uncommitted():
		return Commit
	case o.RecordState == RecordOtherNamespace:
		return UpdateRecord
	}
	return Fence
}
