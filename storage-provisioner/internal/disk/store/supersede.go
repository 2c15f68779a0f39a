//go:build linux

package store

import (
	"cmp"
	"fmt"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// For a moment, these contents are beside the volume's record, under the PV's name and a suffix.
const (
	incomingSuffix = ".new"        // the new contents of an exchange
	outgoingSuffix = ".superseded" // those of a volume that another node has
)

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
			return fmt.Errorf("volume %s was resized during the operation", volume)
		} else if err := s.detachFenced(l, record); err != nil {
			return err
		}
		s.unreserve(record, l.volumes, volume+fencedSuffix)
		old := record.supersededBy(verb)
		item := newItem(old.Volume)
		return s.withHold(l, item, func() error {
			if err := s.writeRecord(l, l.trash, item+recordSuffix, old); err != nil {
				return err
			}
			s.step()
			if err := moveDurably(l.trash, staged.item, l.volumes, volume+incomingSuffix); err != nil {
				return err
			}
			s.step()
			err := moveDurably(l.volumes, volume+fencedSuffix, l.trash, item)
			// If only the sync has failed, Unfence finishes the exchange.
			if moved, _ := l.trash.Exists(item); moved || err == nil {
				id = old.Volume
			}
			if err != nil {
				return err
			}
			s.step()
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

// Supersede moves a volume that another node has to the trash, and drops its record.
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
		s.unreserve(record, l.volumes, volume+fencedSuffix)
		record.Claim.Node = "" // no other node has data with the new ID
		old := record.supersededBy(verb)
		item := newItem(old.Volume)
		return s.withHold(l, item, func() error {
			if err := s.writeRecord(l, l.trash, item+recordSuffix, old); err != nil {
				return err
			}
			s.step()
			if err := moveDurably(l.volumes, volume+fencedSuffix, l.volumes, volume+outgoingSuffix); err != nil {
				return err
			}
			s.setFenced(volume, false)
			s.step()
			return s.finishSuperseding(l, volume, item)
		})
	})
}

// finishSuperseding drops a volume's record and moves its outgoing contents to a held trash item. It can be repeated.
func (s *Store) finishSuperseding(l layout, volume, item string) error {
	// After a failure here, the volume may have come back to this node before the next start.
	if path := s.PathOf(volume); path != "" && !s.IsFenced(volume) && safefs.IsNoDirectory(l.root.CheckDirectory(path)) {
		// A kubelet that is still trying to mount the former PV must keep failing, and not create an empty directory.
		if record, _ := s.findRecord(l, volume); !record.CreatesPath {
			_ = l.root.InParent(path, safefs.Dir.Unlink) // an empty file that stays only keeps the path taken
		}
		if err := cmp.Or(s.dropRecordAndParents(l, Record{Volume: volume, Path: path}), l.pending.File.Sync()); err != nil {
			return err
		}
		s.step()
	}
	return moveDurably(l.volumes, volume+outgoingSuffix, l.trash, item)
}

// resumeSuperseding is for Open. The contents go to the record that was written for them.
func (s *Store) resumeSuperseding(l layout, volume string) error {
	item := newItem("")
	for candidate, found := range s.index.incomplete {
		if record, _ := readItem(l, candidate); found.record && record.Superseded.Volume == volume {
			item = candidate
		}
	}
	return s.withHold(l, item, func() error { return s.finishSuperseding(l, volume, item) })
}
