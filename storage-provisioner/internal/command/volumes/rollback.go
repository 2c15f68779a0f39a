package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Rollback gives a set's claims the contents of a snapshot, or with "" of the newest snapshot that has them all.
func (c *Cluster) Rollback(ctx context.Context, set Set, to string) error {
	w, keys, err := c.readSet(ctx, set)
	if err != nil {
		return err
	}
	var all []replacement
	var names []string
	snapshots := map[string][]*v1.PersistentVolumeClaim{}
	for i, key := range keys {
		own := w.snapshotsOf(key)
		snapshots[key] = own
		target, err := w.bound(key)
		switch {
		case w.ClaimsByKey[key] == nil && own != nil:
			return fmt.Errorf(
				"claim %s does not exist, but its snapshots do; create the claim again and roll back when it is Bound, or create the claim with a snapshot as its dataSource",
				key)
		case err != nil:
			return err
		case own == nil && volume.SnapshotName(target) != "":
			return fmt.Errorf("%s is a snapshot, so perhaps --to is missing", key)
		case len(keys) > 1 && to != "" && !slices.Contains(snapshotNames(own), to):
			return fmt.Errorf(
				"claim %s has no snapshot %s; check the name, restore the snapshot's claim if it was deleted, or name only the claims that the snapshot has",
				key, text.Quote(to))
		}
		all = append(all, replacement{boundClaim: target})
		names = slices.DeleteFunc(snapshotNames(own), func(name string) bool {
			return i > 0 && !slices.Contains(names, name)
		})
	}
	hint := "create a snapshot with `storage-provisioner snapshot " + strings.Join(keys, " ") + "`"
	if len(names) > 0 {
		hint, to = text.Hint(to, "the snapshots", names), cmp.Or(to, names[0])
	}
	switch {
	case to == "":
		return fmt.Errorf("there is no snapshot of %s; %s", describeClaims(keys), hint)
	case slices.Contains(names, to):
	case strings.HasPrefix(to, "old-"):
		return fmt.Errorf(
			"%s is not a snapshot; to restore superseded contents, run `storage-provisioner restore %[1]s --replace`",
			to)
	default:
		return fmt.Errorf("%s is not a snapshot of %s; %s", text.Quote(to), describeClaims(keys), hint)
	}
	for i, key := range keys {
		named := placement.Filter(snapshots[key], func(claim *v1.PersistentVolumeClaim) bool {
			return volume.SnapshotName(claim) == to
		})
		if len(named) > 1 {
			return fmt.Errorf("several snapshots of claim %s have the name %s, in the claims %s; delete all but one",
				key, to, text.Some(namesOf(named), ", "))
		}
		snapshot, err := w.bound(cluster.Key(named[0]))
		if err != nil {
			return err
		}
		all[i].from = snapshot.asSource("snapshot")
		if volume.SnapshotTime(snapshot.PersistentVolumeClaim) != volume.SnapshotTime(
			all[0].from.claim.PersistentVolumeClaim) {
			return fmt.Errorf("%s and %s are of different moments; choose another snapshot with --to",
				all[0].from.what, all[i].from.what)
		}
	}
	return c.replace(ctx, w.state, set, "rollback", all, false)
}

func snapshotNames(claims []*v1.PersistentVolumeClaim) (names []string) {
	for _, claim := range claims {
		names = append(names, volume.SnapshotName(claim))
	}
	return names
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
