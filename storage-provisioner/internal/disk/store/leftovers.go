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
	if record.Volume == "" {
		record.Claim.Namespace, record.Claim.Name = claimInPath(record.Path)
	}
	record.Volume, record.Claim.Labels, record.Claim.Annotations = volume, nil, nil
	return &Leftover{Record: record, Err: err}
}

// standInName replaces the PV name for a directory that has no record.
func (s *Store) standInName(path string) string {
	sum := sha256.Sum256([]byte(s.ID + "/" + path))
	return fmt.Sprintf("dir-%x", sum[:6])
}

// Leftovers returns the restorable trash items of a name, oldest first, and then its Committed record
// or its unrecorded directory. Only the caller can tell whether a PV still points at the last two.
func (s *Store) Leftovers(volume string) []Leftover {
	defer s.lockScanned()()
	return s.list(s.byName[volume])
}

// Trashed lists the restorable trash items, oldest first.
func (s *Store) Trashed() []Leftover {
	defer s.lockScanned()()
	return s.list(
		slices.DeleteFunc(slices.Collect(maps.Values(s.leftovers)), func(left *Leftover) bool {
			return left.Item == ""
		}))
}

// TrashOf returns the newest trash item of the PV named volume that was at path.
func (s *Store) TrashOf(volume, path string) (newest Leftover, found bool) {
	for _, left := range s.Leftovers(volume) {
		if left.Item != "" && left.Path == path {
			newest, found = left, true
		}
	}
	return newest, found
}

// Names lists every name for which Leftovers may return something.
func (s *Store) Names() []string {
	defer s.lockScanned()()
	return slices.Collect(maps.Keys(s.byName))
}

// NamesOfClaim lists the name of each leftover of a claim.
func (s *Store) NamesOfClaim(namespace, claim string) (names []string) {
	defer s.lockScanned()()
	for _, left := range s.list(s.byClaim[namespace+"/"+claim]) {
		names = append(names, left.Volume)
	}
	return names
}

// lockScanned is lockToRead after the first Rescan. If that Rescan fails, the next lookup tries again.
func (s *Store) lockScanned() (unlock func()) {
	if !s.IsScanned() {
		_ = s.Rescan()
	}
	return s.lockToRead()
}

// list copies and sorts leftovers, without the trash items that are being taken. The caller holds mu.
func (x *index) list(all []*Leftover) []Leftover {
	found := make([]Leftover, 0, len(all))
	for _, left := range slices.SortedFunc(slices.Values(all), oldestTrashFirst) {
		if x.takers[left.Item] == 0 {
			found = append(found, *left)
		}
	}
	return found
}

func oldestTrashFirst(a, b *Leftover) int {
	if a.Item == "" || b.Item == "" {
		return cmp.Compare(b.Item, a.Item)
	}
	return a.Deleted.Compare(b.Deleted)
}

// LeftoverAt returns what Reuse would take at a path, or fs.ErrNotExist if nothing is on the disk
// there. The caller must make sure that no PV points at the path.
func (s *Store) LeftoverAt(path, namespace string) (Leftover, error) {
	if !inNamespace(path, namespace) || localPathName.MatchString(namespace) {
		return Leftover{}, invalidPath(path)
	}
	return runFor(s, func(o operation) (left Leftover, err error) {
		if err := o.root.CheckDirectory(path); errors.Is(err, fs.ErrNotExist) {
			return left, err
		} else if volumes := o.volumesAt(path); len(volumes) > 0 {
			left.Record, err = o.findRecord(volumes[0])
			return left, err
		}
		left.Path, left.Claim.Namespace, left.Unrecorded = path, namespace, true
		return left, nil
	})
}

// ClaimOf reads a leftover's claim from the disk, with its labels and annotations.
func (s *Store) ClaimOf(left Leftover) (Claim, error) {
	record, err := runFor(s, func(o operation) (Record, error) { return o.recordOf(left) })
	return record.Claim, err
}

func (o operation) recordOf(left Leftover) (record Record, err error) {
	switch {
	case left.Item != "":
		record, err = o.readItem(left.Item)
	case !left.Unrecorded:
		record, err = o.findRecord(left.Volume)
	case o.root.IsMissing(left.Path):
		err = ErrGone
	default:
		record = left.Record
	}
	return record, missingIsGone(err)
}

func missingIsGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrNoRecord) {
		return ErrGone
	}
	return err
}
