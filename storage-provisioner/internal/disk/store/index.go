//go:build linux

package store

import (
	"iter"
	"path"
	"reflect"
	"slices"
	"sync"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
)

// index is what the store keeps in memory. A writer holds both Store.ioMu and mu, so a reader needs
// only one of the two. The set methods take mu themselves.
type index struct {
	mu sync.RWMutex

	entries     map[string]entry // by PV name
	uncommitted map[string]int   // the PV names whose phase is Filling or Pending
	sized       map[string]int   // the PV names of sized volumes
	arriving    map[string]int   // the PV names whose records have an Arrival
	fenced      map[string]bool  // by PV name; guarded by mu alone
	reading     map[string]bool  // the trash items that ReadTrash has
	at          groups[string]   // the PV names whose records have a path
	below       map[string]int   // how many records lie below a path
	held        map[string]int   // how many holds there are on a trash item or a clone's source
	incomplete  map[string]parts // the trash items that lack their data or their record

	// The key is a trash item, a record's file name, or the path of an unrecorded directory.
	// A Leftover is replaced and never edited, so it may be read after mu is released.
	leftovers                 map[string]*Leftover
	byName, byClaim, byFolder groups[*Leftover] // byFolder has only unrecorded directories

	changed map[string]bool // the names that are yet to be reported; guarded by mu alone
}

// entry is the part of a record that every operation needs.
type entry struct {
	phase      Phase
	path       string // empty if the record is too damaged to tell
	holds      string // the trash item or the PV that an uncommitted volume's data comes from
	unreadable bool
	arriving   bool
	image      image.Image
}

func newIndex() *index {
	return &index{
		entries: map[string]entry{}, uncommitted: map[string]int{}, sized: map[string]int{}, at: groups[string]{}, below: map[string]int{},
		held: map[string]int{}, incomplete: map[string]parts{}, leftovers: map[string]*Leftover{}, changed: map[string]bool{},
		arriving: map[string]int{}, fenced: map[string]bool{}, reading: map[string]bool{},
		byName: groups[*Leftover]{}, byClaim: groups[*Leftover]{}, byFolder: groups[*Leftover]{},
	}
}

// setRecord stores a volume's record, or the error from reading it. NoRecord removes the volume.
func (x *index) setRecord(volume string, phase Phase, record Record, err error) {
	e := entry{phase: phase, path: record.Path, unreadable: err != nil, arriving: record.Arrival != nil, image: record.Image}
	var left *Leftover
	switch {
	case phase == Committed:
		left = newLeftover(volume, record, err)
	case record.isFilling():
		e.phase, e.holds = Filling, record.Origin.Volume
	case phase.Uncommitted():
		e.phase, e.holds = Pending, record.Origin.Item
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if old := x.entries[volume]; e != old {
		x.countEntry(volume, old, -1)
		x.countEntry(volume, e, +1)
		x.changed[volume] = true
		if x.entries[volume] = e; phase == NoRecord {
			delete(x.entries, volume)
		}
	}
	x.replaceLeftover(volume+recordSuffix, left)
}

func (x *index) countEntry(volume string, e entry, change int) {
	if e.phase == NoRecord {
		return
	}
	if e.phase.Uncommitted() {
		add(x.uncommitted, volume, change)
		x.countHold(e.holds, change)
	}
	if e.image.Size > 0 {
		add(x.sized, volume, change)
	}
	if e.arriving {
		add(x.arriving, volume, change)
	}
	x.at.update(e.path, volume, change)
	for parent := range parents(e.path) {
		add(x.below, parent, change)
	}
}

func (x *index) setHold(item string, change int) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.countHold(item, change)
}

// setFlag takes one of the index's sets.
func (x *index) setFlag(set map[string]bool, key string, on bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if set[key] = true; !on {
		delete(set, key)
	}
}

func (x *index) countHold(key string, change int) {
	if key != "" {
		add(x.held, key, change)
	}
	if left := x.leftovers[key]; left != nil {
		x.changed[left.Volume] = true
	}
}

// setLeftover stores a trash item or an unrecorded directory. A nil left removes the leftover.
func (x *index) setLeftover(key string, left *Leftover, found parts) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if delete(x.incomplete, key); found.data != found.record {
		x.incomplete[key] = found
	}
	x.replaceLeftover(key, left)
}

func (x *index) replaceLeftover(key string, left *Leftover) {
	if old := x.leftovers[key]; !reflect.DeepEqual(old, left) {
		x.countLeftover(old, -1)
		x.countLeftover(left, +1)
		if x.leftovers[key] = left; left == nil {
			delete(x.leftovers, key)
		}
	}
}

func (x *index) countLeftover(left *Leftover, change int) {
	if left == nil {
		return
	}
	x.changed[left.Volume] = true
	x.byName.update(left.Volume, left, change)
	x.byClaim.update(left.Claim.Namespace+"/"+left.Claim.Name, left, change)
	if left.Unrecorded {
		x.byFolder.update(left.Claim.Namespace, left, change)
	}
}

func (x *index) takeChanged() (names map[string]bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	names, x.changed = x.changed, map[string]bool{}
	return names
}

// overlaps counts the records at, above and below p.
func (x *index) overlaps(p string) int {
	n := len(x.at[p]) + x.below[p]
	for parent := range parents(p) {
		n += len(x.at[parent])
	}
	return n
}

func (s *Store) locked(act func()) {
	s.ioMu.Lock()
	defer s.ioMu.Unlock()
	act()
}

// query returns the result of get, which it calls with the index locked for reading.
func query[T any](s *Store, get func(*index) T) T {
	s.index.mu.RLock()
	defer s.index.mu.RUnlock()
	return get(s.index)
}

// groups maps a key to several values. Most keys have one value, for which a set would waste memory.
type groups[T comparable] map[string][]T

// update adds value if change is positive, and otherwise removes it.
func (g groups[T]) update(key string, value T, change int) {
	if change > 0 {
		g[key] = append(g[key], value)
	} else if i := slices.Index(g[key], value); len(g[key]) > 1 {
		g[key] = slices.Delete(g[key], i, i+1)
	} else {
		delete(g, key)
	}
}

func add(counts map[string]int, key string, change int) {
	if counts[key] += change; counts[key] == 0 {
		delete(counts, key)
	}
}

// parents yields the directories between a relative path and the root, nearest first.
func parents(p string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for parent := path.Dir(p); parent != "." && yield(parent); {
			parent = path.Dir(parent)
		}
	}
}
