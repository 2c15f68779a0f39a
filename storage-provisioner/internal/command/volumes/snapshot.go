package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Snapshot clones a claim into a claim that is marked as its snapshot. With "" for the name, the time is a part of the
// name.
func (c *Cluster) Snapshot(ctx context.Context, t Target, name string, live bool) error {
	s, err := c.readWithPods(ctx, t.Namespace)
	if err != nil {
		return err
	}
	original, err := s.bound(t.key())
	if err != nil {
		return err
	}
	snapshot, err := s.snapshotOf(original, name, live)
	if err != nil {
		return err
	} else if err := c.checkNewClaim(ctx, s, snapshot); err != nil {
		return err
	}
	key := cluster.Key(snapshot)
	if err := c.create(context.WithoutCancel(ctx), snapshot); err != nil {
		return fmt.Errorf("cannot create claim %s for the snapshot: %w", key, err)
	}
	if err := c.waitForSnapshot(ctx, snapshot); errors.Is(err, errOtherPV) {
		return withOutcome(err,
			"No snapshot was created. Claim %s is kept, because deleting it could delete that PV's data.", key)
	} else if err != nil {
		if failure := c.Core.PersistentVolumeClaims(t.Namespace).Delete(context.WithoutCancel(ctx), snapshot.Name,
			*metav1.NewPreconditionDeleteOptions(string(snapshot.UID))); failure != nil && !kube.IsStaleWrite(failure) {
			return withOutcome(err, "Delete claim %s yourself, because this command could not delete it: %v.",
				key, failure)
		}
		return withOutcome(err, "No snapshot was created.")
	}
	c.Say("Created snapshot %s of claim %s.", key, original.Name)
	return nil
}

// snapshotOf leaves out the original's labels and owners, with which Helm or Argo CD would delete the snapshot.
func (s state) snapshotOf(original boundClaim, name string, live bool) (*v1.PersistentVolumeClaim, error) {
	class, _ := volume.ClassOf(original.PersistentVolumeClaim)
	if found := s.Class(class); !s.serves(found) {
		return nil, fmt.Errorf(
			"the class %s of claim %s does not exist or belongs to another provisioner, and a snapshot needs the claim's class; create the class again, or use export",
			text.Quote(class), original.key)
	} else if err := s.CheckNotYielded(found); err != nil {
		return nil, err
	} else if _, err := s.agentOn(original.node); err != nil && s.Sees(cluster.Reports, "") {
		return nil, err
	}
	for at := time.Now().UTC(); name == ""; at = at.Add(time.Second) {
		if candidate := strings.TrimRight(fmt.Sprintf("%.200s", original.Name), ".") +
			at.Format("-20060102-150405"); s.ClaimsByKey[original.Namespace+"/"+candidate] == nil {
			name = candidate
		}
	}
	if s.ClaimsByKey[original.Namespace+"/"+name] != nil {
		return nil, fmt.Errorf("claim %s/%s already exists; choose another name with --name", original.Namespace, name)
	}
	snapshot := newClaim(original.Namespace, name, class)
	annotations, spec := snapshot.Annotations, &snapshot.Spec
	annotations[volume.AnnSnapshotOf] = original.Name
	annotations[volume.AnnSourceMetadata] = volume.SummarizeClaim(original.PersistentVolumeClaim).EncodeMetadata()
	if live {
		annotations[volume.AnnSnapshotMode] = volume.SnapshotLive
	} else if len(s.users(original.key, "")) == 0 {
		annotations[volume.AnnSnapshotMode] = volume.SnapshotUnused
	}
	spec.AccessModes, spec.VolumeMode = original.Spec.AccessModes, original.Spec.VolumeMode
	spec.Resources.Requests = s.PVsByName[original.pv.Name].Spec.Capacity
	spec.DataSource = &v1.TypedLocalObjectReference{Kind: volume.ClaimKind, Name: original.Name}
	return snapshot, nil
}

// Rollback gives a claim the contents of a snapshot, or with "" of its newest snapshot.
func (c *Cluster) Rollback(ctx context.Context, t Target, to string, restartPods bool) error {
	s, err := c.readWithPods(ctx, t.Namespace)
	if err != nil {
		return err
	}
	target, err := s.bound(t.key())
	names := s.snapshotsOf(t.Namespace, t.Name)
	hint := "create a snapshot with `storage-provisioner snapshot " + t.key() + "`"
	if names != nil {
		hint, to = text.Hint(to, "its snapshots", names), cmp.Or(to, names[0])
	}
	switch {
	case s.ClaimsByKey[t.key()] == nil && names != nil:
		return fmt.Errorf(
			"claim %s does not exist, but its snapshots do; create the claim again and roll back when it is Bound, or create the claim with a snapshot as its dataSource",
			t.key())
	case err != nil:
		return err
	case to == "":
		return fmt.Errorf("claim %s has no snapshot; %s", target.key, hint)
	case slices.Contains(names, to):
	case strings.HasPrefix(to, "old-"):
		return fmt.Errorf(
			"%s is not a snapshot; to restore superseded contents, run `storage-provisioner restore %[1]s --replace`",
			to)
	default:
		return fmt.Errorf("%s is not a snapshot of claim %s; %s", text.Quote(to), target.key, hint)
	}
	snapshot, err := s.bound(t.Namespace + "/" + to)
	if err != nil {
		return err
	}
	return c.replaceFrom(ctx, s, target, snapshot.asSource("snapshot"), "rollback", restartPods)
}

// snapshotsOf returns the names of a claim's snapshots, newest first.
func (s state) snapshotsOf(namespace, name string) []string {
	snapshots := placement.Filter(s.Claims, func(claim *v1.PersistentVolumeClaim) bool {
		isOfClaim := claim.Namespace == namespace && claim.Annotations[volume.AnnSnapshotOf] == name
		return isOfClaim && claim.DeletionTimestamp == nil && claim.Name != name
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
	return namesOf(snapshots)
}
