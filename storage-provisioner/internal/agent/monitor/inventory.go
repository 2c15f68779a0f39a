//go:build linux

package monitor

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// shardSize keeps a shard at about 12 KB, which is what one change costs to publish.
const shardSize = 32

// entry is what an inventory lists under one PV name.
type entry struct {
	usage     *protocol.Usage // of a volume that has a PV
	leftovers []protocol.Leftover
}

// Inventory is this node's inventory, shared between the Tracker that fills it and whoever publishes it. It is divided
// into shards. An entry stays in its shard for as long as it exists, so a reader never misses it between two writes.
type Inventory struct {
	// Changed receives a value after each change.
	Changed timers.Signal
	// Ready is closed once every volume and leftover has been listed for the first time.
	Ready chan struct{}

	mu          sync.Mutex
	header      protocol.Inventory
	shards      []map[string]entry
	shardOf     map[string]int
	unpublished map[int]bool // the shards that have changed since they were last taken
	bounded     string       // the last result of Bounded, or "" if there has been a change since
	unlisted    error        // why the trash and orphans of a root are unknown, or nil
}

// NewInventory returns an empty inventory of a node.
func NewInventory(node string) *Inventory {
	return &Inventory{
		Changed: timers.NewSignal(), Ready: make(chan struct{}), header: protocol.Inventory{Node: node},
		shards: []map[string]entry{{}}, shardOf: map[string]int{}, unpublished: map[int]bool{},
	}
}

func (i *Inventory) lock() (unlock func()) {
	i.mu.Lock()
	return i.mu.Unlock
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

// Load adds a shard that an earlier run published, so that a restart moves no entry.
func (i *Inventory) Load(number int, shard protocol.Inventory) {
	defer i.lock()()
	i.markChanged(number)
	for name, usage := range shard.Volumes {
		i.put(name, entry{usage: &usage}, number)
	}
	for _, left := range shard.Leftovers {
		i.put(left.Volume, entry{leftovers: append(i.get(left.Volume).leftovers, left)}, number)
	}
}

// Republish makes TakeChangedShard return a shard again.
func (i *Inventory) Republish(number int) { i.Load(number, protocol.Inventory{}) }

// markChanged adds the shard if it is new.
func (i *Inventory) markChanged(number int) {
	for len(i.shards) <= number {
		i.unpublished[len(i.shards)], i.shards = true, append(i.shards, map[string]entry{})
	}
	i.unpublished[number] = true
}

// get returns an empty entry for a name that is not listed.
func (i *Inventory) get(name string) entry { return i.shards[i.shardOf[name]][name] }

// put replaces an entry, or removes it if e is empty. A new name goes in the first shard with room, from lowest on.
func (i *Inventory) put(name string, e entry, lowest int) {
	number, listed := i.shardOf[name]
	for !listed && (number < lowest || number < len(i.shards) && len(i.shards[number]) >= shardSize) {
		number++
	}
	i.markChanged(number)
	if e.usage == nil && len(e.leftovers) == 0 {
		delete(i.shards[number], name)
		delete(i.shardOf, name)
	} else {
		i.shards[number][name], i.shardOf[name] = e, number
	}
}

func (i *Inventory) names() []string {
	defer i.lock()()
	return slices.Collect(maps.Keys(i.shardOf))
}

// Written returns how many bytes a volume is known to hold.
func (i *Inventory) Written(name string) int64 {
	defer i.lock()()
	return cmp.Or(i.get(name).usage, &protocol.Usage{}).Bytes
}

// set publishes usage only if it differs enough from the published usage. That also keeps the
// figure of an earlier run while usage is nil.
func (i *Inventory) set(name string, isVolume bool, leftovers []protocol.Leftover, usage *protocol.Usage) {
	defer i.lock()()
	before := i.get(name)
	published := before.usage
	if len(before.leftovers) > 0 {
		published = before.leftovers[0].Usage
	}
	if usage == nil || published != nil && usage.Like(*published) {
		usage = published
	}
	now := entry{leftovers: leftovers}
	for n := range leftovers {
		leftovers[n].Usage = usage
	}
	if isVolume {
		now.usage = usage
	}
	if !reflect.DeepEqual(now, before) {
		i.put(name, now, 0)
		i.noteChange()
	}
}

// setDisks ignores a change that is too small to be published.
func (i *Inventory) setDisks(disks []protocol.Disk, problem volume.Problem) {
	defer i.lock()()
	if !slices.EqualFunc(disks, i.header.Disks, protocol.Disk.Like) || problem != i.header.SharedProblem {
		i.header.Disks, i.header.SharedProblem = disks, problem
		i.noteChange()
	}
}

// CheckListed returns a Problem while the inventory lacks the trash and orphans of a root that hangs.
func (i *Inventory) CheckListed() error {
	defer i.lock()()
	return i.unlisted
}

func (i *Inventory) setUnlisted(problem error) {
	defer i.lock()()
	if i.unlisted = problem; i.header.Incomplete != (problem != nil) {
		i.header.Incomplete = problem != nil
		i.noteChange()
	}
}

func (i *Inventory) noteChange() {
	i.header.Time, i.bounded = time.Now().UTC().Truncate(time.Second), ""
	i.Changed.Wake()
}

// FirstShard returns what goes in the agent's report.
func (i *Inventory) FirstShard() protocol.Inventory {
	defer i.lock()()
	first := withEntries(i.header, i.shards[0])
	// An exact time would make each change to another shard rewrite the report as well.
	if first.Shards = len(i.shards) - 1; first.Shards > 0 {
		first.Time = first.Time.Truncate(time.Minute)
	}
	return first
}

// TakeChangedShard returns a shard that has changed since it was last taken, if there is one. It never returns
// shard 0, which is part of FirstShard.
func (i *Inventory) TakeChangedShard() (number int, shard protocol.Inventory, found bool) {
	defer i.lock()()
	delete(i.unpublished, 0)
	for number := range i.unpublished {
		delete(i.unpublished, number)
		return number, withEntries(shard, i.shards[number]), true
	}
	return 0, shard, false
}

// All returns the whole inventory.
func (i *Inventory) All() protocol.Inventory {
	defer i.lock()()
	return withEntries(i.header, i.shards...)
}

// Bounded returns as much of the inventory as fits on the Endpoints lock, encoded. It returns "" until Ready.
func (i *Inventory) Bounded() string {
	defer i.lock()()
	if i.bounded == "" && i.IsReady() {
		i.bounded = withEntries(i.header, i.shards...).EncodeWithin(protocol.LockLimit)
	}
	return i.bounded
}

func withEntries(header protocol.Inventory, shards ...map[string]entry) protocol.Inventory {
	header.Volumes = map[string]protocol.Usage{}
	for _, shard := range shards {
		// The order is fixed, so that the same entries always have the same encoding.
		for name, e := range text.InOrder(shard) {
			if header.Leftovers = append(header.Leftovers, e.leftovers...); e.usage != nil {
				header.Volumes[name] = *e.usage
			}
		}
	}
	return header
}
