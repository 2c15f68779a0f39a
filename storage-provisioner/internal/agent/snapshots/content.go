package snapshots

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/snapshot"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// reconcileContent creates and deletes the claim that holds a content's data, and reports on that claim.
func (c *Controller) reconcileContent(ctx context.Context, content *snapshot.VolumeSnapshotContent) error {
	s, key, client := c.holderOf(content), content.DataKey(), c.api.SnapshotContents()
	switch {
	case !c.Setup.Serves(content.Spec.Driver):
		return nil
	case content.DeletionTimestamp != nil && (s == nil || s.DeletionTimestamp != nil && !volume.HasFinalizer(s)):
		return c.reclaim(ctx, content)
	case content.DeletionTimestamp == nil && !volume.HasFinalizer(content):
		return kube.Patch(ctx, client, content,
			kube.Finalizers(append(slices.Clone(content.Finalizers), volume.Finalizer)))
	}
	status, problem := c.observe(ctx, content, s)
	if problem == nil {
		status.Error = nil
	} else if status.Error == nil || status.Error.Message != problem.Error() {
		status.Error = &snapshot.Error{Time: metav1.Now(), Message: problem.Error()}
	}
	if problem != nil && s != nil {
		c.events.WarnOnce(s, kube.ReasonProvisioningFailed, problem)
	}
	// Of the contents that share a PV, the one with the claim's name sets its policy.
	if pv := c.pvOf(key); pv != nil && pv.Claim.Name == content.Name {
		if err := c.setPolicy(ctx, pv, content); err != nil {
			return err
		}
	}
	return errors.Join(c.setName(ctx, c.Claim(key), s), setStatus(ctx, client, content, content.Status, status))
}

// observe returns a content's status but for its error, and creates its claim if that is due. s may be nil.
func (c *Controller) observe(
	ctx context.Context, content *snapshot.VolumeSnapshotContent, s *snapshot.VolumeSnapshot,
) (status snapshot.ContentStatus, problem error) {
	key := content.DataKey()
	claim, pv := c.Claim(key), c.pvOf(key)
	status, status.Ready = content.Status, false
	switch {
	case key == "":
		return status, volume.Problemf(volume.CodeSourceUnusable,
			"The content's snapshotHandle does not name the data of a VolumeSnapshot of namespace %s.",
			namespaceOf(content)).
			WithCure("Use the status.snapshotHandle of a content of that namespace. To copy data to another namespace, use `storage-provisioner export`.")
	case claim == nil && status.Handle == "" && s != nil && s.Spec.Source.Claim != "" && s.Status.Time.IsZero():
		return status, c.createClaim(ctx, s, content.Spec.Source.Volume)
	case claim == nil: // a new copy would put later data in the snapshot's place
		return status, volume.Problemf(volume.CodeSourceUnusable, "Claim %s, which held the snapshot's data, is gone.",
			key).
			WithCure("Run `storage-provisioner restore %s` to get it back, or take a new snapshot.",
				key)
	}
	status.Handle = key
	// Only an agent that has made the copy writes this time.
	taken, err := time.Parse(time.RFC3339, claim.Annotations[volume.AnnSnapshotTime])
	if err != nil || pv == nil {
		return status, c.failureOf(claim, status.Error)
	}
	status.Ready, status.Time, status.Size = true, taken.UnixNano(), volume.Bytes(pv.Capacity)
	return status, nil
}

// failureOf returns the latest reason why a claim has no volume, or nil. A final one outlasts its event.
func (c *Controller) failureOf(claim *volume.Claim, reported *snapshot.Error) error {
	if reported != nil && strings.Contains(reported.Message, volume.SnapshotFailed) {
		return errors.New(reported.Message)
	} else if events := kube.Find[v1.Event](c.failures, index, string(claim.UID)); events != nil {
		// An event's name ends with its time.
		return kube.ProblemOf(slices.MaxFunc(events, func(a, b *v1.Event) int { return cmp.Compare(a.Name, b.Name) }))
	}
	return nil
}

// createClaim returns why the copy cannot begin yet, or nil.
func (c *Controller) createClaim(ctx context.Context, s *snapshot.VolumeSnapshot, handle string) error {
	pv, source, class := c.pvOf(s.SourceKey()), c.Claim(s.SourceKey()), c.class(s.Spec.Class)
	if handle != s.SourceKey() && (source == nil || pv != nil && pv.Name != handle) {
		return volume.SourceWasDeleted(s.Spec.Source.Claim)
	} else if pv == nil || source == nil || class == nil || c.OurClass(source.Class) == nil {
		return volume.Problemf(volume.CodeSourceNotReady,
			"Claim %s is not Bound to a volume of storage-provisioner, or its class or the snapshot's does not exist.",
			s.SourceKey()).
			WithCure("The copy starts automatically when that has changed.")
	}
	mode, err := volume.SnapshotMode(class.Name, class.Parameters)
	if err != nil {
		return err
	}
	claim := source.NewSnapshot(pv, s.ContentName(), mode)
	claim.Annotations[volume.AnnVolumeSnapshot] = s.Name
	c.queue.AddAfter(s.Namespace, timers.Recheck)
	// Another provisioner would give the claim an empty volume.
	if !c.mayServe(pv.Provisioner) || s.DeletionTimestamp != nil {
		return nil
	} else if _, err = c.api.Core.PersistentVolumeClaims(s.Namespace).Create(ctx, claim,
		metav1.CreateOptions{}); err != nil &&
		!kube.IsStaleWrite(err) && !kube.Unreachable(err) {
		return volume.Problemf(volume.CodeRejectedByAPI, "The claim for the snapshot's data was rejected: %v.", err).
			WithCure("A snapshot counts against quotas as a claim of its source's size. The provisioner keeps trying.")
	}
	return nil
}

// setName tells the commands by which name a claim goes. Several snapshots may share the claim, so it keeps the name of
// one that still has it. The claim and s may be nil.
func (c *Controller) setName(ctx context.Context, claim *volume.Claim, s *snapshot.VolumeSnapshot) error {
	name := cmp.Or(s, &snapshot.VolumeSnapshot{}).Name
	if claim == nil {
		return nil
	} else if old := claim.Annotations[volume.AnnVolumeSnapshot]; old == name ||
		c.dataKeyOf(c.snapshot(claim.Namespace, old)) == claim.Key() {
		return nil
	}
	return kube.Patch(ctx, c.api.Core.PersistentVolumeClaims(claim.Namespace), claim,
		kube.Annotation(volume.AnnVolumeSnapshot, name))
}

// setPolicy gives a PV its content's policy, whatever its StorageClass says. Retained data then also outlives its
// namespace.
func (c *Controller) setPolicy(ctx context.Context, pv *volume.PV, content *snapshot.VolumeSnapshotContent) error {
	if policyOf(pv) == content.Spec.Policy {
		return nil
	}
	// This names no resource version, so that no other write to the PV can hold up what follows.
	return kube.Patch(ctx, c.api.Core.PersistentVolumes(), &volume.Meta{Name: pv.Name},
		kube.Fields{"spec": kube.Fields{"persistentVolumeReclaimPolicy": content.Spec.Policy}})
}

// reclaim lets a deleted content go. With the policy Delete, its data goes to the trash as any claim's does.
func (c *Controller) reclaim(ctx context.Context, content *snapshot.VolumeSnapshotContent) (err error) {
	key, others := content.DataKey(), snapshot.OtherFinalizers(content)
	if len(others) == len(content.Finalizers) {
		return nil
	}
	for _, pv := range c.PVsOfClaim(key) {
		err = cmp.Or(err, c.setPolicy(ctx, pv, content))
	}
	if err == nil && key != "" && content.Spec.Policy == v1.PersistentVolumeReclaimDelete {
		err = c.api.Core.PersistentVolumeClaims(path.Dir(key)).Delete(ctx, path.Base(key), metav1.DeleteOptions{})
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	return kube.Patch(ctx, c.api.SnapshotContents(), content, kube.Finalizers(others))
}
