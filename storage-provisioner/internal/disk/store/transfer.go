//go:build linux

package store

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// This file moves a volume between nodes.

// Arrival is in the record of a volume that is being moved to this node, until its PV points here.
type Arrival struct {
	ID   string `json:"id"`   // of the move, as the PV's annotation has it
	From string `json:"from"` // the node that the PV names
	// PV is the PersistentVolume as it was on that node. It is saved before that PV is deleted.
	PV json.RawMessage `json:"pv,omitempty"`
}

// Superseded marks trash that was the contents of a volume which has other contents now, or is on another node.
// The record's own Volume is an ID, and its claim has no name, so that only that ID can choose the contents.
type Superseded struct {
	By     string `json:"by"` // the verb that replaced them
	Claim  string `json:"claim"`
	Volume string `json:"volume"`
}

// Arrive makes a Pending volume from staged contents, at the first free one of paths.
func (s *Store) Arrive(volume string, claim Claim, paths []string, staged Staged, arrival Arrival) error {
	record := newRecord(volume, claim, staged.image, Origin{Kind: Moved, Item: staged.item})
	record.Arrival = &arrival
	return s.withNewVolume(volume, func(o operation) error {
		if err := o.checkNoFencedData(volume); err != nil {
			return err
		}
		return o.placeAndMove(record, paths)
	})
}

// SetArrival durably changes the Arrival in a volume's record, or with nil removes it.
func (s *Store) SetArrival(volume string, arrival *Arrival) error {
	return s.withRecord(volume, func(o operation, record Record) error {
		record.Arrival = arrival
		return o.save(record)
	})
}

// MarkAsCopy names another node in the record of a volume that is about to leave, if the disk has room for that. If
// this node never learns how the move ended, its data is then not taken for the original. UpdateClaim reverses this.
func (s *Store) MarkAsCopy(volume, node string) error {
	return s.withRecord(volume, func(o operation, record Record) error {
		record.Claim.Node = node
		if err := o.save(record); !isFull(err) {
			return err
		}
		return nil
	})
}

// IsArriving reports whether a volume has an Arrival, from memory.
func (s *Store) IsArriving(volume string) bool { return s.entry(volume).arriving }

// IsInTransfer reports whether a volume is fenced or has an Arrival, from memory.
func (s *Store) IsInTransfer(volume string) bool { return s.IsFenced(volume) || s.IsArriving(volume) }

// InTransfer lists the volumes for which IsInTransfer is true.
func (s *Store) InTransfer() []string {
	arriving := s.volumesWhere(func(e entry) bool { return e.arriving })
	defer s.lockToRead()()
	return slices.AppendSeq(arriving, maps.Keys(s.fenced))
}

// withSuperseded detaches a fenced volume, and is then withNewItem for its contents.
func (o operation) withSuperseded(record Record, id, verb string, move func(item string) error) error {
	if err := o.detachFenced(record); err != nil {
		return err
	}
	_ = o.inImage(o.volumes, record.Volume+fencedSuffix, record, image.Volume.Unreserve) // as in moveToTrash
	old := newRecord(id, record.Claim, record.Image, Origin{})
	old.Path, old.Created, old.Superseded = record.Path, record.Created,
		Superseded{verb, record.Claim.Name, record.Volume}
	old.Claim.Name, old.Claim.Unbound = "", false
	return o.withNewItem(old, move)
}

// Supersede moves a volume that another node has to the trash, and drops its record.
func (s *Store) Supersede(volume, verb string) error {
	return s.withLockedRecord(volume, func(o operation, record Record) error {
		if !o.IsFenced(volume) {
			if moved, err := o.isMoved(record); err != nil {
				return err
			} else if !moved || safefs.IsNoDirectory(o.root.CheckDirectory(record.Path)) {
				return o.dropRecordAndParents(record)
			} else if err := o.fence(record); err != nil {
				return err
			}
		}
		record.Claim.Node = "" // no other node has data with the new ID
		return o.withSuperseded(record, newID("old"), verb, func(item string) error {
			if err := o.moveDurably(o.volumes, volume+fencedSuffix, o.volumes, volume+outgoingSuffix); err != nil {
				return err
			}
			o.setFenced(volume, false)
			o.step()
			return o.finishSuperseding(volume, item)
		})
	})
}

// finishSuperseding drops a volume's record and moves its outgoing contents to a trash item that the caller is
// using. It can be repeated.
func (o operation) finishSuperseding(volume, item string) error {
	// After a failure here, the volume may have come back to this node before the next start.
	if path := o.PathOf(volume); path != "" && !o.IsFenced(volume) &&
		safefs.IsNoDirectory(o.root.CheckDirectory(path)) {
		// A kubelet that is still trying to mount the former PV must keep failing, and not create an empty directory.
		if record, _ := o.findRecord(volume); !record.CreatesPath {
			_ = o.root.InParent(path, safefs.Dir.Unlink) // an empty file that stays only keeps the path taken
		}
		if err := cmp.Or(o.dropRecordAndParents(Record{Volume: volume, Path: path}),
			o.pending.File.Sync()); err != nil {
			return err
		}
	}
	return o.moveDurably(o.volumes, volume+outgoingSuffix, o.trash, item)
}

// resumeSuperseding is for Open. The contents go to the record that was written for them.
func (o operation) resumeSuperseding(volume string) error {
	item := newItem("")
	for candidate := range o.incomplete {
		if record, _ := o.readItem(candidate); record.Superseded.Volume == volume {
			item = candidate
		}
	}
	return o.useItem(o.takers, item, func() error { return o.finishSuperseding(volume, item) })
}
