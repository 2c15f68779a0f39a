package protocol

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Revision is raised with each change that an earlier command or agent would misread.
const Revision = 6

// Request is the first message of a connection to an agent. One field besides Protocol is set. The comment of
// each type gives the rest of the exchange. The agent may answer with a Problem at any point.
type Request struct {
	Protocol int

	Export  *Export
	Import  *Import
	Replace *Replace
	Leave   *Leave
	Arrive  *Arrive
	// HasRecords names PVs. The Reply names those that have a live record on the node.
	HasRecords []string
	// List asks for the whole Inventory, which follows as data.
	List bool
	// Discard names leftovers to purge. The agent sends a Reply for each in turn, with a Problem if that one stays.
	Discard []string
	Permit  *Permit
}

// Permit lets one claim restore a leftover of an earlier namespace of the same name.
type Permit struct {
	Volume string
	Claim  string
}

// Export names a PV, a trash item or an orphan. The agent sends an archive, and then a Reply.
// It ends the data only if the archive is of one instant, or if Live is set.
type Export struct {
	Namespace   string
	Volume      string
	InUse       bool // a pod may have the volume
	Live        bool
	Compression string // as for archive.Compress
	Unit        string // for the archive's description
	Moment      string // the same
	CopyFirst   bool   // the archive is of a copy, which can catch up with changes
	// With InSteps, the command decides when the copy is of one instant. After the first pass of the copy, or else
	// after the archive, the agent sends a Reply. It then answers each Step that has a task, until one has none.
	InSteps bool
	// FenceFor is the UID of the volume's claim, if a Step will ask for a fence. That lasts until the last Step.
	FenceFor types.UID
}

// Size is what an archive's description says that its contents take, or zero.
type Size struct {
	Bytes  int64
	Inodes int64
}

// Import is followed by an archive, unless From is set. The Reply has the ID under which the contents wait in the
// trash. The command then creates the claim, which restores that ID, or else it sends a Step that does not proceed.
type Import struct {
	Claim  *v1.PersistentVolumeClaim
	From   *Export // on the same node
	Size   Size
	Retain bool // the PV gets the policy Retain in any class

	StripComponents int
}

// Replace is followed by an archive, unless From is set. The agent sends a Reply when the new contents are ready. After
// one Step it fences the volume, after the next it prepares the exchange, and after the third it exchanges the
// contents. It answers each with a Reply. If the third does not come, the annotation that the Plan names decides.
type Replace struct {
	Volume          string
	Claim           types.UID
	Plan            Replacement
	From            *Export // on the same node
	Size            Size
	StripComponents int
}

// Replacement is what an agent needs to finish a replacement without the command.
type Replacement struct {
	ID     string // for the old contents in the trash
	By     string // the verb
	Source string // names the new contents in an event
	// The claim whose annotation says whether a set is replaced. They are empty for a set of one.
	Namespace, Claim, Annotation string
}

// Leave begins a move. The agent fences the volume, proposes the move on its PV, and sends a Reply. After a Step it
// sends a Reply with the Image, and an archive. After another Step it waits for the outcome of the move, and sends a
// last Reply.
type Leave struct {
	Volume string
	Claim  types.UID
	ID     string
	To     string // the new node
}

// Arrive is followed by the archive from Leave, unless the node has the data already. The agent sends a Reply once the
// PV points at its copy. It may be the same agent as in Leave.
type Arrive struct {
	Volume  string
	ID      string
	Root    string // "" for the root of the volume's class
	Image   volume.Image
	Size    Size
	HasData bool // the PV's node is gone, and this node has the volume's record
}

// Step lets the agent go on. If Proceed is false, the agent undoes what it has done, and then sends its last Reply.
type Step struct {
	Proceed bool
	Task    string // for an Export with InSteps
}

// The tasks of a Step.
const (
	CatchUp = "catch-up" // copy what has changed
	Check   = "check"    // reply with the Time, and with a Problem unless the copy is what the volume holds
	Fence   = "fence"
)

// Reply has those of its fields that the Request calls for.
type Reply struct {
	ID      string    // of contents that are in the trash now
	Expires time.Time // when they will be purged, or zero if they are purged at once
	Time    time.Time // of a Check
	Bytes   int64     // what imported contents take
	Notes   []string  // whole sentences
	Image   volume.Image
	Volumes []string
	Problem volume.Problem
}
