package nodeapi

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// Where a discard is asked for: the Volume of each Leftover, with spaces between. The agent clears
// the request before it acts, so that none lies in wait for later data.
const (
	DiscardKey        = "discard"                     // in the agent's ConfigMap
	DiscardAnnotation = "storage-provisioner/discard" // on the lock, under minikube's stock rights
)

// InventoryLag is ample time for a change on a disk to show in a report. The lock takes one renewal more.
const InventoryLag = 1500 * time.Millisecond

// Leftover is data with no PV, and what it takes to make a claim for it. Labels and annotations stay
// on the node; the agent puts them back.
type Leftover struct {
	Volume    string   `json:"volume"` // the name that its PV had, or a stand-in
	Namespace string   `json:"namespace,omitempty"`
	Claim     string   `json:"claim,omitempty"`
	Class     string   `json:"class,omitempty"`
	Size      string   `json:"size,omitempty"` // empty if it has no record
	Modes     []string `json:"modes,omitempty"`

	CloneOf           string `json:"cloneOf,omitempty"`
	ClassInAnnotation bool   `json:"classInAnnotation,omitempty"`

	Path    string    `json:"path,omitempty"` // of an orphan
	Created time.Time `json:"created,omitzero"`
	Deleted time.Time `json:"deleted,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	Usage   *Usage    `json:"usage,omitempty"`

	NotRestorable  string `json:"obstacle,omitempty"` // why it can be neither restored nor discarded, with the cure
	NotDiscardable string `json:"kept,omitempty"`     // why it cannot be discarded
}

// Trashed tells trash from an orphan.
func (l Leftover) Trashed() bool { return !l.Deleted.IsZero() }

// Matches reports whether a restore of name in a namespace could mean this data.
func (l Leftover) Matches(namespace, name string) bool {
	return l.Namespace == namespace && (l.Claim == name || l.Volume == name)
}

// NewestFirst orders the volumes of one claim name, which can only have been made one after another.
func NewestFirst(a, b Leftover) int {
	return cmp.Or(b.Created.Compare(a.Created), b.Deleted.Compare(a.Deleted), strings.Compare(a.Volume, b.Volume))
}

// Located is a Leftover and the node that has it.
type Located struct {
	Leftover
	Node string
}

// Search returns the leftovers of all inventories for which wanted holds, newest first.
func Search(byNode map[string]Inventory, wanted func(Located) bool) (found []Located) {
	for node, i := range byNode {
		for _, left := range i.Leftovers {
			if located := (Located{left, node}); wanted(located) {
				found = append(found, located)
			}
		}
	}
	slices.SortFunc(found, func(a, b Located) int {
		return cmp.Or(NewestFirst(a.Leftover, b.Leftover), strings.Compare(a.Node, b.Node))
	})
	return found
}
