//go:build linux

package lifecycle

// Action is the next thing to do for a volume.
type Action struct {
	Step Step
	Why  Reason // only for Warn, Retry and KeepData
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
	KeepData Step = "KeepData" // end the reclaim and leave the data where it is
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
	MakeOrphan      Step = "MakeOrphan" // end the reclaim, and give the directory a record
	Untrash         Step = "Untrash"    // move the data back from the trash, under its own name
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
	OutsideRoots      Reason = "the path is not in any root"
	RootChanged       Reason = "the root is not the root in which the volume was created"
	RootUnusable      Reason = "the root cannot be used"
	NothingAtPath     Reason = "nothing exists at the volume's path on this node"
	BeingCloned       Reason = "a clone still has to be copied from the volume"
	UsedByOtherPV     Reason = "another PV uses the directory"
	UsedByOtherRecord Reason = "the directory overlaps the path in another volume's metadata file"
	Reused            Reason = "the directory existed before a class with reuse used it, so it is never deleted"
	RecordMissing     Reason = "the volume has no metadata file, so the directory at its path may hold newer, unrelated data"
	AlreadyTrashed    Reason = "the data is already in the trash"
	NeverBound        Reason = "the data was an orphan, and its restore did not complete"
	LeftByOther       Reason = "another provisioner left the PV Released, so its data becomes an orphan"
	Conflict          Reason = "the PV points at another volume's data"
	CannotUntrash     Reason = "the data cannot be moved back from the trash"
	BadRecord         Reason = "the volume's metadata file cannot be read"
	PathMismatch      Reason = "the volume's metadata file names another directory"
	CannotFinalize    Reason = "the agent has no permission to remove the PV's finalizer"
	CannotExpand      Reason = "the agent has no permission to change the PV's capacity"
)

// The steps of DecideFill, besides Refuse.
const (
	CreateEmpty  Step = "CreateEmpty"
	Reuse        Step = "Reuse"
	Restore      Step = "Restore"
	BeginCopy    Step = "BeginCopy"
	ResumeCopy   Step = "ResumeCopy"
	PrepareClaim Step = "PrepareClaim" // the data is in place, and the claim gets its node, labels and annotations
)

// Fence is the last step of DecideFence.
const Fence Step = "Fence"
