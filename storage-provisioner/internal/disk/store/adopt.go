//go:build linux

package store

import (
	"cmp"
	"regexp"
	"strings"
)

// This file is for the directories that other provisioners have made.

// localPathName matches the directories that local-path-provisioner makes at the top of a root:
// <pv>_<namespace>_<claim>, or in its early releases <pv>.
var localPathName = regexp.MustCompile(
	`^pvc-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?:_([a-z0-9-]+)_([a-z0-9.-]+))?$`)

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

// Adopt gives a Committed record to the existing directory of a PV that another provisioner made. replaces is the
// result of RecordAt, if that volume is gone, or else "".
func (s *Store) Adopt(record Record, replaces string) error {
	if !validPath(record.Path) {
		return invalidPath(record.Path)
	}
	return s.withNewVolume(record.Volume, func(o operation) error {
		if err := checkUsable(o.root, record.Path); err != nil {
			return err
		}
		if o.PathOf(replaces) == record.Path {
			if err := o.dropRecord(replaces); err != nil {
				return err
			}
			o.step()
		}
		defer o.lockIO()()
		if o.Covers(record.Path) {
			return o.root.Wrap("take", record.Path, ErrOverlap)
		} else if err := o.writeRecord(o.volumes, record.Volume, record); err != nil {
			return err
		}
		_, err := o.refreshRecord(record.Volume)
		return err
	})
}

// RecordAt returns the Committed directory volume at a path, if no other record covers that path.
func (s *Store) RecordAt(path string) (left Leftover, found bool) {
	volumes := s.volumesAt(path)
	if len(volumes) != 1 || s.overlaps(path) != 1 || s.IsFenced(volumes[0]) {
		return left, false
	}
	defer s.lockToRead()()
	left = *cmp.Or(s.leftovers[volumes[0]+recordSuffix], &left)
	isReadable := left.Volume != "" && left.Err == nil
	return left, isReadable && left.Image.Size == 0 && !left.NeverDelete
}
