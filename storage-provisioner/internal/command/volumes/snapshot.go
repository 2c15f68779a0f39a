package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Snapshot copies each claim of a set, as of one instant, into a claim that is marked as its snapshot. With "" for the
// name, the time is a part of the name.
func (c *Cluster) Snapshot(ctx context.Context, set Set, name string, live bool) error {
	s, keys, err := c.readSet(ctx, set)
	if err != nil {
		return err
	} else if name, err = s.nameSnapshot(set, keys, name); err != nil {
		return err
	}
	var sources []source
	var snapshots []*v1.PersistentVolumeClaim
	for _, key := range keys {
		original, err := s.bound(key)
		if err != nil {
			return err
		}
		snapshot, err := s.snapshotOf(original, name, live)
		if err != nil {
			return err
		} else if len(keys) > 1 {
			snapshot.Name, snapshot.Labels = name+"-"+original.Name, map[string]string{volume.LabelSnapshot: name}
		}
		if err := c.checkNewClaim(ctx, s, snapshot); err != nil {
			return err
		}
		sources, snapshots = append(sources, original.asSource("claim")), append(snapshots, snapshot)
	}
	restart, err := s.needsRestart(sources, set.RestartPods)
	if err != nil {
		return err
	}
	// An agent finds the instant of one volume by itself, so that needs no permission to exec.
	if restart || len(keys) > 1 {
		err = c.snapshotInSteps(ctx, s, sources, snapshots, live, restart)
	} else if err = c.create(context.WithoutCancel(ctx), snapshots[0]); err == nil {
		err = c.waitForSnapshot(ctx, snapshots[0])
	}
	if err != nil {
		return c.deleteFailedSnapshot(context.WithoutCancel(ctx), snapshots, err)
	}
	c.Say("Created snapshot %s/%s of %s.", set.namespace(), name, describeClaims(keys))
	return nil
}

// nameSnapshot returns a free name, which can be the value of a label unless the user has given it.
func (s state) nameSnapshot(set Set, keys []string, name string) (string, error) {
	isTaken := func(name string) bool {
		return slices.ContainsFunc(s.Claims, func(claim *v1.PersistentVolumeClaim) bool {
			return claim.Namespace == set.namespace() && (claim.Name == name || volume.SnapshotName(claim) == name)
		})
	}
	if isTaken(name) && name != "" {
		return "", fmt.Errorf("a claim or a snapshot %s/%s already exists; choose another name with --name",
			set.namespace(), name)
	}
	stem := fmt.Sprintf("%.200s", path.Base(keys[0]))
	if len(keys) > 1 {
		stem = fmt.Sprintf("%.47s", cmp.Or(set.Targets[0].Name, set.namespace()))
	}
	for at := time.Now().UTC(); name == "" || isTaken(name); at = at.Add(time.Second) {
		name = strings.TrimRight(stem, ".") + at.Format("-20060102-150405")
	}
	return name, nil
}

// snapshotInSteps is an import of each source. No claim is created until all the copies are durable.
func (c *Cluster) snapshotInSteps(
	ctx context.Context, s state, sources []source, snapshots []*v1.PersistentVolumeClaim, live, restart bool,
) (err error) {
	var open sessions
	defer open.close()
	for i, from := range sources {
		askForData(snapshots[i], "import", from.node, from.claim.pv.Shared)
		request := &protocol.Import{Claim: snapshots[i], From: s.reading(from, true, live, restart)}
		if err := c.open(ctx, s, &open, from, protocol.Request{Import: request}); err != nil {
			return err
		}
	}
	instant := time.Now()
	if restart || !live {
		if instant, err = c.reachOneInstant(ctx, open, restart); err != nil {
			return offerRestart(err)
		}
	}
	replies, err := open.receive()
	for i, claim := range snapshots {
		claim.Annotations[volume.AnnSnapshotTime] = instant.UTC().Format(time.RFC3339Nano)
		if claim.Annotations[volume.AnnRestoreFrom] = replies[i].ID; err == nil {
			err = c.create(context.WithoutCancel(ctx), claim)
		}
	}
	if err != nil {
		return open.turnBack(err)
	}
	_, _ = open.step("") // the claims get their data whatever becomes of the connections
	for i, claim := range snapshots {
		if err := c.waitUntilRestored(ctx, claim, replies[i].ID, new(time.Now())); err != nil {
			return err
		}
	}
	return nil
}

// deleteFailedSnapshot deletes the claims that have been created, and returns the verb's last message.
func (c *Cluster) deleteFailedSnapshot(ctx context.Context, claims []*v1.PersistentVolumeClaim, why error) error {
	outcome := "No snapshot was created."
	for _, claim := range claims {
		if claim.UID == "" {
			continue
		} else if errors.Is(why, errOtherPV) {
			outcome += fmt.Sprintf(" Claim %s is kept, because deleting it could delete that PV's data.",
				cluster.Key(claim))
		} else if err := c.Core.PersistentVolumeClaims(claim.Namespace).Delete(ctx, claim.Name,
			*metav1.NewPreconditionDeleteOptions(string(claim.UID))); err != nil && !kube.IsStaleWrite(err) {
			outcome += fmt.Sprintf(" Delete claim %s yourself, because this command could not delete it: %v.",
				cluster.Key(claim), err)
		}
	}
	return withOutcome(why, "%s", outcome)
}

// snapshotOf fails unless an agent would make the copy.
func (s state) snapshotOf(original boundClaim, name string, live bool) (*v1.PersistentVolumeClaim, error) {
	claim, mode := volume.SummarizeClaim(original.PersistentVolumeClaim), ""
	if err := s.checkServes(claim.Class,
		"a snapshot needs the class of claim "+original.key+", so create that class again, or use export"); err != nil {
		return nil, err
	} else if _, err := s.agentOn(original.node); err != nil && s.Sees(cluster.Reports, "") {
		return nil, err
	}
	if live {
		mode = volume.SnapshotLive
	} else if len(s.users(original.key, "")) == 0 {
		mode = volume.SnapshotUnused
	}
	return claim.NewSnapshot(original.pv, name, mode), nil
}
