// Package nodeapi defines what agents, the leader and the commands tell each other: reports,
// inventories, requests and results. It does no I/O.
package nodeapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Where an inventory goes, and the most bytes that it may take there.
const (
	// ReportKey is in the agent's ConfigMap.
	ReportKey   = "inventory"
	ReportLimit = 512 << 10

	// LockAnnotation is for minikube's stock rights. It is sent again with each renewal of the lock.
	LockAnnotation = "storage-provisioner/inventory"
	LockLimit      = 96 << 10
)

const formatVersion = 1

// Inventory is one node's.
type Inventory struct {
	Version int              `json:"version"`
	Node    string           `json:"node"` // empty if the agent does not know it
	Time    time.Time        `json:"time"` // of the last change
	Disks   []Disk           `json:"disks"`
	Volumes map[string]Usage `json:"volumes,omitempty"` // by PV name; one that is yet to be measured is not here
	Omitted int              `json:"omitted,omitempty"` // how many of the smallest volumes did not fit

	Leftovers        []Leftover `json:"leftovers,omitempty"`
	OmittedLeftovers int        `json:"omittedLeftovers,omitempty"`
}

// Usage is what one volume takes.
type Usage struct {
	Bytes   int64  `json:"bytes"`
	Inodes  int64  `json:"inodes"`
	Problem string `json:"problem,omitempty"`
}

// The problems of a Usage. With any but Partial, it has no figures.
const (
	Partial    = "partial"
	Unreadable = "unreadable"
	Missing    = "missing"
	OtherRoot  = "other-root"
)

// Known reports whether there are figures.
func (u Usage) Known() bool { return u.Problem == "" || u.Problem == Partial }

// DecodeInventory says, in its error, what a reader can do.
func DecodeInventory(encoded string) (Inventory, error) {
	var i Inventory
	err := json.Unmarshal([]byte(encoded), &i)
	switch {
	case i.Version > formatVersion:
		return Inventory{}, fmt.Errorf("its figures are in the newer format %d, so upgrade this command", i.Version)
	case err != nil || i.Version < 1:
		return Inventory{}, errors.New("it has published no figures")
	}
	return i, nil
}

// Like reports whether two inventories are too close to be worth a write: no volume differs by a
// hundredth of itself, and no disk by a hundredth of its size. A shared disk is never still.
func (i Inventory) Like(other Inventory) bool {
	near := func(a, b, whole int64) bool { return max(a-b, b-a) <= whole/100 }
	alike := func(a, b Usage) bool {
		return a.Problem == b.Problem && near(a.Bytes, b.Bytes, a.Bytes) && near(a.Inodes, b.Inodes, a.Inodes)
	}
	return slices.EqualFunc(i.Disks, other.Disks, func(a, b Disk) bool {
		return a.Root == b.Root && a.Fault == b.Fault && a.Volatile == b.Volatile && a.NearlyFull() == b.NearlyFull() &&
			near(a.Size, b.Size, a.Size) && near(a.Free, b.Free, a.Used+a.Free) && near(a.FreeInodes, b.FreeInodes, a.Inodes)
	}) && maps.EqualFunc(i.Volumes, other.Volumes, alike) && slices.EqualFunc(i.Leftovers, other.Leftovers, func(a, b Leftover) bool {
		return a.Volume == b.Volume && a.Expires.Equal(b.Expires) && a.NotRestorable == b.NotRestorable && a.NotDiscardable == b.NotDiscardable &&
			(a.Usage == nil) == (b.Usage == nil) && (a.Usage == nil || alike(*a.Usage, *b.Usage))
	})
}
