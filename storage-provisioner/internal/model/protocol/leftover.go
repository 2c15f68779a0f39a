package protocol

import (
	"cmp"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Leftover is data that has no PV: an item of the trash, or an orphan. It has what a command needs
// to make a claim for the data. The claim's labels and annotations stay on the node, and the agent restores them.
type Leftover struct {
	Volume    string   `json:"volume"` // the name that its PV had, or one derived from its path
	Namespace string   `json:"namespace,omitempty"`
	Claim     string   `json:"claim,omitempty"`
	Class     string   `json:"class,omitempty"`
	Size      string   `json:"size,omitempty"` // empty if it has no record
	Modes     []string `json:"modes,omitempty"`
	// Image is zero for a directory volume.
	Image volume.Image `json:"image,omitzero"`

	CloneOf           string                   `json:"cloneOf,omitempty"`
	ClassInAnnotation bool                     `json:"classInAnnotation,omitempty"`
	DataSourceRef     *v1.TypedObjectReference `json:"dataSourceRef,omitempty"`

	Path    string    `json:"path,omitempty"` // of an orphan
	Root    string    `json:"root,omitempty"` // unless it is the node's first
	Created time.Time `json:"created,omitzero"`
	Claimed time.Time `json:"claimed,omitzero"` // when its claim was created; zero if it has had none, or has no record
	Deleted time.Time `json:"deleted,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	Usage   *Usage    `json:"usage,omitempty"`

	// Why it can be neither restored nor discarded, with the cure.
	NotRestorable  string `json:"notRestorable,omitempty"`
	NotDiscardable string `json:"notDiscardable,omitempty"` // why it cannot be discarded

	Empty bool `json:"empty,omitempty"` // it holds nothing but empty directories
	// Its disk is low on space, and it is likely to be purged before it expires.
	MayGoEarly bool `json:"mayGoEarly,omitempty"`
	HeldByPV   bool `json:"heldByPV,omitempty"` // its PV exists again, and cannot have the data back
	// It is in the shared root, so the node that lists it does not matter.
	Shared bool `json:"shared,omitempty"`
	// It has no record, and its path does not tell whose it is; NotRestorable has the cure.
	OwnerUnknown bool `json:"ownerUnknown,omitempty"`
	// A claim that names its PV, and can have the data back despite NotRestorable.
	LostClaim string `json:"lostClaim,omitempty"`
	// A PV of another name that may need the data, so that it does not expire.
	HeldFor     string `json:"heldFor,omitempty"`
	NodeUnknown bool   `json:"nodeUnknown,omitempty"` // its record names no node, so it may be a copy
	// The node that served it, if that is not the node that lists it.
	CopyOf string `json:"copyOf,omitempty"`

	// Superseded contents have no Claim, so that only their ID chooses them.
	Superseded Superseded `json:"superseded,omitzero"`
}

// Superseded says whose contents a leftover was, until they were replaced or moved to another node.
type Superseded struct {
	By     string `json:"by"` // a verb
	Claim  string `json:"claim"`
	Volume string `json:"volume"`
}

// ClaimName returns the name of the claim that had the data, also if the data is superseded.
func (l Leftover) ClaimName() string { return cmp.Or(l.Claim, l.Superseded.Claim) }

// NeedsID reports whether a leftover is superseded, or is an import that waits for its claim.
func (l Leftover) NeedsID() bool { return l.Trashed() && l.Claim == "" && l.NotRestorable == "" }

// Trashed is false for an orphan.
func (l Leftover) Trashed() bool { return !l.Deleted.IsZero() }

// CheckRoot returns a Problem if a claim is to have another class than the leftover had, and that class has another
// root. A restore only renames the data, so the claim would not be on the disk that its class promises.
func (l Leftover) CheckRoot(firstRoot, class, classRoot string) error {
	root := cmp.Or(l.Root, firstRoot)
	if l.Class == class || classRoot == root {
		return nil
	}
	return volume.Problemf(volume.CodeSourceUnusable, "Volume %s is in the root %q, which the class %s does not use.",
		l.Volume, root, class).
		WithCure("Restore it without changing its class, or with a class that has that root. You can then clone the claim into the class %s.",
			class)
}

// NewestFirst orders leftovers by when their claim got them. Two claims of one name never exist at once.
func NewestFirst(a, b Leftover) int {
	return cmp.Or(b.Created.Compare(a.Created), b.Deleted.Compare(a.Deleted), strings.Compare(a.Volume, b.Volume))
}

// IsUnrecorded reports whether a leftover is a directory that has no record.
func (l Leftover) IsUnrecorded() bool { return l.Created.IsZero() && l.Size == "" && !l.Trashed() }

// IsOfLocalPath reports whether a leftover has no record, and has a name that local-path-provisioner gave it.
func (l Leftover) IsOfLocalPath() bool {
	return l.IsUnrecorded() && strings.HasSuffix(l.Path, "_"+l.Namespace+"_"+l.Claim)
}

// Located is a Leftover and the node that has it.
type Located struct {
	Leftover
	Node string
}
