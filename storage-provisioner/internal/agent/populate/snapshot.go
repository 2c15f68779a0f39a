//go:build linux

package populate

import (
	"context"
	"errors"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// snapshotTries is how often a snapshot's source may change during the copy before the claim is warned.
const snapshotTries = 3

// copyOrSnapshot fills a clone from a path in a store.
func copyOrSnapshot(ctx context.Context, o Order, to, from *store.Store, path string, progress *safefs.Progress) (err error) {
	annotations := o.Claim.Waiting.Annotations
	if annotations[volume.AnnSnapshotOf] == "" {
		return to.Copy(ctx, o.name(), from, path, progress)
	}
	consistency := store.CheckInUse
	switch annotations[volume.AnnSnapshotMode] {
	case volume.SnapshotUnused:
		consistency = store.CheckUnused
	case volume.SnapshotLive:
		consistency = store.Live
	}
	for range snapshotTries {
		progress.Bytes.Store(0)
		progress.Entries.Store(0)
		err = to.Snapshot(ctx, o.name(), from, path, consistency, progress)
		if _, changed := errors.AsType[safefs.ChangedError](err); !changed {
			break
		}
		_ = to.Purge(ctx) // the next try may need the room
	}
	return err
}
