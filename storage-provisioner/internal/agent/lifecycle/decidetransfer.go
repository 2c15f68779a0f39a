//go:build linux

package lifecycle

// Transfer is everything that DecideTransfer knows about a volume that is fenced or arriving, and that no command is
// working on.
type Transfer struct {
	Arriving bool // its record has an Arrival; otherwise the volume is fenced
	Pending  bool // the record is of a new copy, and no PV has ever pointed at that copy
	PV       TransferPV
	Deleting bool       // the PV has a deletionTimestamp
	Saved    bool       // the Arrival has the old PV, as it last was
	Claim    ClaimState // NoClaim, ClaimNamesPV or ClaimWantsPV
	NodeGone bool       // the Node that the volume is being moved to has been deleted, or its root there is gone
	Stopping bool       // this agent is about to exit
	Replaced bool       // new contents are prepared, and it is decided that their whole set is replaced
}

func (t Transfer) shouldCancel() bool { return t.Claim == NoClaim || t.NodeGone || t.Stopping }

// TransferPV is what the API server, and not a cache, shows under the PV's name.
type TransferPV uint8

// The values of TransferPV, in the order in which a move passes through them.
const (
	Unrelated TransferPV = iota // the PV has no part in a move of this data
	Proposed                    // the old node has fenced the volume
	Accepted                    // the new node has a verified copy
	Gone
	Binding // the PV is on the new node, and the controller manager has yet to see it
	Moved
)

// DecideTransfer returns the next step that finishes a move or undoes it. It does no I/O.
func DecideTransfer(t Transfer) Step {
	if t.Arriving {
		return arrive(t)
	} else if t.Replaced {
		return Exchange
	}
	switch t.PV {
	case Proposed:
		return WithdrawMove
	case Accepted:
		// Only the new node can undo its deletion of the PV, so a PV that is being deleted is left to that node.
		if t.shouldCancel() && !t.Deleting || t.NodeGone {
			return WithdrawMove
		}
		return Nothing
	case Binding, Moved:
		return Supersede
	case Gone:
		// The new node is about to create the PV. If that node is lost, restoring the Lost claim ends the wait.
		if t.Claim == ClaimNamesPV {
			return Nothing
		}
	}
	return Unfence
}

// arrive can cancel a move until it commits the copy. That comes before the new PV, so no pod has used a Pending copy.
func arrive(t Transfer) Step {
	switch {
	case (t.PV == Proposed || t.PV == Accepted) && !t.Deleting && t.shouldCancel():
		return WithdrawMove
	case t.PV == Proposed && !t.Deleting:
		return AcceptMove
	case t.PV == Accepted && !t.Saved:
		return SavePV
	case t.PV == Accepted:
		return DeletePV
	case t.PV == Gone && t.Saved && !t.Pending:
		return CreatePV
	case t.PV == Gone && t.Saved && t.shouldCancel():
		return RestorePV
	case t.Pending && (t.PV >= Binding || t.PV == Gone && t.Saved):
		return Commit
	case t.Pending:
		return Supersede
	case t.PV == Binding:
		return Nothing
	case t.PV == Moved:
		return FinishMove
	}
	return EndArrival
}
