//go:build linux

package agent

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// trashWouldDo returns what was to be written, if err is for lack of room that the trash would make.
func (d *disk) trashWouldDo(err error) *store.Usage {
	noRoom, ok := errors.AsType[store.NoRoomError](err)
	if freeable := d.freeable.Load(); ok && freeable != nil && freeable.Covers(noRoom.Short) {
		return &noRoom.Need
	}
	return nil
}

// makeRoom reports whether the sweeper will cure err. It then offers all waiting claims again.
func (d *disk) makeRoom(err error) bool {
	need := d.trashWouldDo(err)
	if need != nil {
		d.wanted.Store(need)
		d.purgeSoon()
	}
	return need != nil
}

// findRoom gives trash up only for a claim that no other node can take: the leader looks at any other first.
func (a *agent) findRoom(ctx context.Context, d *disk, claim *v1.PersistentVolumeClaim, noRoom error) {
	d.check()
	if claim.Annotations[volume.AnnSelectedNode] == "" && a.role.handBack(ctx, claim) || !d.makeRoom(noRoom) {
		a.claimChanged(claim)
	}
}
