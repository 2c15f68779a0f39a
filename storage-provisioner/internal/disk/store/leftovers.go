//go:build linux

package store

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"
)

// Leftover is data that may have no PV: a trash item, a Committed volume or an unrecorded directory.
type Leftover struct {
	Record               // without the claim's labels and annotations; do not edit its AccessModes
	Item       string    // its name in the trash, or "" if it is not in the trash
	Deleted    time.Time // zero if it is not in the trash
	Empty      bool      // it is in the trash, and has no files
	Unrecorded bool      // only its path is known, and Volume is a stand-in name
	Err        error     // why its record cannot be read
}

// newLeftover guesses the claim from the path if the record does not name the claim.
func newLeftover(volume string, record Record, err error) *Leftover {
	record.Volume, record.Claim.Labels, record.Claim.Annotations = volume, nil, nil
	if record.Version == 0 {
		record.Claim.Namespace, record.Claim.Name = claimInPath(record.Path)
	}
	return &Leftover{Record: record, Err: err}
}

// standInName replaces the PV name for a directory that has no record.
func (s *Store) standInName(path string) string {
	sum := sha256.Sum256([]byte(s.id + "/" + path))
	return fmt.Sprintf("dir-%x", sum[:6])
}

// Leftovers returns the restorable trash items of a name, oldest first, and then its Committed record
// or its unrecorded directory. Only the caller can tell whether a PV still points at the last two.
func (s *Store) Leftovers(volume string) []Leftover {
	return s.list(func(x *index) []*Leftover { return slices.Clone(x.byName[volume]) })
}

// Trashed lists the restorable trash items, oldest first.
func (s *Store) Trashed() []Leftover {
	return s.list(func(x *index) []*Leftover {
		return slices.DeleteFunc(slices.Collect(maps.Values(x.leftovers)), func(left *Leftover) bool { return left.Item == "" })
	})
}

// Names lists every name for which Leftovers may return something.
func (s *Store) Names() []string {
	return queryScanned(s, func(x *index) []string { return slices.Collect(maps.Keys(x.byName)) })
}

// NamesOfClaim lists, in sorted order, the names of the leftovers of a claim.
func (s *Store) NamesOfClaim(namespace, claim string) (names []string) {
	for _, left := range s.list(func(x *index) []*Leftover { return slices.Clone(x.byClaim[namespace+"/"+claim]) }) {
		names = append(names, left.Volume)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// queryScanned is query after the first Rescan. If that Rescan fails, the next lookup tries again.
func queryScanned[T any](s *Store, get func(*index) T) T {
	if !s.scanned.Load() {
		_ = s.Rescan()
	}
	return query(s, get)
}

// list copies and sorts the leftovers that get selects, without the trash items that are held.
func (s *Store) list(get func(*index) []*Leftover) []Leftover {
	selected := queryScanned(s, func(x *index) []*Leftover {
		return slices.DeleteFunc(get(x), func(left *Leftover) bool { return x.held[left.Item] > 0 })
	})
	slices.SortFunc(selected, func(a, b *Leftover) int {
		if a.Item == "" || b.Item == "" {
			return cmp.Compare(b.Item, a.Item)
		}
		return cmp.Or(a.Deleted.Compare(b.Deleted), cmp.Compare(a.Item, b.Item))
	})
	found := make([]Leftover, len(selected))
	for i, left := range selected {
		found[i] = *left
	}
	return found
}

// LeftoverAt returns what Reuse would take at a path, or fs.ErrNotExist if nothing is on the disk
// there. The caller must make sure that no PV points at the path.
func (s *Store) LeftoverAt(path, namespace string) (Leftover, error) {
	if !inNamespace(path, namespace) || localPathName.MatchString(namespace) {
		return Leftover{}, invalidPath(path)
	}
	return readLayout(s, func(l layout) (Leftover, error) {
		if err := l.root.CheckDirectory(path); errors.Is(err, fs.ErrNotExist) {
			return Leftover{}, err
		}
		if volumes := query(s, func(x *index) []string { return slices.Clone(x.at[path]) }); len(volumes) > 0 {
			record, err := s.findRecord(l, volumes[0])
			return Leftover{Record: record}, err
		}
		return Leftover{Record: Record{Path: path, Claim: Claim{Namespace: namespace}}, Unrecorded: true}, nil
	})
}

// CoveredByOther reports whether the record of any volume but the named one is at, above or below path.
func (s *Store) CoveredByOther(volume, path string) bool {
	return query(s, func(x *index) bool {
		if x.entries[volume].path == path {
			return x.overlaps(path) > 1
		}
		return x.overlaps(path) > 0
	})
}

// ClaimOf reads a leftover's claim from the disk, with its labels and annotations.
func (s *Store) ClaimOf(left Leftover) (Claim, error) {
	record, err := readLayout(s, func(l layout) (Record, error) { return s.recordOf(l, left) })
	return record.Claim, err
}

func (s *Store) recordOf(l layout, left Leftover) (record Record, err error) {
	switch {
	case left.Unrecorded:
		record = left.Record
		if exists, statErr := l.root.Exists(left.Path); !exists && statErr == nil {
			err = fs.ErrNotExist
		}
	case left.Item != "":
		record, err = readItem(l, left.Item)
	default:
		record, err = s.findRecord(l, left.Volume)
	}
	return record, missingIsGone(err)
}

func missingIsGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrNoRecord) {
		return ErrGone
	}
	return err
}
