//go:build linux

// Package lifecycle takes each volume from a claim to a directory and a PV, and later to the trash.
// Decide chooses each step, and the Reconciler gathers the facts for it and carries the step out.
package lifecycle

import (
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
)

// Decide returns the next action for a volume. It does no I/O.
func Decide(o Observed) Action {
	switch {
	case o.Progress == Transferring:
		return Action{Step: ContinueTransfer}
	case o.PV == PVDeleted && (o.Reclaimed || !o.needsReclaim()):
		return Action{Step: ForgetPV}
	case o.Progress == Copying && !o.claimNeedsVolume():
		return Action{Step: StopCopy}
	case o.Role == Standby, o.Progress == Copying: // the copy requeues this volume when it finishes
		return Action{Step: Nothing}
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
func provision(o Observed) Action {
	switch {
	case o.Claim == ClaimLacksClass && o.Role != Follower:
		return Action{Step: SetDefaultClass}
	case o.Claim == ClaimInvalid:
		return Action{Step: Refuse}
	case o.Claim == ClaimWantsPV:
		return restoreLostClaim(o)
	case o.Claim != ClaimAssigned:
		return Action{Step: Nothing}
	case o.Progress == Populated && (o.Record == store.Pending || o.Record == store.Committed) &&
		o.RecordState == RecordCurrent && o.Disk != RootFailed:
		return Action{Step: CreatePV}
	case o.Record != store.NoRecord && !o.Confirmed:
		return Action{Step: ReadPV} // an earlier attempt may have created the PV
	}
	return Action{Step: Populate}
}

// restoreLostClaim makes trashed data an orphan first, so that it is safe if the PV cannot be created.
func restoreLostClaim(o Observed) Action {
	switch {
	case o.Disk == RootFailed:
		return Action{Retry, RootUnusable}
	case !o.Confirmed:
		return Action{Step: ReadPV}
	case o.inTrash():
		return Action{Step: Untrash}
	case o.Disk == DirectoryMissing:
		return Action{Warn, NothingAtPath}
	case o.Record == store.Committed && o.RecordState == RecordCurrent:
		return Action{Step: RecreatePV}
	}
	return Action{Step: Nothing}
}

// commitOrRollBack is for an uncommitted volume that has got a PV, or will get none.
func commitOrRollBack(o Observed) Action {
	switch {
	case o.Disk == RootFailed:
		return Action{Retry, RootUnusable}
	case o.PV != NoPV && o.RootID == SameRootID && o.Record == store.Pending:
		return Action{Step: Commit}
	case !o.Confirmed:
		return Action{Step: ReadPV}
	case o.PV == NoPV && o.Claim == ClaimNamesPV && o.Record == store.Pending:
		return Action{Step: Commit} // the claim is Lost, and its pod may be using the directory
	case o.Overlap == PVInRoot:
		return Action{Step: DropRecord} // minikube's provisioner chooses the same path as we do
	}
	return Action{Step: RollBack}
}

// reclaim is for a Released PV with the policy Delete.
func reclaim(o Observed) Action {
	switch {
	case o.Reclaimed && o.PV == PVExists && (!o.Finalizer || o.Role == Alone):
		return Action{Step: DeletePV}
	case !o.Confirmed:
		return Action{Step: ReadPV} // somebody may have just set Retain, or bound the PV again
	case o.Reclaimed && o.Role == Alone:
		return Action{Warn, CannotFinalize}
	case o.Reclaimed:
		return Action{Step: RemoveFinalizer}
	case o.Disk == RootFailed:
		return postpone(o, Action{Retry, RootUnusable})
	case o.Location == view.OtherNode:
		return keep(o, Action{Warn, OnOtherNode})
	case o.Location == view.OutsideRoots:
		return keep(o, Action{Warn, OutsideRoots})
	case o.Location == view.OtherRoot, o.RootID == OtherRootID:
		return keep(o, Action{Warn, RootChanged})
	case o.Progress == CloneSource:
		return postpone(o, Action{Retry, BeingCloned})
	case o.Record == store.NoRecord:
		return reclaimUnrecorded(o)
	case o.RecordState == RecordUnreadable:
		return keep(o, Action{Retry, BadRecord})
	case o.RecordState == RecordOtherPath:
		return keep(o, Action{Retry, PathMismatch})
	case o.recordNeedsUpdate():
		return Action{Step: UpdateRecord}
	case o.NeverDelete:
		return Action{KeepData, Reused}
	case o.RecordState == RecordNeverBound:
		return Action{KeepData, NeverBound}
	case o.Phase == ReleasedEarlier:
		return Action{KeepData, LeftByOther}
	case o.Overlap == OtherRecord:
		return keep(o, Action{Retry, UsedByOtherRecord})
	case o.Overlap != NoOverlap:
		// Only this PV may remove the directory, so it waits for the other PV to go.
		return keep(o, Action{Retry, UsedByOtherPV})
	}
	return Action{Step: Trash}
}

// reclaimUnrecorded is mostly for the PVs of minikube's provisioner, many of which may share a directory.
func reclaimUnrecorded(o Observed) Action {
	switch {
	case o.inTrash():
		return Action{KeepData, AlreadyTrashed}
	case o.Disk == DirectoryMissing:
		return Action{KeepData, NothingAtPath}
	case o.RootID != NoRootID:
		return Action{KeepData, RecordMissing}
	case o.Overlap == PVInRoot:
		return Action{KeepData, UsedByOtherPV} // the last PV on a directory removes it
	case o.Overlap == PVAboveRoot:
		return keep(o, Action{Retry, UsedByOtherPV})
	case o.Overlap == OtherRecord:
		return Action{KeepData, UsedByOtherRecord}
	case o.Phase == ReleasedEarlier:
		return Action{Step: MakeOrphan}
	}
	return Action{Step: TrashUnrecorded}
}

// keep is for data that must not be removed. If somebody has deleted the PV, the data becomes an orphan.
func keep(o Observed, report Action) Action {
	if o.PV != PVExists {
		return Action{KeepData, report.Why}
	}
	return postpone(o, report)
}

// postpone is for a reclaim that has to wait. A PV that names no node gets this one first, or the leader
// would conclude that no node has the data, and delete the PV.
func postpone(o Observed, report Action) Action {
	if o.PV == PVExists && !o.NamesNode && o.Role != Alone {
		return Action{Step: AnnotateNode}
	}
	return report
}

// maintain is for every other PV.
func maintain(o Observed) Action {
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
		return Action{Step: ReadPV}
	case mayUntrash:
		return Action{Step: Untrash}
	case o.Location == view.Here && o.Disk != RootFailed && o.recordNeedsUpdate():
		// A cluster can be wiped without notice, so this does not wait for the deletion.
		return Action{Step: UpdateRecord}
	case o.mayAdopt():
		return Action{Step: Adopt}
	case mayPatch && o.Phase == Bound && !o.NamesNode:
		return Action{Step: AnnotateNode}
	case mayPatch && o.Phase == Bound && o.PV == PVExists && o.DeletePolicy && !o.Finalizer:
		return Action{Step: AddFinalizer}
	case mayPatch && finalizerIsObsolete:
		return Action{Step: RemoveFinalizer}
	case expands && o.Claim == ClaimExceedsPV && o.Role != Alone:
		return Action{Step: ExpandPV}
	case expands && o.Claim == ClaimStatusOld:
		return Action{Step: UpdateClaimStatus}
	case !ours:
		return Action{Step: Nothing}
	case o.PV == PVDeleting && finalizerIsObsolete:
		return Action{Warn, CannotFinalize}
	case o.Location == view.OtherRoot && o.Disk != RootFailed:
		return Action{Warn, RootChanged}
	case o.Phase == Bound && o.Location == view.OutsideRoots && o.RootID != NoRootID:
		return Action{Warn, OutsideRoots}
	case o.Phase == Bound && (isBack || o.Overlap == OtherRecord || o.RecordState == RecordOtherPath):
		return Action{Warn, Conflict}
	case o.Phase == Bound && o.RootID == SameRootID && o.Disk == DirectoryMissing:
		return Action{Warn, NothingAtPath}
	case o.Phase == Bound && o.RecordState == RecordUnreadable:
		return Action{Warn, BadRecord}
	case o.Claim == ClaimExceedsPV:
		return Action{Warn, CannotExpand}
	}
	return Action{Step: Nothing}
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
