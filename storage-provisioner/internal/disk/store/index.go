//go:build linux

package store

import (
	"path/filepath"
	"reflect"
	"slices"
	"sync"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
)

// index is what the store keeps in memory. A writer holds both Store.ioMu and mu, so a reader needs
// only one of the two. The set methods take mu themselves.
type index struct {
	mu sync.RWMutex

	entries    map[string]entry // by PV name
	at         groups[string]   // the PV names whose records have a path
	below      map[string]int   // how many records lie below a path
	incomplete map[string]parts // the trash items that lack their data or their record

	// The key is a trash item, a record's file name, or the path of an unrecorded directory.
	// A Leftover is replaced and never edited, so it may be read after mu is unlocked.
	leftovers       map[string]*Leftover
	byName, byClaim groups[*Leftover]

	// These are guarded by mu alone.
	takers     map[string]int  // how many operations and new volumes are using a trash item, or a clone's source
	readers    map[string]int  // the trash items that are being read, and are still listed meanwhile
	fenced     map[string]bool // by PV name
	unreported map[string]bool // the names whose changes are yet to be reported
}

// entry is the part of a record that every operation needs.
type entry struct {
	phase      Phase
	path       string // empty if the record is too damaged to tell
	source     string // the trash item or the PV that an uncommitted volume's data comes from
	unreadable bool
	arriving   bool
	image      image.Image
}

func newIndex() *index {
	return &index{
		entries: map[string]entry{}, at: groups[string]{}, below: map[string]int{}, incomplete: map[string]parts{},
		leftovers: map[string]*Leftover{}, byName: groups[*Leftover]{}, byClaim: groups[*Leftover]{},
		takers: map[string]int{}, readers: map[string]int{}, fenced: map[string]bool{}, unreported: map[string]bool{},
	}
}

func (x *index) lockToRead() (unlock func()) {
	x.mu.RLock()
	return x.mu.RUnlock
}

func (x *index) lockToWrite() (unlock func()) {
	x.mu.Lock()
	return x.mu.Unlock
}

// setEntry stores a volume's record, or the error from reading it. NoRecord removes the volume.
func (x *index) setEntry(volume string, phase Phase, record Record, err error) {
	e := entry{
		phase: phase, path: record.Path, unreadable: err != nil, arriving: record.Arrival != nil, image: record.Image,
	}
	var left *Leftover
	switch {
	case phase == Committed:
		left = newLeftover(volume, record, err)
	case record.isFilling():
		e.phase, e.source = Filling, record.Origin.Volume
	case phase.Uncommitted():
		e.phase, e.source = Pending, record.Origin.Item
	}
	defer x.lockToWrite()()
	if old := x.entries[volume]; e != old {
		x.countEntry(volume, old, -1)
		x.countEntry(volume, e, +1)
		x.unreported[volume] = true
		put(x.entries, volume, e)
	}
	x.replaceLeftover(volume+recordSuffix, left)
}

func (x *index) countEntry(volume string, e entry, change int) {
	if e.phase == NoRecord {
		return
	}
	if e.source != "" {
		x.countUser(x.takers, e.source, change)
	}
	x.at.update(e.path, volume, change)
	for _, parent := range parents(e.path) {
		put(x.below, parent, x.below[parent]+change)
	}
}

// countUser changes a count in takers or readers. The caller holds mu.
func (x *index) countUser(users map[string]int, key string, change int) {
	put(users, key, users[key]+change)
	if left := x.leftovers[key]; left != nil {
		x.unreported[left.Volume] = true
	}
}

func (x *index) addUser(users map[string]int, item string, change int) {
	defer x.lockToWrite()()
	x.countUser(users, item, change)
}

// setLeftover stores a trash item or an unrecorded directory. A nil left removes the leftover.
func (x *index) setLeftover(key string, left *Leftover, found parts) {
	defer x.lockToWrite()()
	if delete(x.incomplete, key); found.data != found.record {
		x.incomplete[key] = found
	}
	x.replaceLeftover(key, left)
}

func (x *index) replaceLeftover(key string, left *Leftover) {
	if old := x.leftovers[key]; !reflect.DeepEqual(old, left) {
		x.countLeftover(old, -1)
		x.countLeftover(left, +1)
		put(x.leftovers, key, left)
	}
}

func (x *index) countLeftover(left *Leftover, change int) {
	if left != nil {
		x.unreported[left.Volume] = true
		x.byName.update(left.Volume, left, change)
		x.byClaim.update(left.Claim.Namespace+"/"+left.Claim.Name, left, change)
	}
}

func (x *index) takeUnreported() (names map[string]bool) {
	defer x.lockToWrite()()
	names, x.unreported = x.unreported, map[string]bool{}
	return names
}

func (x *index) entry(volume string) entry {
	defer x.lockToRead()()
	return x.entries[volume]
}

func (x *index) volumesWhere(fits func(entry) bool) (volumes []string) {
	defer x.lockToRead()()
	for volume, e := range x.entries {
		if fits(e) {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

// volumesAt lists the volumes whose records have a path.
func (x *index) volumesAt(path string) []string {
	defer x.lockToRead()()
	return slices.Clone(x.at[path])
}

// overlaps counts the records at, above and below path.
func (x *index) overlaps(path string) int {
	defer x.lockToRead()()
	n := len(x.at[path]) + x.below[path]
	for _, parent := range parents(path) {
		n += len(x.at[parent])
	}
	return n
}

// Phase returns a volume's phase, from memory. An unreadable record is Pending or Committed.
func (s *Store) Phase(volume string) Phase { return s.entry(volume).phase }

// PathOf returns the path in a volume's record, from memory, or "" if no path is known.
func (s *Store) PathOf(volume string) string { return s.entry(volume).path }

// Uncommitted lists the volumes that are Filling or Pending, from memory.
func (s *Store) Uncommitted() []string {
	return s.volumesWhere(func(e entry) bool { return e.phase.Uncommitted() })
}

// IsCloneSource reports whether a Filling clone in this root needs the data of the PV named source.
func (s *Store) IsCloneSource(source string) bool {
	defer s.lockToRead()()
	return s.takers[source] > 0
}

// Covers reports whether any record names path, or a directory above or below it.
func (s *Store) Covers(path string) bool { return s.overlaps(path) > 0 }

// CoveredByOther reports whether the record of any volume but the named one is at, above or below path.
func (s *Store) CoveredByOther(volume, path string) bool {
	if s.PathOf(volume) == path {
		return s.overlaps(path) > 1
	}
	return s.Covers(path)
}

// HasPathlessRecord reports whether a record is too damaged to tell which directory it protects.
func (s *Store) HasPathlessRecord() bool { return len(s.volumesAt("")) > 0 }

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

// put keeps zero values out of a map.
func put[T comparable](m map[string]T, key string, value T) {
	var zero T
	if m[key] = value; value == zero {
		delete(m, key)
	}
}

// parents lists the directories between a relative path and the root, nearest first.
func parents(path string) []string {
	if parent := filepath.Dir(path); parent != "." {
		return append([]string{parent}, parents(parent)...)
	}
	return nil
}
