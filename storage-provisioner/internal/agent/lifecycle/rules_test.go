//go:build linux && exhaustive

// This test takes half a minute, so only `make exhaustive` builds it.

package lifecycle

import (
	"reflect"
	"testing"

	"k8s.io/client-go/util/workqueue"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
)

// brokenRule returns the rule in docs/design.md that a step would break, or "".
func brokenRule(o *Observed, step Step, why Reason) string {
	releasedForDeletion := o.PV != NoPV && o.Phase >= Released && o.DeletePolicy
	hasItsPV := o.PV != NoPV && o.RootID == SameRootID && o.Record == store.Pending
	isLost := o.PV == NoPV && o.Claim == ClaimNamesPV && o.Record == store.Pending
	if (o.Progress == Transferring) != (step == ContinueTransfer) {
		return "a volume that is fenced, arriving or reserved is left to DecideTransfer, and no other is"
	} else if step == ContinueTransfer {
		return ""
	}
	if o.Role == Standby && step != Nothing && step != ForgetPV && step != StopCopy {
		return "an agent without the lock changes nothing"
	}
	switch step {
	case Trash, TrashUnrecorded:
		switch {
		case !releasedForDeletion || !o.Confirmed || o.Reclaimed:
			return "data is removed only once, for a PV that the API server shows as Released with the policy Delete"
		case o.Phase == ReleasedEarlier:
			return "what another provisioner left Released becomes an orphan"
		case o.Location != view.Here && o.Location != view.FoundHere:
			return "data is removed only inside a root, by its own node's agent"
		case o.RootID == OtherRootID || o.Disk == RootFailed:
			return "nothing is reclaimed on a root that is not the PV's"
		case o.Overlap != NoOverlap || o.Progress == CloneSource || o.Progress == Copying:
			return "data that something else uses is not removed"
		case o.RecordState == RecordNeverBound:
			return "an orphan stays one until its restore is complete"
		case o.inTrash():
			return "what is at the path of a trashed volume is not that volume"
		case o.NeverDelete:
			return "a reused directory is never removed"
		case step == Trash &&
			(o.Record != store.Committed || o.RecordState == RecordUnreadable || o.RecordState == RecordOtherPath):
			return "only the PV that a readable record names may remove its directory"
		case step == TrashUnrecorded && (o.Record != store.NoRecord || o.RootID != NoRootID):
			return "only another provisioner's volume is removed without a record"
		case o.RecordState == RecordOtherNamespace:
			return "data is not trashed under another namespace's name"
		}
	case Untrash:
		switch {
		case !o.inTrash() || !o.Confirmed || releasedForDeletion:
			return "data leaves the trash only while the API server refers to it"
		case o.PV == NoPV && o.Claim != ClaimWantsPV:
			return "a Lost claim gets its data back only when it asks"
		case o.PV != NoPV && (o.Location != view.Here || o.Disk != InTrash || o.Overlap != NoOverlap):
			return "data goes back only to a free path on the PV's own node"
		}
	case RecreatePV:
		if o.PV != NoPV || !o.Confirmed || o.Claim != ClaimWantsPV || o.Record != store.Committed ||
			o.Disk == DirectoryMissing || o.Disk == RootFailed {
			return "a PV is created again only for a complete volume whose claim asks for it"
		}
	case KeepData, MakeOrphan, DeletePV:
		switch {
		case !releasedForDeletion || !o.Location.Responsible():
			return "only this node's Released PVs are let go"
		case step == DeletePV && !o.Reclaimed, step != DeletePV && !o.Confirmed:
			return "a PV is deleted only after its reclaim"
		}
	case RollBack, DropRecord:
		switch {
		case !o.Record.Uncommitted() || !o.Confirmed || hasItsPV || isLost || o.Progress == Copying:
			return "only a volume that certainly has no PV and no pod is undone"
		case step == RollBack && o.Overlap == PVInRoot:
			return "a directory that a PV points at is not rolled back"
		}
	case Commit:
		if !hasItsPV && !isLost {
			return "a record is committed only for a complete volume that has had its PV"
		}
	case Populate, CreatePV:
		switch {
		case o.PV != NoPV || o.Claim != ClaimAssigned || o.Progress == Copying:
			return "a volume is made only for a claim that needs one, and never again for an existing PV"
		case step == Populate && o.Record != store.NoRecord && !o.Confirmed:
			return "an earlier attempt is touched only if it certainly has no PV"
		case step == CreatePV &&
			(o.Progress != Populated || o.Record == store.NoRecord || o.Record == store.Filling ||
				o.RecordState != RecordCurrent):
			return "a PV exists only for a complete volume with a durable record"
		}
	case Adopt:
		switch {
		case o.PV != PVExists || o.RootID != NoRootID || o.Role == Alone || releasedForDeletion:
			return "only another provisioner's PV that is in use is adopted"
		case o.Location != view.Here && o.Location != view.FoundHere, o.Disk != DirectoryPresent,
			o.Overlap != NoOverlap:
			return "a PV is adopted only by the node that has its directory, and only if that is its own"
		}
	case UpdateRecord:
		if o.PV == NoPV || !o.Location.Responsible() || o.RecordState == RecordUnreadable ||
			o.RecordState == RecordOtherPath {
			return "a record is changed only by its own PV, and never if it cannot be read"
		}
	case AnnotateNode, AddFinalizer, RemoveFinalizer, ExpandPV:
		switch {
		case o.Role == Alone:
			return "minikube's stock rights allow no change to a PV"
		case !o.Location.Responsible() && (step != ExpandPV || o.Location != view.Unlocated):
			return "only a PV's own node acts on it"
		case step == RemoveFinalizer && o.DeletePolicy && o.Phase != Unbound && !o.Reclaimed:
			return "the finalizer stays until the data is reclaimed"
		}
	case Warn:
		if why == RootChanged && o.Disk == RootFailed {
			return "a root that cannot be opened has no ID to compare"
		}
	case Nothing, ForgetPV:
		switch {
		case o.Progress == Copying, o.Role == Standby && step == Nothing:
		case releasedForDeletion && o.Location.Responsible() && !o.Reclaimed && o.PV != PVDeleting:
			return "a Released PV is reclaimed, or somebody is told why not"
		case o.PV == PVExists && o.Phase == Bound && o.Location == view.Here &&
			(o.inTrash() || o.Overlap == OtherRecord || o.RecordState == RecordOtherPath):
			return "a Bound PV that lacks its own data gets it back, or its claim is told"
		case o.PV == NoPV && o.Claim == ClaimInvalid:
			return "a claim that cannot be met is told why"
		}
	}
	return ""
}

// times returns every combination of a list of states and the first count values of one more field.
func times[T ~uint8 | ~int](states []Observed, count T, set func(*Observed, T)) (all []Observed) {
	for _, o := range states {
		for value := T(0); value < count; value++ {
			set(&o, value)
			all = append(all, o)
		}
	}
	return all
}

func timesBool(states []Observed, field func(*Observed) *bool) []Observed {
	return times(states, 2, func(o *Observed, value int) { *field(o) = value == 1 })
}

// TestNoStateBreaksARuleForData leaves out only the values of fields that describe a PV or a record
// when there is none. It includes the many combinations that cannot occur.
func TestNoStateBreaksARuleForData(t *testing.T) {
	if fields := reflect.TypeFor[Observed]().NumField(); fields != 17 {
		t.Fatalf("Observed has %d fields; add the new ones to this test", fields)
	}
	pvs := times([]Observed{{}}, PVDeleted, func(o *Observed, v PVState) { o.PV = v + 1 })
	pvs = times(pvs, ReleasedEarlier+1, func(o *Observed, v PVPhase) { o.Phase = v })
	pvs = times(pvs, view.Here+1, func(o *Observed, v view.Location) { o.Location = v })
	pvs = times(pvs, OtherRootID+1, func(o *Observed, v RootID) { o.RootID = v })
	pvs = timesBool(pvs, func(o *Observed) *bool { return &o.DeletePolicy })
	pvs = timesBool(pvs, func(o *Observed) *bool { return &o.Finalizer })
	pvs = timesBool(pvs, func(o *Observed) *bool { return &o.NamesNode })
	pvs = append(timesBool(pvs, func(o *Observed) *bool { return &o.Reclaimed }), Observed{})

	rest := times([]Observed{{}}, store.Committed, func(o *Observed, v store.Phase) { o.Record = v + 1 })
	rest = times(rest, RecordUnreadable+1, func(o *Observed, v RecordState) { o.RecordState = v })
	rest = append(timesBool(rest, func(o *Observed) *bool { return &o.NeverDelete }), Observed{},
		Observed{RecordState: RecordWanted})
	rest = times(rest, Leader+1, func(o *Observed, v Role) { o.Role = v })
	rest = times(rest, ClaimAssigned+1, func(o *Observed, v ClaimState) { o.Claim = v })
	rest = times(rest, Transferring+1, func(o *Observed, v Progress) { o.Progress = v })
	rest = times(rest, RootFailed+1, func(o *Observed, v DiskState) { o.Disk = v })
	rest = times(rest, PVInRoot+1, func(o *Observed, v Overlap) { o.Overlap = v })
	rest = timesBool(rest, func(o *Observed) *bool { return &o.Confirmed })

	t.Logf("%d states", len(pvs)*len(rest))
	workqueue.ParallelizeUntil(t.Context(), 8, len(pvs), func(i int) {
		p := pvs[i]
		for _, o := range rest {
			o.PV, o.Phase, o.Location, o.RootID = p.PV, p.Phase, p.Location, p.RootID
			o.DeletePolicy, o.Finalizer, o.NamesNode, o.Reclaimed = p.DeletePolicy, p.Finalizer, p.NamesNode,
				p.Reclaimed
			step, why := Decide(o)
			if rule := brokenRule(&o, step, why); rule != "" {
				if !t.Failed() {
					t.Errorf("%v %q for %+v breaks the rule: %s", step, why, o, rule)
				}
				return
			}
		}
	})
}
