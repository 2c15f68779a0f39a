//go:build linux

package lifecycle

import (
	"testing"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
)

type change = func(*Observed)

func with(o Observed, changes ...change) Observed {
	for _, c := range changes {
		c(&o)
	}
	return o
}

// The usual states of a volume, in the order in which it passes through them.
var (
	newClaim  = Observed{Role: Follower, Claim: ClaimAssigned}
	populated = with(newClaim, func(o *Observed) { o.Record, o.Progress = store.Pending, Populated })
	inUse     = Observed{
		Role: Follower, Claim: ClaimNamesPV, PV: PVExists, Phase: Bound, DeletePolicy: true, Finalizer: true,
		NamesNode: true,
		Location:  view.Here, RootID: SameRootID, Record: store.Committed,
	}
	earlier   = func(o *Observed) { o.Phase, o.RootID = ReleasedEarlier, NoRootID }
	released  = with(inUse, confirmed, func(o *Observed) { o.Claim, o.Phase = NoClaim, Released })
	reclaimed = with(released, func(o *Observed) {
		o.Record, o.Disk, o.Reclaimed = store.NoRecord, DirectoryMissing, true
	})

	abandoned = Observed{Role: Follower, Record: store.Pending, Confirmed: true}
	cameBack  = with(inUse, confirmed, record(store.NoRecord), disk(InTrash))
	lost      = Observed{Role: Follower, Claim: ClaimWantsPV, Record: store.Committed, Confirmed: true}
	minikubes = with(released, noFinalizer, namesNoNode, at(view.FoundHere), record(store.NoRecord), func(o *Observed) {
		o.RootID = NoRootID
	})
)

func confirmed(o *Observed)   { o.Confirmed = true }
func fromCache(o *Observed)   { o.Confirmed = false }
func noFinalizer(o *Observed) { o.Finalizer = false }
func namesNoNode(o *Observed) { o.NamesNode = false }
func retain(o *Observed)      { o.DeletePolicy = false }
func otherRootID(o *Observed) { o.RootID = OtherRootID }
func neverDelete(o *Observed) { o.NeverDelete = true }

func as(r Role) change              { return func(o *Observed) { o.Role = r } }
func claim(c ClaimState) change     { return func(o *Observed) { o.Claim = c } }
func pv(s PVState) change           { return func(o *Observed) { o.PV = s } }
func phase(p PVPhase) change        { return func(o *Observed) { o.Phase = p } }
func at(l view.Location) change     { return func(o *Observed) { o.Location = l } }
func record(p store.Phase) change   { return func(o *Observed) { o.Record = p } }
func recordIs(s RecordState) change { return func(o *Observed) { o.RecordState = s } }
func progress(p Progress) change    { return func(o *Observed) { o.Progress = p } }
func disk(d DiskState) change       { return func(o *Observed) { o.Disk = d } }
func overlap(other Overlap) change  { return func(o *Observed) { o.Overlap = other } }

func TestDecide(t *testing.T) {
	for _, row := range []struct {
		when     string
		observed Observed
		step     Step
		why      Reason
	}{
		// From a claim to a PV.
		{"a claim is assigned to this agent", newClaim, Populate, ""},
		{"a claim is another agent's, or not ready", with(newClaim, claim(ClaimWaiting)), Nothing, ""},
		{"a claim cannot be met in full", with(newClaim, claim(ClaimInvalid)), Refuse, ""},
		{"another provisioner holds the lock", with(newClaim, as(Standby)), Nothing, ""},
		{"the volume is populated", populated, CreatePV, ""},
		{"the root of a populated volume fails", with(populated, disk(RootFailed), confirmed), Populate, ""},
		{"an earlier run left a record", with(populated, progress(Idle)), ReadPV, ""},
		{"an earlier run left a record, and made no PV", with(populated, progress(Idle), confirmed), Populate, ""},
		{"a clone is being copied", with(newClaim, record(store.Filling), progress(Copying)), Nothing, ""},
		{"a clone's copy was interrupted", with(newClaim, record(store.Filling), confirmed), Populate, ""},
		{"the PV has arrived", with(inUse, phase(Unbound), claim(ClaimWaiting), record(store.Pending)), Commit, ""},

		// A volume that gets no PV.
		{"the claim is deleted during its copy", with(abandoned, record(store.Filling), progress(Copying)), StopCopy,
			""},
		{"the cache shows neither claim nor PV", with(abandoned, fromCache), ReadPV, ""},
		{"there is neither claim nor PV", abandoned, RollBack, ""},
		{"the claim now asks for other data", with(abandoned, claim(ClaimAssigned), recordIs(RecordObsolete)), RollBack,
			""},
		{"the claim is Lost", with(abandoned, claim(ClaimNamesPV)), Commit, ""},
		{"a PV has taken the directory", with(abandoned, overlap(PVInRoot)), DropRecord, ""},
		{"another agent made the PV", with(inUse, confirmed, at(view.OtherAgent), otherRootID, record(store.Pending)),
			RollBack, ""},
		{"the root fails before the rollback", with(abandoned, disk(RootFailed)), Retry, RootUnusable},
		{"the data is an orphan", with(abandoned, record(store.Committed)), Nothing, ""},

		// A volume in use.
		{"all is well", inUse, Nothing, ""},
		{"the claim has new labels", with(inUse, recordIs(RecordStale)), UpdateRecord, ""},
		{"the PV names no node", with(inUse, namesNoNode), AnnotateNode, ""},
		{"the PV lacks the finalizer", with(inUse, noFinalizer), AddFinalizer, ""},
		{"the PV lacks the finalizer under stock rights", with(inUse, noFinalizer, as(Alone)), Nothing, ""},
		{"the policy becomes Retain", with(inUse, retain), RemoveFinalizer, ""},
		{"the PV is deleted before its claim", with(inUse, pv(PVDeleting)), Nothing, ""},
		{"a PV that was never bound is deleted", with(inUse, pv(PVDeleting), phase(Unbound)), RemoveFinalizer, ""},
		{"the claim is resized", with(inUse, claim(ClaimExceedsPV)), ExpandPV, ""},
		{"the PV has been expanded", with(inUse, claim(ClaimStatusOld)), UpdateClaimStatus, ""},
		{"the claim is resized under stock rights", with(inUse, claim(ClaimExceedsPV), as(Alone)), Warn, CannotExpand},
		{"the leader sees a resize on no known node",
			with(inUse, claim(ClaimExceedsPV), at(view.Unlocated), as(Leader)), ExpandPV, ""},
		{"the leader sees a resize on another node",
			with(inUse, claim(ClaimExceedsPV), at(view.OtherAgent), as(Leader)), Nothing, ""},
		{"the directory is gone", with(inUse, disk(DirectoryMissing)), Warn, NothingAtPath},
		{"the root has been replaced", with(inUse, at(view.OtherRoot), otherRootID, record(store.NoRecord)), Warn,
			RootChanged},
		{"the record is damaged", with(inUse, recordIs(RecordUnreadable)), Warn, BadRecord},

		{"the root is no longer among the agent's", with(inUse, at(view.OutsideRoots), record(store.NoRecord)), Warn,
			OutsideRoots},

		// The cluster refers to a volume again.
		{"the cache shows a PV whose data is in the trash", with(cameBack, fromCache), ReadPV, ""},
		{"the PV is back", cameBack, Untrash, ""},
		{"the PV is back, and not bound yet", with(cameBack, phase(Unbound), claim(NoClaim)), Untrash, ""},
		{"the PV is back, and names another node", with(cameBack, at(view.OtherAgent)), Nothing, ""},
		{"the PV is back, and a directory is in the way", with(cameBack, disk(InTrashPathTaken)), Warn, Conflict},
		{"the PV is back, and a new volume has its path", with(cameBack, overlap(OtherRecord)), Warn, Conflict},
		{"the PV points at a new volume, and its data is gone",
			with(cameBack, disk(DirectoryPresent), overlap(OtherRecord)), Warn, Conflict},
		{"the PV is back, and its volume has moved", with(inUse, recordIs(RecordOtherPath)), Warn, Conflict},
		{"the PV is back, and its data is gone", with(cameBack, disk(DirectoryMissing)), Warn, NothingAtPath},
		{"a claim is Lost, and does not ask for its PV", with(lost, claim(ClaimNamesPV)), Nothing, ""},
		{"a Lost claim asks for trashed data", with(lost, record(store.NoRecord), disk(InTrashPathTaken)), Untrash, ""},
		{"a Lost claim asks for an orphan", lost, RecreatePV, ""},
		{"a Lost claim asks for an orphan that was removed", with(lost, disk(DirectoryMissing)), Warn, NothingAtPath},

		// From a deleted claim to the trash.
		{"the cache shows a Released PV", with(released, fromCache), ReadPV, ""},
		{"the PV is Released", released, Trash, ""},
		{"the PV is Released and being deleted", with(released, pv(PVDeleting)), Trash, ""},
		{"the PV was deleted with no finalizer to hold it", with(released, pv(PVDeleted), noFinalizer), Trash, ""},
		{"the PV was bound to another namespace", with(released, recordIs(RecordOtherNamespace)), UpdateRecord, ""},
		{"the data is in the trash", reclaimed, RemoveFinalizer, ""},
		{"the data is in the trash and the finalizer is off", with(reclaimed, noFinalizer), DeletePV, ""},
		{"the addon's finalizer holds the PV under stock rights", with(reclaimed, pv(PVDeleting), as(Alone)), Warn,
			CannotFinalize},
		{"the reclaimed PV is gone", with(reclaimed, pv(PVDeleted)), ForgetPV, ""},

		// A Released PV whose data stays.
		{"the policy is Retain", with(released, retain, noFinalizer), Nothing, ""},
		{"a PV with Retain is deleted", with(released, retain, pv(PVDeleted)), ForgetPV, ""},
		{"the PV is another agent's", with(released, at(view.OtherAgent)), Nothing, ""},
		{"the PV is another provisioner's", with(released, at(view.OtherProvisioner)), Nothing, ""},
		{"the only agent sees another node's PV", with(released, at(view.OtherNode), as(Alone)), Warn, OnOtherNode},
		{"the path is outside the roots", with(released, at(view.OutsideRoots)), Warn, OutsideRoots},
		{"the root is another one", with(released, at(view.OtherRoot), otherRootID), Warn, RootChanged},
		{"the root has failed", with(released, disk(RootFailed)), Retry, RootUnusable},
		{"a clone needs the data", with(released, progress(CloneSource)), Retry, BeingCloned},
		{"a clone needs the data of a deleted PV", with(released, progress(CloneSource), pv(PVDeleted)), Retry,
			BeingCloned},
		{"the record cannot be read", with(released, recordIs(RecordUnreadable)), Retry, BadRecord},
		{"the record names another path", with(released, recordIs(RecordOtherPath)), Retry, PathMismatch},
		{"another PV overlaps", with(released, overlap(PVInRoot)), Retry, UsedByOtherPV},
		{"another PV overlaps a deleted PV", with(released, overlap(PVInRoot), pv(PVDeleting)), KeepData,
			UsedByOtherPV},
		{"the directory was reused", with(released, neverDelete), KeepData, Reused},
		{"the orphan's new claim was never Bound", with(released, recordIs(RecordNeverBound)), KeepData, NeverBound},
		{"another record names the directory", with(released, overlap(OtherRecord)), Retry, UsedByOtherRecord},
		{"other data has the path of a trashed volume", with(minikubes, disk(InTrashPathTaken)), KeepData,
			AlreadyTrashed},
		{"our PV has no record", with(released, record(store.NoRecord)), KeepData, RecordMissing},

		// The Released PVs of minikube's provisioner.
		{"the directory is the PV's alone", minikubes, TrashUnrecorded, ""},
		{"it was Released before we served it", with(minikubes, earlier), MakeOrphan, ""},
		{"it has become an orphan, and the PV is still there", with(released, earlier), KeepData, LeftByOther},
		{"another PV shares the directory", with(minikubes, overlap(PVInRoot)), KeepData, UsedByOtherPV},
		{"one of our volumes has the path now", with(minikubes, overlap(OtherRecord)), KeepData, UsedByOtherRecord},
		{"nothing is at the path", with(minikubes, at(view.Here), as(Alone), disk(DirectoryMissing)), KeepData,
			NothingAtPath},
		{"a PV contains the whole root", with(minikubes, overlap(PVAboveRoot)), AnnotateNode, ""},
		{"a PV contains the whole root, under stock rights", with(minikubes, overlap(PVAboveRoot), as(Alone)), Retry,
			UsedByOtherPV},
		{"the directory is not on this node", with(minikubes, at(view.Unlocated)), Nothing, ""},
	} {
		if step, why := Decide(row.observed); step != row.step || why != row.why {
			t.Errorf("when %s: got %v %q, want %v %q", row.when, step, why, row.step, row.why)
		}
	}
}

func TestDecideFill(t *testing.T) {
	for fill, want := range map[Fill]Step{
		{}:                      CreateEmpty,
		{Record: store.Pending}: CreateEmpty,
		{Reuses: true}:          Reuse,
		{Reuses: true, Record: store.Pending, RecordHasOrigin: true}: CreateEmpty,
		{Restores: true}: Restore,
		{Restores: true, Record: store.Pending, RecordHasOrigin: true}: PrepareClaim,
		{Restores: true, Record: store.Committed}:                      Refuse,
		{Clones: true}: BeginCopy,
		{Clones: true, Record: store.Filling, RecordHasOrigin: true}: ResumeCopy,
		{Clones: true, Record: store.Pending, RecordHasOrigin: true}: PrepareClaim,
		{Clones: true, Record: store.Pending}:                        Refuse,
	} {
		if got := DecideFill(fill); got != want {
			t.Errorf("%+v: got %s, want %s", fill, got, want)
		}
	}
}

func TestDecideFence(t *testing.T) {
	for observed, want := range map[Observed]Step{
		{}: Adopt,
		{Record: store.Pending, RecordState: RecordOtherNamespace}:   Commit,
		{Record: store.Committed, RecordState: RecordOtherNamespace}: UpdateRecord,
		{Record: store.Committed, RecordState: RecordStale}:          Fence,
		{Record: store.Committed}:                                    Fence,
		{Record: store.Committed, RecordState: RecordUnreadable}:     Refuse,
		{Record: store.Pending, RecordState: RecordObsolete}:         Refuse,
		{Disk: RootFailed}: Refuse,
	} {
		if got := DecideFence(observed); got != want {
			t.Errorf("%+v: got %s, want %s", observed, got, want)
		}
	}
}
