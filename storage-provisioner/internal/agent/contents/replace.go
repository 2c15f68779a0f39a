//go:build linux

package contents

import (
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func (t transfer) replace(request protocol.Replace) error {
	v, err := t.reserveLive(request.Volume, request.Claim)
	if err != nil {
		return err
	}
	defer v.release()
	if request.From == nil {
		staged, notes, err := t.stageArchive(v.Store, v.Record.Image, false, v.access(), request.Size,
			archive.Options{StripComponents: request.StripComponents, MaySkip: request.Plan.By == "import"})
		if err != nil {
			return explain(v.Root, err)
		}
		return t.exchange(v, staged, notes, request)
	}
	// Data never crosses namespaces.
	return t.read(protocol.Export{Namespace: v.pv.Claim.Namespace, Volume: request.From.Volume},
		func(from source) error {
			if from.IsImage != volume.Image(v.Record.Image).IsBlock() {
				return volume.Problemf(volume.CodeSourceUnusable,
					"The contents cannot be replaced, because one volume is a raw block volume and the other is a filesystem volume.").
					WithCure("Restore or clone the data into a new claim instead.")
			}
			staged, err := t.stageCopy(v.Store, v.Record.Image, from, protocol.Export{})
			if err != nil {
				return explain(v.Root, err)
			}
			return t.exchange(v, staged, nil, request)
		})
}

// exchange closes the staged contents.
func (t transfer) exchange(v liveVolume, staged store.Staged, notes []string, request protocol.Replace) error {
	defer staged.Close()
	if proceed, err := t.askToProceed(protocol.Reply{Notes: append(notes, v.fenceNotes()...)}); !proceed {
		return err
	}
	plan, mayBeReplaced := store.Replacement(request.Plan), false
	defer func() {
		if !mayBeReplaced {
			t.unfence(v)
		}
	}()
	if err := t.fence(v); err != nil {
		return err
	} else if proceed, err := t.askToProceed(protocol.Reply{}); !proceed {
		return err
	} else if err := t.retryInUse(func() error { return v.Store.Prepare(v.pv.Name, staged, plan) }); err != nil {
		return explain(v.Root, err)
	}
	proceed, err := t.askToProceed(protocol.Reply{})
	if proceed {
		if err = explain(v.Root, t.Reconciler.Exchange(v.pv.Name, v.Store, plan)); err == nil {
			t.replyWithTrash(plan.ID)
		}
	}
	// The other volumes of a set may have their new contents. Then the fence stays until the reconciler has caught up.
	mayBeReplaced = err != nil && plan.Claim != ""
	return err
}

// replyWithTrash tells the command the ID of the superseded contents, and when they expire.
func (t transfer) replyWithTrash(id string) {
	t.reply.ID = id
	for _, left := range t.Leftovers.Named(id) {
		t.reply.Expires = left.Expires
	}
}
