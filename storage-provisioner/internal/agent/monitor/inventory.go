//go:build linux

package monitor

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Inventory is this node's inventory, shared between the Tracker that fills it and whoever publishes it.
type Inventory struct {
	// Changed receives a value after each change.
	Changed roots.Signal
	// Ready is closed once every volume and leftover has been listed for the first time.
	Ready chan struct{}

	mu       sync.Mutex
	header   protocol.Inventory
	ledger   *protocol.Ledger
	changed  time.Time
	bounded  string // the last result of Bounded, or "" if there has been a change since
	unlisted error  // why the trash and orphans of a root are unknown, or nil
}

// NewInventory returns an empty inventory of a node.
func NewInventory(node string) *Inventory {
	return &Inventory{
		Changed: make(roots.Signal, 1), Ready: make(chan struct{}), header: protocol.Inventory{Node: node},
		ledger: protocol.NewLedger(),
	}
}

// IsReady reports whether Ready is closed.
func (i *Inventory) IsReady() bool {
	select {
	case <-i.Ready:
		return true
	default:
		return false
	}
}

// Edit calls change with the ledger, under the inventory's lock.
func (i *Inventory) Edit(change func(*protocol.Ledger)) {
	i.mu.Lock()
	defer i.mu.Unlock()
	change(i.ledger)
}

// Written returns how many bytes a volume is known to hold.
func (i *Inventory) Written(name string) int64 {
	i.mu.Lock()
	defer i.mu.Unlock()
	return cmp.Or(i.ledger.Get(name).Usage, &protocol.Usage{}).Bytes
}

// set publishes usage only if it differs enough from the published usage. That also keeps the
// figure of an earlier run while usage is nil.
func (i *Inventory) set(name string, isVolume bool, leftovers []protocol.Leftover, usage *protocol.Usage) {
	i.mu.Lock()
	defer i.mu.Unlock()
	published := i.ledger.Get(name)
	if len(published.Leftovers) > 0 {
		published.Usage = published.Leftovers[0].Usage
	}
	if usage == nil || published.Usage != nil && usage.Like(*published.Usage) {
		usage = published.Usage
	}
	entry := protocol.Entry{Leftovers: leftovers}
	for n := range leftovers {
		leftovers[n].Usage = usage
	}
	if isVolume {
		entry.Usage = usage
	}
	if i.ledger.Set(name, entry) {
		i.noteChange()
	}
}

// setDisks ignores a change that is too small to be published.
func (i *Inventory) setDisks(disks []protocol.Disk, problem volume.Problem) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if !slices.EqualFunc(disks, i.header.Disks, protocol.Disk.Like) || problem != i.header.SharedProblem {
		i.header.Disks, i.header.SharedProblem = disks, problem
		i.noteChange()
	}
}

// CheckListed returns a Problem while the inventory lacks the trash and orphans of a root that hangs.
func (i *Inventory) CheckListed() error {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.unlisted
}

func (i *Inventory) setUnlisted(problem error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.unlisted = problem; i.header.Incomplete != (problem != nil) {
		i.header.Incomplete = problem != nil
		i.noteChange()
	}
}

func (i *Inventory) noteChange() {
	i.changed, i.bounded = time.Now().UTC().Truncate(time.Second), ""
	i.Changed.Wake()
}

// FirstShard returns what goes in the agent's report.
func (i *Inventory) FirstShard() protocol.Inventory {
	i.mu.Lock()
	defer i.mu.Unlock()
	first := i.ledger.WithFirstShard(i.header)
	// An exact time would make each change to another shard rewrite the report as well.
	if first.Time = i.changed; first.Shards > 0 {
		first.Time = first.Time.Truncate(time.Minute)
	}
	return first
}

// TakeChangedShard is protocol.Ledger.TakeChanged.
func (i *Inventory) TakeChangedShard() (number int, shard protocol.Inventory, found bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.ledger.TakeChanged()
}

// All returns the whole inventory.
func (i *Inventory) All() protocol.Inventory {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.ledger.WithAllShards(i.header)
}

// Bounded returns as much of the inventory as fits on the Endpoints lock, encoded. It returns "" until Ready.
func (i *Inventory) Bounded() string {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.bounded == "" && i.IsReady() {
		all := i.ledger.WithAllShards(i.header)
		all.Time = i.changed
		i.bounded = all.EncodeWithin(protocol.LockLimit)
	}
	return i.bounded
}
