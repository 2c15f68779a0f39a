//go:build linux

package store

import (
	"cmp"
	"fmt"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/safefs"
)

// During an exchange, the new contents are beside the volume's record, under the PV's name and this suffix.
const incomingSuffix = ".new"

// Superseded marks trash that was the contents of a volume which has other contents now, or is on another node.
// The record's own Volume is an ID, and its claim has no name, so that only that ID can choose the contents.
type Superseded struct {
	By     string `json:"by"` // the verb that replaced them
	Claim  string `json:"claim"`
	Volume string `json:"volume"`
}

func (r Record) supersededBy(verb string) Record {
	old := newRecord(newID("old"), r.Path, r.Claim, Origin{}).withImage(r.Image)
	old.Created, old.Superseded = r.Created, Superseded{verb, r.Claim.Name, r.Volume}
	old.Claim.Name, old.Claim.Unbound = "", false
	return old
}

// Exchange gives a fenced volume staged contents, and returns the ID of the old contents in the trash. The
// volume stays fenced. After a crash or an error it has the old contents, unless those have reached the trash.
func (s *Store) Exchange(volume string, staged Staged, verb string) (id string, err error) {
	err = s.withLockedRecord(volume, func(l layout, record Record) error {
		if staged.image != record.Image {
			return fmt.Errorf("volume %s has been resized meanwhile", volume)
		} else if err := s.detachFenced(l, record); err != nil {
			return err
		}
		old := record.supersededBy(verb)
		item := newItem(old.Volume)
		return s.withHold(l, item, func() error {
			if err := writeRecord(l.trash, item+recordSuffix, old); err != nil {
				return err
			}
			s.step()
			if err := moveDurably(l.trash, staged.item, l.volumes, volume+incomingSuffix); err != nil {
				return err
			}
			s.step()
			if err := moveDurably(l.volumes, volume+fencedSuffix, l.trash, item); err != nil {
				return err
			}
			s.step()
			id = old.Volume
			return s.finishExchange(l, volume)
		})
	})
	return id, err
}

// finishExchange puts incoming contents in the place of the old ones if those are gone, and otherwise leaves them to Purge.
func (s *Store) finishExchange(l layout, volume string) error {
	if found, err := l.volumes.Exists(volume + incomingSuffix); !found {
		return err
	}
	if hasOld, err := l.volumes.Exists(volume + fencedSuffix); err != nil {
		return err
	} else if !hasOld {
		return moveDurably(l.volumes, volume+incomingSuffix, l.volumes, volume+fencedSuffix)
	}
	item := newItem("")
	return s.withHold(l, item, func() error { return moveDurably(l.volumes, volume+incomingSuffix, l.trash, item) })
}

// Supersede moves a volume that another node has to the trash, and drops its record. If the disk has no
// room for a record in the trash, the next Purge removes the data.
func (s *Store) Supersede(volume, verb string) error {
	return s.withLockedRecord(volume, func(l layout, record Record) error {
		if !s.IsFenced(volume) {
			moved, err := isMoved(l, record)
			if err != nil {
				return err
			} else if !moved || safefs.IsNoDirectory(l.root.CheckDirectory(record.Path)) {
				return s.dropRecordAndParents(l, record)
			} else if err := s.fence(l, record); err != nil {
				return err
			}
		}
		if err := s.detachFenced(l, record); err != nil {
			return err
		}
		old := record.supersededBy(verb)
		item := newItem(old.Volume)
		return s.withHold(l, item, func() error {
			if err := writeRecord(l.trash, item+recordSuffix, old); err != nil && !isFull(err) {
				return err
			}
			s.step()
			_ = l.root.InParent(record.Path, safefs.Dir.Unlink) // an empty file that stays only keeps the path taken
			if err := s.dropRecordAndParents(l, record); err != nil {
				return err
			}
			s.setFenced(volume, false)
			s.step()
			return cmp.Or(l.pending.File.Sync(), moveDurably(l.volumes, volume+fencedSuffix, l.trash, item))
		})
	})
}

// finishSuperseding is for Open, which has found a fenced directory that has no record.
func (s *Store) finishSuperseding(l layout, volume string) error {
	for item, found := range s.index.incomplete {
		if record, _ := readItem(l, item); found.record && record.Superseded.Volume == volume {
			return s.withHold(l, item, func() error { return moveDurably(l.volumes, volume+fencedSuffix, l.trash, item) })
		}
	}
	return fmt.Errorf("%q holds the data of a volume whose record is gone, and is left untouched; move it to the volume's path, or remove it", l.volumes.Path(volume+fencedSuffix))
}
