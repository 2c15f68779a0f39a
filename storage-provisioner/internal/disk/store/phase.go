//go:build linux

package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"syscall"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// Phase says how far a volume's record has got.
type Phase uint8

// The phases, in the order in which a volume passes through them.
const (
	NoRecord  Phase = iota // no record names the volume
	Filling                // a clone has been begun, and its copy is not complete
	Pending                // the volume's PV has not been seen yet
	Committed              // the volume's PV exists, or once existed
)

// Uncommitted reports whether p is Filling or Pending.
func (p Phase) Uncommitted() bool { return p == Filling || p == Pending }

// Commit notes that a Pending volume's PV exists. From then on only that PV can remove the volume.
// The change is not synced: if it is lost, the next start sees the PV and commits again.
func (s *Store) Commit(volume string) error { return s.ifUncommitted(volume, operation.commit) }

// RollBack reverses an uncommitted volume that will get no PV. An empty directory is removed. A clone
// or a restored trash item whose PV was never requested goes to the trash. Other data becomes an orphan.
func (s *Store) RollBack(volume string) error { return s.ifUncommitted(volume, operation.rollBack) }

// DropRecord removes the record of an uncommitted volume, and leaves its directory in place.
func (s *Store) DropRecord(volume string) error {
	return s.ifUncommitted(volume, func(o operation, record Record) error {
		defer o.lockImage(record.Path)()
		if err := o.detach(record); err != nil {
			return err
		}
		return o.dropRecord(volume)
	})
}

func (s *Store) ifUncommitted(volume string, act func(operation, Record) error) error {
	if !s.Phase(volume).Uncommitted() {
		return nil
	}
	return safefs.Ignore(s.withRecord(volume, act), ErrNoRecord)
}

// Record reads a volume's record, or returns ErrNoRecord. It is safe beside other calls for that volume.
func (s *Store) Record(volume string) (Record, error) {
	return runFor(s, func(o operation) (Record, error) { return o.findRecord(volume) })
}

// findRecord tries the folders in the order in which Commit moves a record, so it cannot miss the record.
func (o operation) findRecord(volume string) (Record, error) {
	if o.Phase(volume) != NoRecord {
		for _, folder := range []safefs.Dir{o.pending, o.volumes} {
			if record, err := readRecord(folder, volume, volume); !errors.Is(err, fs.ErrNotExist) {
				return record, err
			}
		}
	}
	return Record{}, ErrNoRecord
}

// UpdateClaim replaces the claim in a volume's record. It writes only if the claim is different.
func (s *Store) UpdateClaim(volume string, claim Claim) error {
	return s.withRecord(volume, func(o operation, record Record) error {
		// The encodings are compared, because an empty map is read back as nil.
		before, _ := json.Marshal(record.Claim)
		if after, _ := json.Marshal(claim); bytes.Equal(before, after) {
			return nil
		}
		if claim.UID != record.Claim.UID {
			record.Created = time.Now().UTC()
		}
		record.Claim, record.Referenced = claim, false // Untrash writes no record, so that it needs no free space
		return o.save(record)
	})
}

// save writes the record of a volume that is in the index already.
func (o operation) save(record Record) error {
	if err := o.writeRecord(o.folderOf(o.Phase(record.Volume)), record.Volume, record); err != nil {
		return err
	}
	_, err := o.reload(record.Volume)
	return err
}

func (o operation) commit(record Record) error {
	if record.isFilling() {
		return ErrFilling
	}
	defer o.lockIO()()
	err := o.pending.Rename(record.Volume+recordSuffix, o.volumes, record.Volume+recordSuffix)
	if err == nil {
		o.setRecord(record.Volume, Committed, record, nil)
	}
	return err
}

func (o operation) rollBack(record Record) error {
	switch moved, err := o.isMoved(record); {
	case err != nil:
		return err
	case !moved:
		return o.dropRecordAndParents(record)
	case record.Origin.Item != "" && !record.Origin.PVRequested:
		return o.moveToTrash(record, newItem(record.Volume))
	case record.Origin.Kind == Restored, record.Origin.Kind == Reused:
		return o.commit(record)
	}
	err := o.inImage(o.root, record.Path, record, image.Volume.RemoveIfEmpty)
	if o.step(); err == nil {
		err = o.root.InParent(record.Path, safefs.Dir.Rmdir)
	}
	if errors.Is(err, syscall.ENOTEMPTY) {
		return o.commit(record)
	} else if err != nil && o.root.Has(record.Path) { // on a read-only disk, rmdir fails even if nothing is there
		return err
	}
	o.step()
	return o.dropRecordAndParents(record)
}

// dropRecordAndParents drops a record that has no directory. It also removes the empty folders
// above the record's path, which would otherwise look like unrecorded data.
func (o operation) dropRecordAndParents(record Record) error {
	o.ioMu.Lock()
	o.removeEmptyParents(record.Path)
	o.ioMu.Unlock()
	o.step()
	return o.dropRecord(record.Volume)
}

func (o operation) dropRecord(volume string) error {
	defer o.lockIO()()
	if folder, file := o.folderOf(o.Phase(volume)), volume+recordSuffix; !folder.IsMissing(file) {
		if err := folder.Unlink(file); err != nil {
			return err
		}
	}
	o.forget(volume)
	return nil
}

// removeEmptyParents removes the empty folders above path that no other volume needs. It must run
// before the record of path is removed, so that a crash leaves no stray folder. The caller holds ioMu.
func (o operation) removeEmptyParents(path string) {
	for _, parent := range parents(path) {
		if o.overlaps(parent) > len(o.at[path]) || o.root.InParent(parent, safefs.Dir.Rmdir) != nil {
			return
		}
	}
}
