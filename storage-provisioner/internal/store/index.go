//go:build linux

package store

import (
	"cmp"
	"iter"
	"path"
)

// entry is the little of a record that stays in memory.
type entry struct {
	path    string // empty if the record is too damaged to tell
	pending bool
	holds   string // what a pending volume's data is yet to come from: an item of the trash, or a PV
}

func entryOf(record Record, pending bool) entry {
	e := entry{path: record.Path, pending: pending}
	if pending {
		e.holds = cmp.Or(record.Origin.Item, record.Origin.Volume)
	}
	return e
}

// index tells whether a path collides with a record, in time that does not grow with their number.
type index struct {
	entries map[string]entry // by PV name
	at      map[string]int   // how many records name a path
	below   map[string]int   // how many lie below it
	held    map[string]int   // how many holds there are on an item or a PV
}

func newIndex() index {
	return index{entries: map[string]entry{}, at: map[string]int{}, below: map[string]int{}, held: map[string]int{}}
}

func (x index) put(volume string, e entry) {
	x.remove(volume)
	x.entries[volume] = e
	x.count(e, +1)
}

func (x index) remove(volume string) {
	if e, ok := x.entries[volume]; ok {
		delete(x.entries, volume)
		x.count(e, -1)
	}
}

func (x index) count(e entry, change int) {
	add(x.at, e.path, change)
	add(x.held, e.holds, change)
	for parent := range parents(e.path) {
		add(x.below, parent, change)
	}
}

func add(counts map[string]int, key string, change int) {
	if counts[key] += change; counts[key] == 0 {
		delete(counts, key)
	}
}

// overlaps counts the records at, above and below p.
func (x index) overlaps(p string) int {
	n := x.at[p] + x.below[p]
	for parent := range parents(p) {
		n += x.at[parent]
	}
	return n
}

// parents yields the directories between a relative path and the root, nearest first.
func parents(p string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for parent := path.Dir(p); parent != "." && yield(parent); {
			parent = path.Dir(parent)
		}
	}
}
