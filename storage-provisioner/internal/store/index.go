//go:build linux

package store

import (
	"iter"
	"path"
)

// entry is the little of a record that stays in memory.
type entry struct {
	path    string // empty if the record is too damaged to tell
	pending bool
}

// index tells whether a path collides with a record, in time that does not grow with their number.
type index struct {
	entries map[string]entry // by PV name
	at      map[string]int   // how many records name a path
	below   map[string]int   // how many lie below it
}

func newIndex() index {
	return index{entries: map[string]entry{}, at: map[string]int{}, below: map[string]int{}}
}

func (x index) put(volume string, e entry) {
	x.remove(volume)
	x.entries[volume] = e
	x.count(e.path, +1)
}

func (x index) remove(volume string) {
	if e, ok := x.entries[volume]; ok {
		delete(x.entries, volume)
		x.count(e.path, -1)
	}
}

func (x index) count(p string, change int) {
	add := func(counts map[string]int, key string) {
		if counts[key] += change; counts[key] == 0 {
			delete(counts, key)
		}
	}
	add(x.at, p)
	for parent := range parents(p) {
		add(x.below, parent)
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
