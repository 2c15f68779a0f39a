//go:build linux

package store

import (
	"fmt"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// Trash moves a volume, and then its record, into the trash. Unless the Retention has changed, that takes two renames
// and no free space. The path, which the caller takes from the PV, must match the record's. A sized volume is detached.
func (s *Store) Trash(volume, path string) error {
	return s.withRecord(volume, func(o operation, record Record) error {
		if earlier := record.Retention; earlier != o.Retention {
			// A record with no retention gets one in the trash, so only a record with a wrong one has to wait for room.
			record.Retention = o.Retention
			if err := o.save(record); err != nil && earlier != "" {
				return err
			}
		}
		return o.checkAndTrash(record, path, newItem(volume))
	})
}

func (o operation) checkAndTrash(record Record, path, item string) error {
	if record.Path != path {
		return fmt.Errorf("the PV points at %q, but the volume's metadata file names %q",
			o.root.Path(path), o.root.Path(record.Path))
	} else if record.NeverDelete {
		return ErrNeverDelete
	}
	return o.moveToTrash(record, item)
}

// TrashUnrecorded moves a directory that no record covers into the trash, and writes a record of its PV there.
func (s *Store) TrashUnrecorded(path, volume string, created time.Time, claim Claim) error {
	if _, _, ok := parseItem(newItem(volume)); !ok || volume == "" {
		volume = s.standInName(path)
	}
	return s.atPath(path, func(o operation) error {
		return o.withNewItem(Record{Volume: volume, Path: path, Claim: claim, Created: created},
			func(item string) error {
				o.step()
				err := o.moveToTrash(Record{Path: path}, item)
				if o.trash.IsMissing(item) {
					_ = o.trash.Unlink(item + recordSuffix) // if this fails, Purge removes the record
				}
				return err
			})
	})
}

// moveToTrash moves a volume into the trash durably. For an unrecorded directory, the record has only a Path.
func (o operation) moveToTrash(record Record, item string) error {
	if record.Image.Size > 0 {
		defer o.lockImage(record.Path)()
	}
	if err := o.checkUnfenced(record.Path); err != nil {
		return err
	} else if err := o.detach(record); err != nil {
		return err
	}
	// After a failure, the space is freed when the trash expires. If the volume stays, Reserve takes the space back.
	_ = o.inImage(o.root, record.Path, record, image.Volume.Unreserve)
	if err := o.renameToTrash(record.Volume, record.Path, item); err != nil {
		return err
	}
	return o.trash.File.Sync()
}

// renameToTrash renames the data, and then the record.
func (o operation) renameToTrash(volume, path, item string) error {
	defer o.lockIO()()
	if o.CoveredByOther(volume, path) {
		return o.root.Wrap("remove", path, ErrOverlap)
	}
	move := func(parent safefs.Dir, name string) error { return parent.MoveDirectory(name, o.trash, item) }
	if err := o.root.InParent(path, move); err == nil {
		o.setLeftover(item, nil, parts{data: true})
	} else if !o.root.IsMissing(path) {
		// The error alone does not tell a missing volume from a trash folder that was just removed.
		return err
	} else {
		// An earlier call may have moved the data and then failed to move the record.
		for earlier, found := range o.incomplete {
			if _, owner, _ := parseItem(earlier); owner == volume && found.data {
				item = earlier
			}
		}
	}
	o.step()
	return o.finishMoveToTrash(volume, path, item)
}

// finishMoveToTrash puts a volume's record beside its data, which is in the trash already. The caller holds ioMu.
func (o operation) finishMoveToTrash(volume, path, item string) error {
	o.removeEmptyParents(path)
	if o.step(); volume == "" {
		o.refreshUnrecorded(path)
		return nil
	} else if err := o.folderOf(o.Phase(volume)).Rename(volume+recordSuffix, o.trash, item+recordSuffix); err != nil {
		return err
	}
	_ = o.refreshItem(item) // after a failure, the next Rescan corrects the index
	o.forget(volume)
	return nil
}

// finishTrashing indexes the incomplete trash items for Open, and moves the records whose data
// reached the trash just before a crash.
func (o operation) finishTrashing(items map[string]parts) {
	var newest string
	for item, found := range items {
		if newest = max(newest, item); found.data == found.record {
			continue
		}
		o.setLeftover(item, nil, found)
		_, volume, _ := parseItem(item)
		if e := o.entry(volume); o.awaitsRecord(item) && !e.unreadable && o.root.IsMissing(e.path) {
			o.noteProblem(o.finishMoveToTrash(volume, e.path, item))
		}
	}
	// If TrashUnrecorded was interrupted, the newest item may have left an empty folder behind.
	if record, err := o.readItem(newest); err == nil {
		o.removeEmptyParents(record.Path)
	}
}

// awaitsRecord reports whether a trash item is the data of a volume whose record has yet to move to the trash.
// The caller holds ioMu or mu.
func (x *index) awaitsRecord(item string) bool {
	_, volume, _ := parseItem(item)
	return x.incomplete[item].data && x.entries[volume].phase != NoRecord
}
