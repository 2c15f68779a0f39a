//go:build linux

package store

import (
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
	CreatesPath  bool // as in Record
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
		s.ioMu.Lock()
		defer s.ioMu.Unlock()
		if s.index.overlaps(a.Path) > 0 {
			return l.root.Wrap("take", a.Path, ErrShared)
		} else if err := writeRecord(l.volumes, a.Volume+recordSuffix, record); err != nil {
			return err
		}
		_, err := s.refreshRecord(l, a.Volume)
		return err
	})
}
