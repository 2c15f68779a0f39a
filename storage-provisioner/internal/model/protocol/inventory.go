// Package protocol defines what agents, the leader and the commands tell each other: the names of objects, reports,
// inventories, and the requests that go over the relay. It does no I/O.
package protocol

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Where an inventory is published.
const (
	// InventoryKey is the key in an agent's report, and in each of its shards.
	InventoryKey = "inventory"

	// On the Endpoints lock, the list of an agent that may write no ConfigMap. Its format is not stable.
	//
	// It is sent again with each renewal of the lock, so it is cut to LockLimit bytes: about 1,300 volumes, or 200
	// items of trash. The oldest trash and the smallest volumes are left out first.
	LockAnnotation = "storage-provisioner/inventory"
	LockLimit      = 96 << 10
)

// InventoryLag is ample time for a change on a disk to show in a report. The lock takes one renewal more.
const InventoryLag = 1500 * time.Millisecond

// InventoryFormat is raised with each change that an earlier command or leader would misread.
const InventoryFormat = 3

// Inventory describes one node's disks, volumes, trash and orphans.
type Inventory struct {
	Version int       `json:"version"`
	Node    string    `json:"node,omitempty"` // empty if the agent does not know its node
	Time    time.Time `json:"time,omitzero"`  // of the last change
	Disks   []Disk    `json:"disks,omitempty"`
	// SharedProblem says why this node cannot use the shared root.
	SharedProblem volume.Problem `json:"sharedProblem,omitzero"`

	Volumes   map[string]Usage `json:"volumes,omitempty"` // by PV name; a volume appears once it has been measured
	Leftovers []Leftover       `json:"leftovers,omitempty"`

	Shards int `json:"shards,omitempty"` // how many further ConfigMaps hold entries
	// Some leftovers are not listed, so only the agent can search them all.
	Incomplete bool `json:"incomplete,omitempty"`
	// How many of the smallest volumes did not fit on the lock.
	Omitted int `json:"omitted,omitempty"`
}

// Usage is the space that one volume takes.
type Usage struct {
	Bytes   int64  `json:"bytes"`
	Inodes  int64  `json:"inodes"`
	Problem string `json:"problem,omitempty"`
	Mount   string `json:"mount,omitempty"` // the path of a MountPoint
	// Warning is the code of what the agent currently warns the volume's claim about.
	Warning volume.Code `json:"warning,omitempty"`

	// These are for a sized volume. Limit and InodeLimit are what its filesystem can hold, and are zero
	// for a raw block volume, whose use is unknown. OnDisk is what its image takes of the node's disk.
	Limit      int64 `json:"limitBytes,omitempty"`
	InodeLimit int64 `json:"limitInodes,omitempty"`
	OnDisk     int64 `json:"onDiskBytes,omitempty"`
}

// The values of Usage.Problem. Only Partial comes with figures.
const (
	Partial    = "partial"
	Unreadable = "unreadable"
	Missing    = "missing"
	OtherRoot  = "other-root"
	NotMounted = "not-mounted" // the image of a sized volume is not mounted, or has no device
	MountPoint = "mount-point" // the volume's directory is one, or lies under one in the root
)

// MountCure is for a volume that is a MountPoint.
const MountCure = "Its data is on the mounted filesystem. To keep the data, run `storage-provisioner export`, and import the archive as another claim. " +
	"To delete the volume, unmount that path on the node."

// Filesystem returns the figures of a sized volume's own filesystem. They are zero for any other volume.
func (u Usage) Filesystem() Disk {
	if u.Limit == 0 {
		return Disk{}
	}
	return Disk{
		Size: u.Limit, Used: u.Bytes, Free: u.Limit - u.Bytes, Inodes: u.InodeLimit,
		FreeInodes: u.InodeLimit - u.Inodes,
	}
}

// Known reports whether there are figures.
func (u Usage) Known() bool { return u.Problem == "" || u.Problem == Partial }

// Like reports whether two measurements differ too little to be worth a write.
func (u Usage) Like(other Usage) bool {
	return u.Problem == other.Problem && u.Warning == other.Warning &&
		withinOnePercent(u.Bytes, other.Bytes, u.Bytes) && withinOnePercent(u.Inodes, other.Inodes, u.Inodes) &&
		withinOnePercent(u.Limit, other.Limit, u.Limit) && withinOnePercent(u.OnDisk, other.OnDisk, u.OnDisk) &&
		u.Filesystem().NearlyFull() == other.Filesystem().NearlyFull()
}

func withinOnePercent(a, b, of int64) bool { return max(a-b, b-a) <= of/100 }

// DecodeInventory decodes the inventory of a report, a shard or the lock. Its error is a clause about the agent.
// Each format only adds to the last, and a node that is down may keep an earlier one for long.
func DecodeInventory(encoded string) (Inventory, error) {
	var i Inventory
	switch err := json.Unmarshal([]byte(encoded), &i); {
	case i.Version > InventoryFormat:
		return Inventory{}, fmt.Errorf(
			"the agent publishes its list of volumes in format %d and this command reads format %d, so upgrade this command",
			i.Version, InventoryFormat)
	case err != nil, i.Version == 0:
		return Inventory{}, errors.New("the agent has not published its list of volumes")
	}
	return i, nil
}

// Encode returns the whole inventory as JSON.
func (i Inventory) Encode() string {
	i.Version = InventoryFormat
	return encode(i)
}

// EncodeWithin leaves out the oldest trash and the smallest volumes, if the inventory would
// otherwise take more than limit bytes. It reorders i.Leftovers.
func (i Inventory) EncodeWithin(limit int) string {
	volumes, leftovers := i.Volumes, i.Leftovers
	i.Volumes, i.Leftovers, i.Omitted = map[string]Usage{}, nil, len(volumes)
	room := limit*3/4 - len(i.Encode()) // a quarter is kept for the volumes
	slices.SortFunc(leftovers, func(a, b Leftover) int {
		if a.Trashed() && b.Trashed() {
			return cmp.Or(b.Deleted.Compare(a.Deleted), NewestFirst(a, b))
		}
		return cmp.Or(a.Deleted.Compare(b.Deleted), NewestFirst(a, b)) // orphans come first
	})
	for _, left := range leftovers {
		if room -= len(encode(left)) + len(","); room < 0 {
			i.Incomplete = true
			break
		}
		i.Leftovers = append(i.Leftovers, left)
	}
	room = limit - len(i.Encode()) - len(`"volumes":{},`)
	for _, name := range slices.SortedFunc(maps.Keys(volumes), func(a, b string) int {
		return cmp.Or(cmp.Compare(volumes[b].Problem, volumes[a].Problem),
			cmp.Compare(volumes[b].Bytes, volumes[a].Bytes), cmp.Compare(a, b))
	}) {
		if room -= len(encode(name)) + len(encode(volumes[name])) + len(":,"); room < 0 {
			break
		}
		i.Volumes[name], i.Omitted = volumes[name], i.Omitted-1
	}
	return i.Encode()
}

func encode(value any) string {
	data, _ := json.Marshal(value) // strings, whole numbers and times cannot fail
	return string(data)
}
