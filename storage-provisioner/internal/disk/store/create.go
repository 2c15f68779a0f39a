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
// RollBack. Called again for the same volume, Create finishes the earlier attempt. Unless img is
// zero the volume is a sized one, and is attached.
func (s *Store) Create(
	volume string, claim Claim, paths []string, access image.Access, img image.Image,
) (string, error) {
	err := s.withRecord(volume, func(o operation, record Record) error { return o.resumeCreate(record, access) })
	if errors.Is(err, ErrNoRecord) {
		err = s.withNewVolume(volume, func(o operation) error {
			return o.create(newRecord(volume, claim, img, Origin{}), paths, access)
		})
	}
	return s.PathOf(volume), err
}

// create writes the record first, so that a crash never leaves a volume without a record.
func (o operation) create(record Record, paths []string, access image.Access) error {
	if err := o.checkRoom(safefs.Usage{}); err != nil {
		return err
	} else if err := o.reservePath(&record, paths); err != nil {
		return err
	}
	err := o.save(record)
	if err == nil {
		o.step()
		err = o.inEnsuredParent(record.Path, func(parent safefs.Dir, name string) error {
			o.step()
			return o.makeVolume(parent, name, record, access)
		})
	}
	if err == nil {
		err = o.attach(record)
	}
	if errors.Is(err, fs.ErrExist) { // another program has created the path since it was reserved
		return errors.Join(err, o.dropRecord(record.Volume))
	} else if err != nil {
		return errors.Join(err, o.rollBack(record))
	}
	return nil
}

// makeVolume durably creates a volume's directory and what is in it. It fails with fs.ErrExist if the name is taken.
func (o operation) makeVolume(parent safefs.Dir, name string, record Record, access image.Access) error {
	if err := parent.Mkdir(name, 0o711); err != nil {
		return err
	}
	o.step()
	return cmp.Or(o.inVolume(parent, name, record, func(v image.Volume) error { return v.Create(access) }),
		parent.File.Sync())
}

// resumeCreate finishes an earlier attempt. If it cannot, it drops the record and returns ErrNoRecord.
func (o operation) resumeCreate(record Record, access image.Access) error {
	if record.Origin.Kind != "" {
		return o.preparePV(&record)
	}
	err := o.root.InParent(record.Path, func(parent safefs.Dir, name string) error {
		return o.inVolume(parent, name, record, func(v image.Volume) error {
			if o.Phase(record.Volume) == Committed {
				return nil
			}
			return cmp.Or(v.FinishCreate(access), parent.File.Sync())
		})
	})
	switch {
	case errors.Is(err, image.ErrIncomplete):
		return cmp.Or(o.rollBack(record), ErrNoRecord)
	case errors.Is(err, fs.ErrExist), safefs.IsNoDirectory(err):
		// No PV has pointed at a Pending volume, so any files in its directory are not the claim's.
		return cmp.Or(o.dropRecordAndParents(record), ErrNoRecord)
	case err != nil:
		return err
	}
	return o.attach(record)
}

// reservePath sets record.Path to the first free one of paths, and adds the record to the index.
func (o operation) reservePath(record *Record, paths []string) (err error) {
	defer o.lockIO()()
	if record.Path, err = o.firstFreePath(*record, paths); err == nil {
		o.setRecord(record.Volume, Pending, *record, nil)
	}
	return err
}

// firstFreePath puts fewer conditions on the path that a record has already. The caller holds ioMu.
func (o operation) firstFreePath(record Record, paths []string) (string, error) {
	for _, path := range paths {
		isNew := path != record.Path || path == ""
		if isNew && !inNamespace(path, record.Claim.Namespace) {
			return "", fmt.Errorf("the path %q is not inside the directory of namespace %q",
				path, record.Claim.Namespace)
		}
		// The index is checked first, so that no path is looked up inside a volume.
		if o.Covers(path) {
			continue
		}
		// An unknown folder inside a namespace's folder may be data, so nothing is created in it.
		mustBeNew := path
		for _, parent := range parents(path) {
			if isNew && strings.Contains(parent, "/") && o.below[parent] == 0 {
				mustBeNew = parent
			}
		}
		if exists, err := o.root.Exists(mustBeNew); !exists {
			return path, err
		}
	}
	return "", ErrNoFreePath
}

// inEnsuredParent calls act on the folder that is to hold a volume, and creates that folder if necessary.
func (o operation) inEnsuredParent(path string, act func(parent safefs.Dir, name string) error) error {
	if !o.Private {
		return o.root.InEnsuredParent(path, parentMode, act)
	}
	return o.root.InEnsuredParent(path, privateMode, func(parent safefs.Dir, name string) error {
		// The folder may be older than the volume. It keeps what an administrator has granted to a group.
		if info, err := parent.File.Stat(); err == nil && info.Mode()&0o007 != 0 && name != path {
			_ = parent.File.Chmod(info.Mode() &^ 0o007) // a folder that stays open still works
		}
		return act(parent, name)
	})
}
