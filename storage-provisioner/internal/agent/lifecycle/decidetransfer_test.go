//go:build linux

package lifecycle

import (
	"slices"
	"testing"
)

// moveWorld is all that two agents, the API server and a user can do to one move, once the new node has a copy.
type moveWorld struct {
	pv       TransferPV
	deleting bool
	claim    ClaimState
	old      string // "fenced", "live" or "superseded"
	fresh    string // "pending", "committed", "live" or "superseded"
	saved    bool
}

// next returns the worlds that one step of either agent, or of the controller manager, leads to.
func (w moveWorld) next(t *testing.T) (worlds []moveWorld) {
	if w.old == "fenced" {
		after := w
		switch step := DecideTransfer(Transfer{PV: w.pv, Deleting: w.deleting, Claim: w.claim}); step {
		case WithdrawOffer:
			after.pv = Unrelated
		case Unfence:
			after.old = "live"
		case Supersede:
			after.old = "superseded"
		case Nothing:
		default:
			t.Fatalf("the old node takes the step %s in %+v", step, w)
		}
		worlds = append(worlds, after)
	}
	if w.fresh == "pending" || w.fresh == "committed" {
		after := w
		switch step := DecideTransfer(Transfer{Arriving: true, Pending: w.fresh == "pending", PV: w.pv, Deleting: w.deleting, Saved: w.saved, Claim: w.claim}); step {
		case AcceptOffer:
			after.pv = Accepted
		case SavePV:
			after.saved = true
		case DeletePV:
			if after.deleting = !w.deleting; w.deleting {
				after.pv = Gone
			}
		case CreatePV:
			after.pv = Binding
		case Commit:
			after.fresh = "committed"
		case FinishMove, EndArrival:
			after.fresh = "live"
		case Supersede:
			after.fresh = "superseded"
		case Nothing:
		default:
			t.Fatalf("the new node takes the step %s in %+v", step, w)
		}
		worlds = append(worlds, after)
	}
	if after := w; w.pv == Binding {
		after.pv = Moved
		worlds = append(worlds, after)
	}
	return slices.DeleteFunc(worlds, func(other moveWorld) bool { return other == w })
}

// A kill changes no world, since each agent decides from its record and the PV alone. So this covers a kill at every point.
func TestEveryOrderOfStepsEndsAMoveOnOneNode(t *testing.T) {
	seen, ends := map[moveWorld]bool{}, map[TransferPV]bool{}
	var visit func(w moveWorld)
	visit = func(w moveWorld) {
		if seen[w] {
			return
		}
		seen[w] = true
		next, hasClaim := w.next(t), w.claim != NoClaim
		switch onOld, onNew := w.pv == Unrelated && w.old == "live" && w.fresh == "superseded", w.pv == Moved && w.old == "superseded" && w.fresh == "live"; {
		case w.old == "superseded" && w.fresh == "superseded":
			t.Fatalf("the data is lost in %+v", w)
		case hasClaim && w.old == "live" && w.pv != Unrelated:
			t.Fatalf("a pod could write to the old copy in %+v", w)
		case len(next) == 0 && hasClaim && !onOld && !onNew, len(next) == 0 && w.old == "fenced":
			t.Fatalf("the move is stuck in %+v", w)
		case len(next) == 0 && hasClaim:
			ends[w.pv] = true
		}
		if w.claim = NoClaim; hasClaim {
			next = append(next, w)
		}
		for _, other := range next {
			visit(other)
		}
	}
	visit(moveWorld{pv: Offered, claim: ClaimNamesPV, old: "fenced", fresh: "pending"})
	if !ends[Unrelated] || !ends[Moved] {
		t.Fatalf("the move ends only in %v", ends)
	}
}

func TestALostClaimThatAsksForItsPVEndsTheWaitForALostNode(t *testing.T) {
	if got := DecideTransfer(Transfer{PV: Gone, Claim: ClaimWantsPV}); got != Unfence {
		t.Fatalf("got %s", got)
	}
}
