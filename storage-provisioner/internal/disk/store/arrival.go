//go:build linux

package store

import (
	"encoding/json"
	"maps"
	"slices"
)

// Arrival is in the record of a volume that is being moved to this node, until its PV points here.
type Arrival struct {
	ID   string `json:"id"`   // of the move, as the PV's annotation has it
	From string `json:"from"` // the node that the PV names
	// PV is the PersistentVolume as it was on that node. It is saved before that PV is deleted.
	PV json.RawMessage `json:"pv,omitempty"`
}

// Arrive makes a Pending volume from staged contents, at the first free one of paths.
func (s *Store) Arrive(volume string, claim Claim, paths []string, staged Staged, arrival Arrival) error {
	record := newRecord(volume, "", claim, Origin{Kind: Moved, Item: staged.item}).withImage(staged.image)
	record.Arrival = &arrival
	return s.withNewVolume(volume, func(l layout) error {
		if err := checkNoStrayFence(l, volume); err != nil {
			return err
		} else if err := s.reservePath(l, &record, paths); err != nil {
			return err
		}
		return s.saveAndMove(l, record)
	})
}

// SetArrival durably changes the Arrival in a volume's record, or with nil removes it.
func (s *Store) SetArrival(volume string, arrival *Arrival) error {
	return s.withRecord(volume, func(l layout, record Record) error {
		record.Arrival = arrival
		return s.save(l, record)
	})
}

// MarkAsCopy names another node in the record of a volume that is about to leave, if the disk has room for that. If
// this node never learns how the move ended, its data is then not taken for the original. UpdateClaim reverses this.
func (s *Store) MarkAsCopy(volume, node string) error {
	return s.withRecord(volume, func(l layout, record Record) error {
		record.Claim.Node = node
		if err := s.save(l, record); !isFull(err) {
			return err
		}
		return nil
	})
}

// IsInTransfer reports whether a volume is fenced or has an Arrival, from memory.
func (s *Store) IsInTransfer(volume string) bool {
	return s.IsFenced(volume) || s.entry(volume).arriving
}

// InTransfer lists the volumes for which IsInTransfer is true.
func (s *Store) InTransfer() (volumes []string) {
	return query(s, func(x *index) []string {
		return slices.AppendSeq(slices.Collect(maps.Keys(x.fenced)), maps.Keys(x.arriving))
	})
}
