//go:build linux

package store

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
)

// Replacement says what becomes of new contents that wait beside a fenced volume.
type Replacement struct {
	ID     string `json:"id"` // for the old contents in the trash
	By     string `json:"by"`
	Source string `json:"source"`
	// The claim whose annotation says whether a set is replaced. They are empty for a set of one.
	Namespace  string `json:"namespace,omitempty"`
	Claim      string `json:"claim,omitempty"`
	Annotation string `json:"annotation,omitempty"`
}

// Prepare durably puts staged contents beside a fenced volume. Exchange gives them to the volume, and Unfence without
// an Exchange leaves them to Purge.
func (s *Store) Prepare(volume string, staged Staged, plan Replacement) error {
	return s.withLockedRecord(volume, func(o operation, record Record) error {
		if staged.image != record.Image {
			return fmt.Errorf("volume %s was resized during the operation", volume)
		} else if err := o.detachFenced(record); err != nil {
			return err
		}
		// The plan comes first, so that the contents are never found beside the plan of an earlier replacement.
		if err := o.despiteFullDisk(func() error { return writeJSON(o.volumes, volume+planSuffix, plan) }); err != nil {
			return err
		}
		return o.moveDurably(o.trash, staged.item, o.volumes, volume+incomingSuffix)
	})
}

// Prepared returns the plan of the contents that wait for Exchange, or zero if none do.
func (s *Store) Prepared(volume string) (Replacement, error) {
	return runFor(s, func(o operation) (plan Replacement, err error) {
		_, newErr := o.volumes.Stat(volume + incomingSuffix)
		_, oldErr := o.volumes.Stat(volume + fencedSuffix)
		data, err := o.volumes.ReadFile(volume + planSuffix)
		if err = cmp.Or(newErr, oldErr, err); err == nil {
			err = json.Unmarshal(data, &plan)
		}
		return plan, safefs.IgnoreMissing(err)
	})
}

// Exchange moves the contents of a prepared volume to the trash. From then on the volume has the new contents, which
// Unfence or Open puts in their place.
func (s *Store) Exchange(volume string, plan Replacement) error {
	return s.withLockedRecord(volume, func(o operation, record Record) error {
		if err := o.volumes.CheckDirectory(volume + incomingSuffix); err != nil {
			return err
		}
		return o.withSuperseded(record, plan.ID, plan.By, func(item string) error {
			if err := o.moveDurably(o.volumes, volume+fencedSuffix, o.trash, item); !o.trash.Has(item) {
				return err
			}
			return nil // if only the sync has failed, the next rename repeats it
		})
	})
}

// finishExchange puts new contents in the place of old ones that are gone. It reports whether both are still there.
func (o operation) finishExchange(volume string) (isPrepared bool, err error) {
	if found, err := o.volumes.Exists(volume + incomingSuffix); !found {
		return false, err
	} else if hasOld, err := o.volumes.Exists(volume + fencedSuffix); hasOld || err != nil {
		return hasOld, err
	}
	return false, o.moveDurably(o.volumes, volume+incomingSuffix, o.volumes, volume+fencedSuffix)
}

// endReplacement leaves a fenced volume with one set of contents.
func (o operation) endReplacement(volume string) error {
	isPrepared, err := o.finishExchange(volume)
	if item := newItem(""); isPrepared {
		err = o.useItem(o.takers, item, func() error {
			return o.moveDurably(o.volumes, volume+incomingSuffix, o.trash, item)
		})
	}
	if err == nil {
		_ = o.volumes.Unlink(volume + planSuffix) // it means nothing without the new contents
	}
	return err
}
