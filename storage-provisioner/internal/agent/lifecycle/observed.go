//go:build linux

package lifecycle

import (
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
)

// Observed is everything that Decide knows about one volume. Every field has only a few values, so
// a test can try all of their combinations.
type Observed struct {
	Role  Role
	Claim ClaimState

	// The other fields of this group have a meaning only if there is, or was, a PV.
	PV           PVState
	Phase        PVPhase
	DeletePolicy bool // the reclaim policy is Delete
	Finalizer    bool // the PV has our finalizer
	NamesNode    bool
	Location     view.Location
	RootID       RootID
	Reclaimed    bool // its data has been trashed or released already

	// Confirmed means that the PV, or its absence, was just read from the API server and not from the cache.
	Confirmed bool

	Record      store.Phase
	RecordState RecordState
	NeverDelete bool // the record is of a directory that a class with reuse took over
	Progress    Progress
	Disk        DiskState
	Overlap     Overlap
}

// Role is what the agent may do right now.
type Role uint8

// The values of Role.
const (
	Standby  Role = iota // another provisioner holds the lock for the volume's provisioner name
	Alone                // the only agent, under minikube's stock rights, which allow no change to a PV
	Follower             // one of the addon's agents
	Leader               // the addon's agent that holds the Lease
)

// ClaimState describes the claim that has, or needs, the volume.
type ClaimState uint8

// A claim needs a volume from ClaimWaiting onwards.
const (
	NoClaim        ClaimState = iota
	ClaimNamesPV              // its volumeName is this PV, which makes it Lost if the PV is gone
	ClaimExceedsPV            // it is Bound, and asks for more than the PV's capacity
	ClaimStatusOld            // it is Bound, and its status lacks the PV's larger capacity
	ClaimWantsPV              // it is Lost and asks for its PV, and this agent has the data
	ClaimWaiting              // this agent is not to serve it, or not yet
	ClaimInvalid              // this agent is to serve it, and cannot meet it in full
	ClaimAssigned             // this agent is to serve it
)

// PVState says whether the PV exists.
type PVState uint8

// The values of PVState.
const (
	NoPV       PVState = iota
	PVExists           // it has no deletionTimestamp
	PVDeleting         // it has a deletionTimestamp, and a finalizer holds it
	PVDeleted          // it is gone, and the other fields are its last state
)

// PVPhase is the PV's status.phase.
type PVPhase uint8

// The values of PVPhase.
const (
	Unbound PVPhase = iota // Pending, Available or Failed
	Bound
	Released
	ReleasedEarlier // another provisioner made it, and it may have been Released before we served it
)

// RootID compares the ID that the PV carries with that of the root.
type RootID uint8

// The values of RootID.
const (
	NoRootID   RootID = iota // another provisioner made the PV
	SameRootID               // also if the IDs differ, and the root has the volume's record
	OtherRootID
)

// RecordState compares the record with the PV and the claim.
type RecordState uint8

// The values of RecordState.
const (
	RecordCurrent        RecordState = iota
	RecordStale                      // the claim's size, labels or retention have changed
	RecordOtherNamespace             // the PV has been bound to a claim in another namespace
	RecordOtherPath                  // the PV points at another directory
	// The data was an orphan, and the claim that is restoring it has not been seen Bound.
	RecordNeverBound
	// An uncommitted volume cannot become what its claim asks for, or has lost its record.
	RecordObsolete
	// The PV has been taken over, lacks a record or the root's ID, and has its directory to itself.
	RecordWanted
	RecordUnreadable // the record is damaged, or in a newer format
)

// Progress is what this process is doing with the volume's data.
type Progress uint8

// The values of Progress.
const (
	Idle         Progress = iota
	Copying               // the volume is a clone, and its copy is running
	Populated             // the data is complete, and the provisioner library has been asked to create the PV
	CloneSource           // another volume has yet to be copied from this one
	Transferring          // the volume is reserved for a command, is fenced, or is being moved to this node
)

// DiskState is what is at the PV's path.
type DiskState uint8

// The values of DiskState.
const (
	DirectoryPresent DiskState = iota // also when that is not known
	DirectoryMissing
	InTrash          // the data is in the trash, and nothing is at the path
	InTrashPathTaken // the data is in the trash, and something else is at the path
	RootFailed
)

// Overlap is what else points at the volume's directory, above it or below it.
type Overlap uint8

// The values of Overlap. If several apply, the last counts.
const (
	NoOverlap   Overlap = iota
	OtherRecord         // another volume's record
	PVAboveRoot         // a PV that contains the whole root, and so will never remove this directory
	PVInRoot
)

func (o Observed) claimNeedsVolume() bool { return o.Claim >= ClaimWaiting }

// needsReclaim is false for a PV that is being deleted without our finalizer. It is reclaimed once it is gone.
func (o Observed) needsReclaim() bool {
	return o.Location.Responsible() && o.Phase >= Released && o.DeletePolicy && (o.PV != PVDeleting || o.Finalizer)
}

func (o Observed) recordNeedsUpdate() bool {
	return o.Record == store.Committed && (o.RecordState == RecordStale || o.RecordState == RecordOtherNamespace)
}

func (o Observed) inTrash() bool {
	return o.Record == store.NoRecord && (o.Disk == InTrash || o.Disk == InTrashPathTaken)
}

func (o Observed) mayAdopt() bool {
	return o.RecordState == RecordWanted && o.PV == PVExists && o.RootID == NoRootID && o.Role != Alone &&
		(o.Location == view.Here || o.Location == view.FoundHere) && o.Disk == DirectoryPresent &&
		o.Overlap == NoOverlap
}
