package volume

import (
	"time"

	v1 "k8s.io/api/core/v1"
)

// The annotations that make a clone a snapshot.
const (
	AnnSnapshotOf   = "storage-provisioner/snapshot-of"   // the source claim's name
	AnnSnapshotTime = "storage-provisioner/snapshot-time" // of the data, in RFC 3339; the agent writes it
	AnnSnapshotMode = "storage-provisioner/snapshot-mode" // also for any other clone
)

// The values of AnnSnapshotMode.
const (
	SnapshotLive   = "live"   // the source may change during the copy
	SnapshotUnused = "unused" // no pod was using the source
)

func describesSnapshot(key string) bool {
	return key == AnnSnapshotOf || key == AnnSnapshotTime || key == AnnSourceMetadata
}

// SnapshotTime returns when a snapshot was taken. One that has been restored or imported is older than its claim.
func SnapshotTime(claim *v1.PersistentVolumeClaim) time.Time {
	if taken, err := time.Parse(time.RFC3339, claim.Annotations[AnnSnapshotTime]); err == nil {
		return taken.UTC()
	}
	return claim.CreationTimestamp.UTC()
}
