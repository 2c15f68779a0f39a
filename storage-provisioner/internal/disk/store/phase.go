//go:build linux

package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"syscall"
	"time"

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

func (p Phase) String() string { return [...]string{"NoRecord", "Filling", "Pending", "Committed"}[p] }

// Commit notes that a Pending volume's PV exists. From then on only that PV can remove the volume.
// The change is not synced: if it is lost, the next start sees the PV and commits again.
func (s *Store) Commit(volume string) error { return s.ifUncommitted(volume, s.commit) }

// RollBack reverses an uncommitted volume that will get no PV. An empty directory is removed. A clone
// or a restored trash item whose PV was never requested goes to the trash. Other data becomes an orphan.
func (s *Store) RollBack(volume string) error { return s.ifUncommitted(volume, s.rollBack) }

// DropRecord removes the record of an uncommitted volume, and leaves its directory in place.
func (s *Store) DropRecord(volume string) error {
	return s.ifUncommitted(volume, func(l layout, record Record) error {
		defer s.lockImage(record.Path)()
		if err := s.detach(l, record); err != nil {
			return err
		}
		return s.dropRecord(l, volume)
	})
}

// UpdateClaim replaces the claim in a volume's record. It writes only if the claim is different.
func (s *Store) UpdateClaim(volume string, claim Claim) error {
	return s.withRecord(volume, func(l layout, record Record) error {
		// The encodings are compared, because an empty map is read back as nil.
		before, _ := json.Marshal(record.Claim)
		if after, _ := json.Marshal(claim); bytes.Equal(before, after) {
			return nil
		}
		if claim.UID != record.Claim.UID {
			record.Created = time.Now().UTC()
		}
		record.Claim, record.Held = claim, false // Untrash writes no record, so that it needs no free space
		return s.save(l, record)
	})
}

// withRecord runs an operation on a volume's record, which it reads from the disk.
func (s *Store) withRecord(volume string, act func(layout, Record) error) error {
	return s.withLayout(func(l layout) error {
		record, err := s.reload(l, volume)
		if err != nil {
			return err
		}
		return act(l, record)
	})
}

func (s *Store) ifUncommitted(volume string, act func(layout, Record) error) error {
	if s.Phase(volume).Uncommitted() {
		if err := s.withRecord(volume, act); !errors.Is(err, ErrNoRecord) {
			return err
		}
	}
	return nil
}

// save writes the record of a volume that is in the index already.
func (s *Store) save(l layout, record Record) error {
	if err := s.writeRecord(l, l.folderOf(s.Phase(record.Volume)), record.Volume+recordSuffix, record); err != nil {
		return err
	}
	_, err := s.reload(l, record.Volume)
	return err
}

func (s *Store) commit(l layout, record Record) error {
	if record.isFilling() {
		return ErrFilling
	}
	s.ioMu.Lock()
	defer s.ioMu.Unlock()
	err := l.pending.Rename(record.Volume+recordSuffix, l.volumes, record.Volume+recordSuffix)
	if err == nil {
		s.setRecord(l, record.Volume, Committed, record, nil)
	}
	return err
}

func (s *Store) rollBack(l layout, record Record) error {
	switch moved, err := isMoved(l, record); {
	case err != nil:
		return err
	case !moved:
		return s.dropRecordAndParents(l, record)
	case record.Origin.Item != "" && !record.Origin.PVRequested:
		return s.trash(l, record, newItem(record.Volume))
	case record.Origin.Kind == Restored, record.Origin.Kind == Reused:
		return s.commit(l, record)
	}
	if err := l.root.InParent(record.Path, s.backendOf(record).RemoveEmpty); errors.Is(err, syscall.ENOTEMPTY) {
		return s.commit(l, record)
	} else if exists, _ := l.root.Exists(record.Path); err != nil && exists {
		// The check is needed because rmdir fails on a read-only disk even if nothing is there.
		return err
	}
	s.step()
	return s.dropRecordAndParents(l, record)
}

// dropRecordAndParents drops a record that has no directory. It also removes the empty folders
// above the record's path, which would otherwise look like unrecorded data.
func (s *Store) dropRecordAndParents(l layout, record Record) error {
	s.locked(func() { s.removeEmptyParents(l, record.Path) })
	s.step()
	return s.dropRecord(l, record.Volume)
}

func (s *Store) dropRecord(l layout, volume string) error {
	s.ioMu.Lock()
	defer s.ioMu.Unlock()
	folder := l.folderOf(s.Phase(volume))
	exists, err := folder.Exists(volume + recordSuffix)
	if exists {
		err = folder.Unlink(volume + recordSuffix)
	}
	if err == nil {
		s.setRecord(l, volume, NoRecord, Record{}, nil)
	}
	return err
}

// removeEmptyParents removes the empty folders above path that no other volume needs. It must run
// before the record of path is removed, so that a crash leaves no stray folder. The caller holds ioMu.
func (s *Store) removeEmptyParents(l layout, path string) {
	for parent := range parents(path) {
		if s.index.overlaps(parent) > len(s.index.at[path]) || l.root.InParent(parent, safefs.Dir.Rmdir) != nil {
			return
		}
	}
}
