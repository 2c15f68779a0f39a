//go:build linux

package lifecycle

// Step is the next thing to do for a volume.
type Step uint8

// The values of Step.
const (
	// The steps that change nothing in the cluster or on the disk.
	Nothing  Step = iota
	ReadPV        // read the PV from the API server, because the cache may be behind
	ForgetPV      // drop what is remembered of a deleted PV
	Refuse        // tell the claim why it cannot be served
	Warn          // report a problem that lasts until somebody acts
	Retry         // report a problem that may pass, and try again later
	KeepData      // end the reclaim and leave the data where it is

	// The steps that change the disk.
	Populate // make the directory and its record, with the data that the claim asks for
	StopCopy
	Commit     // note in the record that the PV exists
	RollBack   // undo Populate; a directory that a pod may have used becomes an orphan
	DropRecord // remove the record, and leave the directory to the PV that uses it
	UpdateRecord
	Adopt // write a record for a PV that has been taken over, and then the root's ID on the PV
	Trash
	TrashUnrecorded
	MakeOrphan // end the reclaim, and give the directory a record
	Untrash    // move the data back from the trash, under its own name

	// The steps that change the cluster.
	CreatePV
	RecreatePV // create the PV that a Lost claim names
	DeletePV
	AnnotateNode // write this node's name on a PV that names none
	AddFinalizer
	RemoveFinalizer
	ExpandPV
	UpdateClaimStatus

	// ContinueTransfer leaves the choice of a step to DecideTransfer.
	ContinueTransfer

	// The steps of DecideFill, besides Refuse.
	CreateEmpty
	Reuse
	Restore
	BeginCopy
	ResumeCopy
	PrepareClaim // the data is in place, and the claim gets its node, labels and annotations

	// Fence is the last step of DecideFence.
	Fence

	// The steps of DecideTransfer, besides Nothing, Commit, DeletePV and CreatePV.
	WithdrawMove
	Exchange
	Unfence
	Supersede // move this node's copy to the trash
	AcceptMove
	SavePV
	RestorePV  // create the saved PV again, for the old node
	FinishMove // tell the claim, and end the Arrival
	EndArrival
)

// Reason comes with the steps Warn, Retry and KeepData, and says why a warning is due or why data is kept. Its text
// appears in the log.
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
