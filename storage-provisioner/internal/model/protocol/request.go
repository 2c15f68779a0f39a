package protocol

import (
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// A command asks an agent for something by annotating the agent's report or, under minikube's stock
// rights, the Endpoints lock. The key is one of these prefixes and an ID that the command chooses.
// The value is a Request or a Result in JSON. The agent removes a request before it acts, so that
// the request cannot apply to later data. The command removes the result.
const (
	RequestPrefix = "request.storage-provisioner/"
	ResultPrefix  = "result.storage-provisioner/"
)

// pageLimit bounds a result. Kubernetes allows 256 KiB of annotations, and LockLimit is taken already.
const pageLimit = 120 << 10

// Request has exactly one field set.
type Request struct {
	Find    *Query   `json:"find,omitempty"`
	Discard *Discard `json:"discard,omitempty"`
	Permit  *Permit  `json:"permit,omitempty"`
}

// Permit lets one claim restore a leftover of an earlier namespace of the same name.
type Permit struct {
	Volume string `json:"volume"`
	Claim  string `json:"claim"`
}

// Discard asks for a leftover to be purged.
type Discard struct {
	Volume string `json:"volume"`
}

// Query selects leftovers.
type Query struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name,omitempty"` // of a claim or a PV; empty for every leftover
	// AnyNamespace lets an empty Name, or the name of a PV, match outside Namespace.
	AnyNamespace bool `json:"anyNamespace,omitempty"`
	SkipTrash    bool `json:"skipTrash,omitempty"`
	// After is the last leftover of the previous page.
	After *Leftover `json:"after,omitempty"`
}

// Matches ignores SkipTrash and After, which Page applies.
func (q Query) Matches(left Leftover) bool {
	inScope := q.AnyNamespace || left.Namespace == q.Namespace
	return inScope && (q.Name == "" || left.Volume == q.Name) || left.Namespace == q.Namespace && (left.Claim == q.Name || left.LostClaim == q.Name)
}

// Skips applies SkipTrash, which spares the trash that a Lost claim needs.
func (q Query) Skips(left Leftover) bool {
	return q.SkipTrash && left.Trashed() && left.LostClaim == ""
}

// Result answers a Request. It has a Problem if the request failed.
type Result struct {
	Problem *volume.Problem `json:"problem,omitempty"`

	Leftovers    []Leftover `json:"leftovers,omitempty"`    // one page, newest first
	Remaining    int        `json:"remaining,omitempty"`    // how many the later pages have
	SkippedTrash int        `json:"skippedTrash,omitempty"` // how many SkipTrash left out, on all pages
}

// Page returns the answer to a query, given all of a node's leftovers.
func (q Query) Page(all []Leftover) (result Result) {
	var found []Leftover
	for _, left := range all {
		switch {
		case !q.Matches(left):
		case q.Skips(left) && left.NeedsID():
		case q.Skips(left):
			result.SkippedTrash++
		case q.After == nil || NewestFirst(*q.After, left) < 0:
			found = append(found, left)
		}
	}
	slices.SortFunc(found, NewestFirst)
	result.Leftovers = fitting(found, pageLimit)
	result.Remaining = len(found) - len(result.Leftovers)
	return result
}
