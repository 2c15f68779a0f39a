//go:build linux

package store

import (
	"cmp"
	"regexp"
	"strings"
	"time"
)

// This file is for the directories that other provisioners have made.

// localPathName matches the directories that local-path-provisioner makes at the top of a root:
// <pv>_<namespace>_<claim>, or in its early releases <pv>.
var localPathName = regexp.MustCompile(`^pvc-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?:_([a-z0-9-]+)_([a-z0-9.-]+))?$`)

// claimInPath guesses the claim of a directory that has no record. The names are empty if the path does not tell.
func claimInPath(path string) (namespace, name string) {
	elements := strings.Split(path, "/")
	if parts := localPathName.FindStringSubmatch(elements[0]); parts != nil {
		return parts[1], parts[2]
	} else if len(elements) == 1 {
		return "", ""
	}
	name, _, _ = strings.Cut(elements[1], "_") // a claim's name has no underscore
	return elements[0], name
}

// Adoption describes the volume of a PV that another provisioner made.
type Adoption struct {
	Volume, Path string
	Claim        Claim
	Created      time.Time
	CreatesPath  bool   // as in Record
	Replaces     string // the result of RecordAt, if that volume is gone; or ""
}

// Adopt gives a Committed record to an existing directory.
func (s *Store) Adopt(a Adoption) error {
	if !validPath(a.Path) {
		return invalidPath(a.Path)
	}
	record := newRecord(a.Volume, a.Path, a.Claim, Origin{})
	record.Created, record.CreatesPath = a.Created, a.CreatesPath
	return s.withNewVolume(a.Volume, func(l layout) error {
		if err := checkUsable(l.root, a.Path); err != nil {
			return err
		}
		if a.Replaces != "" && s.PathOf(a.Replaces) == a.Path {
			if err := s.dropRecord(l, a.Replaces); err != nil {
				return err
			}
			s.step()
		}
		s.ioMu.Lock()
		defer s.ioMu.Unlock()
		if s.index.overlaps(a.Path) > 0 {
			return l.root.Wrap("take", a.Path, ErrOverlap)
		} else if err := s.writeRecord(l, l.volumes, a.Volume+recordSuffix, record); err != nil {
			return err
		}
		_, err := s.refreshRecord(l, a.Volume)
		return err
	})
}

// RecordAt returns the Committed directory volume at a path, if no other record covers that path.
func (s *Store) RecordAt(path string) (left Leftover, found bool) {
	found = query(s, func(x *index) bool {
		if len(x.at[path]) != 1 || x.overlaps(path) != 1 || x.fenced[x.at[path][0]] {
			return false
		}
		left = *cmp.Or(x.leftovers[x.at[path][0]+recordSuffix], &Leftover{})
		return left.Volume != "" && left.Err == nil && left.Image.Size == 0 && !left.NeverDelete
	})
	return left, found
}
