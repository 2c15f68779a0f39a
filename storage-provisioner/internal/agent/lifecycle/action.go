//go:build linux

package lifecycle

// Action is the next thing to do for a volume.
type Action struct {
	Step Step
	Why  Reason // only for Warn, Retry and Release
}

// Step is a kind of Action.
type Step string

// The steps that change nothing in the cluster or on the disk.
const (
	Nothing  Step = "Nothing"
	ReadPV   Step = "ReadPV"   // read the PV from the API server, because the cache may be behind
	ForgetPV Step = "ForgetPV" // drop what is remembered of a deleted PV
	Refuse   Step = "Refuse"   // tell the claim why it cannot be served
	Warn     Step = "Warn"     // report a problem that lasts until somebody acts
	Retry    Step = "Retry"    // report a problem that may pass, and try again later
	Release  Step = "Release"  // end the reclaim and leave the data where it is
)

// The steps that change the disk.
const (
	Populate        Step = "Populate" // make the directory and its record, with the data that the claim asks for
	StopCopy        Step = "StopCopy"
	Commit          Step = "Commit"     // note in the record that the PV exists
	RollBack        Step = "RollBack"   // undo Populate; a directory that a pod may have used becomes an orphan
	DropRecord      Step = "DropRecord" // remove the record, and leave the directory to the PV that uses it
	UpdateRecord    Step = "UpdateRecord"
	Adopt           Step = "Adopt" // write a record for a PV that has been taken over, and then the root's ID on the PV
	Trash           Step = "Trash"
	TrashUnrecorded Step = "TrashUnrecorded"
	Untrash         Step = "Untrash" // move the data back from the trash, under its own name
)

// The steps that change the cluster.
const (
	CreatePV          Step = "CreatePV"
	RecreatePV        Step = "RecreatePV" // create the PV that a Lost claim names
	DeletePV          Step = "DeletePV"
	AnnotateNode      Step = "AnnotateNode" // write this node's name on a PV that names none
	AddFinalizer      Step = "AddFinalizer"
	RemoveFinalizer   Step = "RemoveFinalizer"
	ExpandPV          Step = "ExpandPV"
	UpdateClaimStatus Step = "UpdateClaimStatus"
	SetDefaultClass   Step = "SetDefaultClass"
)

// ContinueTransfer leaves the choice of a step to DecideTransfer.
const ContinueTransfer Step = "ContinueTransfer"

// Reason says why data is kept, or why a warning is due. Its text appears in the log.
type Reason string

// The values of Reason.
const (
	OnOtherNode       Reason = "the data is on another node"
	OutsideRoots      Reason = "the path is in none of the roots"
	RootChanged       Reason = "the root is not the one that the volume was made on"
	RootUnusable      Reason = "the root cannot be used"
	NothingAtPath     Reason = "nothing is at its path on this node"
	BeingCloned       Reason = "a clone has yet to be copied from it"
	UsedByOtherPV     Reason = "another PV uses the directory"
	UsedByOtherRecord Reason = "another volume's record covers the directory"
	Reused            Reason = "a class with reuse took over the directory, which is never removed"
	RecordMissing     Reason = "it has no record, so what is at its path may have come after its data was trashed"
	AlreadyTrashed    Reason = "its data is in the trash already"
	NeverBound        Reason = "the data was an orphan, and its restore did not complete"
	Conflict          Reason = "it points at what is not its own volume"
	CannotUntrash     Reason = "its data cannot be moved back from the trash"
	BadRecord         Reason = "its record cannot be read"
	PathMismatch      Reason = "its record names another directory"
	CannotFinalize    Reason = "the agent may not remove its finalizer"
	CannotExpand      Reason = "the agent may not change its capacity"
)
