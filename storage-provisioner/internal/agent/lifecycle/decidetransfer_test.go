//go:build linux

package lifecycle

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/agenttest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func TestWhatHappensDuringAMove(t *testing.T) {
	type stage struct {
		pv       TransferPV
		deleting bool
		pending  bool
	}
	stages := []stage{
		{Proposed, false, true}, {Accepted, false, true}, {Accepted, true, true},
		{Gone, false, true}, {Gone, false, false}, {Moved, false, false},
	}
	cancelling := []Step{WithdrawMove, WithdrawMove, DeletePV, RestorePV, CreatePV, FinishMove}
	for event, c := range map[string]struct {
		facts      Transfer
		old, fresh []Step // for each of the stages
	}{
		"nothing": {
			Transfer{Claim: ClaimNamesPV},
			[]Step{WithdrawMove, Nothing, Nothing, Nothing, Nothing, Supersede},
			[]Step{AcceptMove, DeletePV, DeletePV, Commit, CreatePV, FinishMove},
		},
		"the claim is deleted": {
			Transfer{Claim: NoClaim},
			[]Step{WithdrawMove, WithdrawMove, Nothing, Unfence, Unfence, Supersede}, cancelling,
		},
		"the new Node is deleted": {
			Transfer{Claim: ClaimNamesPV, NodeGone: true},
			[]Step{WithdrawMove, WithdrawMove, WithdrawMove, Nothing, Nothing, Supersede}, cancelling,
		},
		"the agent is stopped": {
			Transfer{Claim: ClaimNamesPV, Stopping: true},
			[]Step{WithdrawMove, WithdrawMove, Nothing, Nothing, Nothing, Supersede}, cancelling,
		},
	} {
		for i, at := range stages {
			facts := c.facts
			facts.PV, facts.Deleting = at.pv, at.deleting
			old := DecideTransfer(facts)
			facts.Arriving, facts.Pending, facts.Saved = true, at.pending, at.pv != Proposed
			if fresh := DecideTransfer(facts); old != c.old[i] || fresh != c.fresh[i] {
				t.Errorf("%s at %+v: the nodes take %s and %s, want %s and %s",
					event, at, old, fresh, c.old[i], c.fresh[i])
			}
		}
	}
}

// moveWorld is all that two agents or two roots of one agent, the API server and a user can do to one move, once the
// new node has a copy.
type moveWorld struct {
	pv       TransferPV
	deleting bool
	claim    ClaimState
	old      string // "fenced", "live" or "superseded"
	fresh    string // "pending", "committed", "live" or "superseded"
	saved    bool

	nodeGone    bool
	freshDead   bool // the new node's agent has gone with its Node
	rootAway    bool // both sides are roots of one agent, and the new root is not mounted
	rootWasAway bool
	doomed      bool // the claim or the Node was deleted while the copy was pending
}

func (w moveWorld) stepOfOld(t *testing.T, stopping bool) moveWorld {
	if w.old != "fenced" {
		return w
	}
	facts := Transfer{
		PV: w.pv, Deleting: w.deleting, Claim: w.claim, NodeGone: w.nodeGone || w.rootAway, Stopping: stopping,
	}
	switch step := DecideTransfer(facts); step {
	case WithdrawMove:
		w.pv = Unrelated
	case Unfence:
		w.old = "live"
	case Supersede:
		w.old = "superseded"
	case Nothing:
	default:
		t.Fatalf("the old node takes the step %s in %+v", step, w)
	}
	return w
}

func (w moveWorld) stepOfFresh(t *testing.T, stopping bool) moveWorld {
	if w.freshDead || w.rootAway || w.fresh != "pending" && w.fresh != "committed" {
		return w
	}
	switch step := DecideTransfer(Transfer{
		Arriving: true, Pending: w.fresh == "pending", PV: w.pv, Deleting: w.deleting, Saved: w.saved,
		Claim: w.claim, NodeGone: w.nodeGone, Stopping: stopping,
	}); step {
	case AcceptMove:
		w.pv = Accepted
	case WithdrawMove, RestorePV:
		w.pv = Unrelated
	case SavePV:
		w.saved = true
	case DeletePV:
		if w.deleting = !w.deleting; !w.deleting {
			w.pv = Gone
		}
	case CreatePV:
		w.pv = Binding
	case Commit:
		w.fresh = "committed"
	case FinishMove, EndArrival:
		w.fresh = "live"
	case Supersede:
		w.fresh = "superseded"
	case Nothing:
	default:
		t.Fatalf("the new node takes the step %s in %+v", step, w)
	}
	return w
}

// steps returns the worlds that one step of either agent, or of the controller manager, leads to.
func (w moveWorld) steps(t *testing.T) []moveWorld {
	controlled := w
	if w.pv == Binding {
		controlled.pv = Moved
	} else if w.pv == Accepted && w.deleting && w.claim == NoClaim {
		controlled.pv, controlled.deleting = Gone, false // a PV with the policy Retain has no finalizer of ours
	}
	worlds := []moveWorld{w.stepOfOld(t, false), w.stepOfFresh(t, false), controlled}
	return slices.DeleteFunc(worlds, func(other moveWorld) bool { return other == w })
}

// events returns the worlds that a user can cause.
func (w moveWorld) events(t *testing.T) []moveWorld {
	noClaim, noNode, noAgent := w, w, w
	noClaim.claim, noClaim.doomed = NoClaim, w.doomed || w.fresh == "pending"
	noNode.nodeGone, noNode.doomed = true, noClaim.doomed
	noAgent.freshDead = w.nodeGone
	remounted := w
	remounted.rootAway, remounted.rootWasAway = !w.rootAway, true
	return []moveWorld{noClaim, noNode, noAgent, remounted, w.stepOfOld(t, true), w.stepOfFresh(t, true)}
}

// fault says what is wrong with a world in which no agent has a step left, or returns "".
func (w moveWorld) fault() string {
	isLost := w.freshDead || w.rootAway
	onOld := w.pv == Unrelated && w.old == "live" && (w.fresh == "superseded" || isLost)
	// The old node cannot tell a PV that is about to be created from one that a user has deleted, and keeps its copy.
	oldIsOrphan := w.old == "live" && w.claim == NoClaim
	onNew := w.pv == Moved && (w.old == "superseded" || oldIsOrphan) && (w.fresh == "live" || isLost)
	switch {
	case w.pv == Gone && isLost:
		return "" // only the lost node or root had the PV, and restoring the claim ends the wait
	case !onOld && !onNew:
		return "the move is stuck, or has lost the PV"
	case w.doomed && !onOld:
		return "the move was not cancelled"
	case w.deleting && !w.nodeGone && !w.rootWasAway:
		return "the PV is left half deleted"
	}
	return ""
}

// A kill changes no world, since each agent decides from its record and the PV alone. So this covers a kill at every
// point.
func TestEveryOrderOfStepsEndsAMoveOnOneNode(t *testing.T) {
	seen, ends := map[moveWorld]bool{}, map[TransferPV]bool{}
	var visit func(w moveWorld)
	visit = func(w moveWorld) {
		if seen[w] {
			return
		}
		seen[w] = true
		steps := w.steps(t)
		switch {
		case w.old == "superseded" && w.fresh == "superseded":
			t.Fatalf("the data is lost in %+v", w)
		case w.claim != NoClaim && w.old == "live" && w.pv != Unrelated:
			t.Fatalf("a pod could write to the old copy in %+v", w)
		case w.pv >= Binding && w.fresh == "pending":
			t.Fatalf("a pod could write to a copy that may yet be given up in %+v", w)
		case len(steps) == 0 && w.fault() != "":
			t.Fatalf("%s in %+v", w.fault(), w)
		case len(steps) == 0:
			ends[w.pv] = true
		}
		for _, other := range append(steps, w.events(t)...) {
			visit(other)
		}
	}
	visit(moveWorld{pv: Proposed, claim: ClaimNamesPV, old: "fenced", fresh: "pending"})
	if !ends[Unrelated] || !ends[Moved] {
		t.Fatalf("the move ends only in %v", ends)
	}
}

func TestALostClaimThatAsksForItsPVEndsTheWaitForALostNode(t *testing.T) {
	if got := DecideTransfer(Transfer{PV: Gone, Claim: ClaimWantsPV}); got != Unfence {
		t.Fatalf("got %s", got)
	}
}

func TestEachRootTellsFromThePVWhereTheVolumeIs(t *testing.T) {
	n := agenttest.NewNode(t, false)
	own, id := n.Root.Path+"/shop/db", n.Store.ID
	for name, c := range map[string]struct {
		node, dir, rootID, from string
		want                    TransferPV
	}{
		"it has moved to another root":       {"n1", "/other/shop/db", "other", "n1", Moved},
		"and on to another node":             {"n2", own, "other", "n1", Moved},
		"it came here from another root":     {"n1", own, id, "n1", Unrelated},
		"and this root has another path now": {"n1", "/other/shop/db", id, "n1", Unrelated},
		"or a backup has changed its ID":     {"n1", own, "other", "n1", Unrelated},
		"it has never moved":                 {"n1", "/other/shop/db", "other", "", Unrelated},
	} {
		pv := &v1.PersistentVolume{}
		pv.Annotations = map[string]string{
			volume.AnnNode: c.node, volume.AnnRootID: c.rootID, volume.AnnMovedFrom: c.from,
		}
		pv.Spec.Local = &v1.LocalVolumeSource{Path: c.dir}
		f := transferFacts{root: n.Root, store: n.Store, pv: pv}
		if got := f.classifyPV(volume.Node{Name: "n1"}); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
