package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Rollback gives a set's claims the contents of a snapshot, or with "" of the newest snapshot that has them all.
func (c *Cluster) Rollback(ctx context.Context, set Set, to string) error {
	s, keys, err := c.readSet(ctx, set)
	if err != nil {
		return err
	}
	var all []replacement
	var names []string // of the snapshots that have all the claims, newest first
	for i, key := range keys {
		var own []string
		for _, snapshot := range s.snapshotsOf(key) {
			own = append(own, volume.SnapshotName(snapshot))
		}
		target, err := s.bound(key)
		if s.ClaimsByKey[key] == nil && own != nil {
			return fmt.Errorf(
				"claim %s does not exist, but its snapshots do; create the claim again and roll back when it is Bound, or create the claim with a snapshot as its dataSource",
				key)
		} else if err != nil {
			return err
		}
		all = append(all, replacement{boundClaim: target})
		names = slices.DeleteFunc(own, func(name string) bool { return i > 0 && !slices.Contains(names, name) })
	}
	if len(names) == 0 {
		return fmt.Errorf(
			"there is no snapshot of %s; name only claims that one snapshot has, and that snapshot with --to, or run `storage-provisioner snapshot` first",
			describeClaims(keys))
	} else if to = cmp.Or(to, names[0]); !slices.Contains(names, to) {
		return fmt.Errorf("%s is not a snapshot of %s; %s",
			text.Quote(to), describeClaims(keys), text.Hint(to, "the snapshots", names))
	}

	for i, key := range keys {
		named := placement.Filter(s.snapshotsOf(key), func(claim *v1.PersistentVolumeClaim) bool {
			return volume.SnapshotName(claim) == to
		})
		if len(named) > 1 {
			return fmt.Errorf("several snapshots of claim %s have the name %s, in the claims %s; delete all but one",
				key, to, text.Some(cluster.Names(named), ", "))
		}
		snapshot, err := s.bound(cluster.Key(named[0]))
		if err != nil {
			return fmt.Errorf("snapshot %s cannot be used, so delete it or name another with --to: %w", to, err)
		}
		all[i].from = snapshot.asSource("snapshot")
		if volume.SnapshotTime(snapshot.PersistentVolumeClaim) != volume.SnapshotTime(
			all[0].from.claim.PersistentVolumeClaim) {
			return fmt.Errorf("%s and %s are of different moments; choose another snapshot with --to",
				all[0].from.what, all[i].from.what)
		}
	}
	return c.replace(ctx, s, set, "rollback", all)
}

// snapshotsOf returns the claims that are snapshots of a claim, newest first.
func (s state) snapshotsOf(key string) []*v1.PersistentVolumeClaim {
	snapshots := placement.Filter(s.Claims, func(claim *v1.PersistentVolumeClaim) bool {
		isOfClaim := claim.Namespace+"/"+claim.Annotations[volume.AnnSnapshotOf] == key
		return isOfClaim && claim.DeletionTimestamp == nil && cluster.Key(claim) != key
	})
	// A failed snapshot has only its claim's time, which is rounded down to a second. It must not pass for an older
	// one.
	latest := func(claim *v1.PersistentVolumeClaim) time.Time {
		if claim.Annotations[volume.AnnSnapshotTime] == "" {
			return claim.CreationTimestamp.Add(time.Second)
		}
		return volume.SnapshotTime(claim)
	}
	slices.SortFunc(snapshots, func(a, b *v1.PersistentVolumeClaim) int { return latest(b).Compare(latest(a)) })
	return snapshots
}
