//go:build linux

package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// Create makes an empty volume for the PV named volume at the first free one of paths, and returns
// that path once the volume and its record are durable. The volume is Pending until Commit or
// RollBack. Called again for the same volume, Create finishes the earlier attempt. Unless image is
// zero the volume is a sized one, and is attached.
func (s *Store) Create(volume string, claim Claim, paths []string, access image.Access, img image.Image) (string, error) {
	err := s.withRecord(volume, func(l layout, record Record) error { return s.resumeCreate(l, record, access) })
	if errors.Is(err, ErrNoRecord) {
		record := newRecord(volume, "", claim, Origin{}).withImage(img)
		err = s.withNewPath(&record, paths, func(l layout) error { return s.create(l, record, access) })
	}
	if err != nil {
		return "", err
	}
	return s.PathOf(volume), nil
}

// withNewPath checks that there is room for a new volume and reserves its path, and then calls write.
func (s *Store) withNewPath(record *Record, paths []string, write func(layout) error) error {
	return s.withNewVolume(record.Volume, func(l layout) error {
		if err := s.checkRoomFor(*record); err != nil {
			return err
		} else if err := s.reservePath(l, record, paths); err != nil {
			return err
		}
		return write(l)
	})
}

func (s *Store) withNewVolume(volume string, operation func(layout) error) error {
	if s.Phase(volume) != NoRecord {
		return fmt.Errorf("volume %s already has a metadata file", volume)
	}
	if err := checkName(volume); err != nil {
		return err
	}
	return s.withLayout(operation)
}

// resumeCreate finishes an earlier attempt. If it cannot, it drops the record and returns ErrNoRecord.
func (s *Store) resumeCreate(l layout, record Record, access image.Access) error {
	if record.Origin.Kind != "" {
		return s.preparePV(l, &record)
	}
	err := l.root.InParent(record.Path, func(parent safefs.Dir, name string) error {
		if s.Phase(record.Volume) == Committed {
			return parent.InParent(name+"/.", func(safefs.Dir, string) error { return nil }) // only opens the directory
		}
		return s.backendOf(record).FinishCreate(parent, name, access)
	})
	switch {
	case errors.Is(err, image.ErrIncomplete):
		return cmp.Or(s.rollBack(l, record), ErrNoRecord)
	case errors.Is(err, fs.ErrExist), safefs.IsNoDirectory(err):
		// No PV has pointed at a Pending volume, so any files in its directory are not the claim's.
		return cmp.Or(s.dropRecordAndParents(l, record), ErrNoRecord)
	case err != nil:
		return err
	}
	return s.attach(l, record)
}

// reservePath sets record.Path to the first free one of paths, and adds the record to the index.
func (s *Store) reservePath(l layout, record *Record, paths []string) error {
	s.ioMu.Lock()
	defer s.ioMu.Unlock()
	path, err := s.firstFreePath(l, *record, paths)
	if err == nil {
		record.Path = path
		s.setRecord(l, record.Volume, Pending, *record, nil)
	}
	return err
}

// firstFreePath puts fewer conditions on the path that a record has already. The caller holds ioMu.
func (s *Store) firstFreePath(l layout, record Record, paths []string) (string, error) {
	for _, path := range paths {
		isNew := path != record.Path || path == ""
		if isNew && !inNamespace(path, record.Claim.Namespace) {
			return "", fmt.Errorf("the path %q is not inside the directory of namespace %q", path, record.Claim.Namespace)
		}
		// The index is checked first, so that no path is looked up inside a volume.
		if s.index.overlaps(path) > 0 {
			continue
		}
		// An unknown folder inside a namespace's folder may be data, so nothing is created in it.
		mustBeNew := path
		for parent := range parents(path) {
			if isNew && strings.Contains(parent, "/") && s.index.below[parent] == 0 {
				mustBeNew = parent
			}
		}
		if exists, err := l.root.Exists(mustBeNew); err != nil || !exists {
			return path, err
		}
	}
	return "", ErrNoFreePath
}

// create writes the record first, so that a crash never leaves a volume without a record.
func (s *Store) create(l layout, record Record, access image.Access) error {
	err := s.writeRecord(l, l.pending, record.Volume+recordSuffix, record)
	if err == nil {
		s.step()
		err = s.inEnsuredParent(l, record.Path, func(parent safefs.Dir, name string) error {
			s.step()
			return s.backendOf(record).Create(parent, name, access)
		})
	}
	if err == nil {
		err = s.attach(l, record)
	}
	if errors.Is(err, fs.ErrExist) { // another program has created the path since it was reserved
		return errors.Join(err, s.dropRecord(l, record.Volume))
	} else if err != nil {
		return errors.Join(err, s.rollBack(l, record))
	}
	return nil
}
