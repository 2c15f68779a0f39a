package snapshots

import (
	"cmp"
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/snapshot"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// reconcileSnapshot binds a snapshot to its content, and gives it the content's status.
func (c *Controller) reconcileSnapshot(ctx context.Context, s *snapshot.VolumeSnapshot) error {
	content, contents := c.contentOf(s), c.api.SnapshotContents()
	switch {
	case s.DeletionTimestamp != nil:
		return c.release(ctx, s)
	case content == nil:
		return c.createContent(ctx, s)
	case !c.Setup.Serves(content.Spec.Driver):
		return nil
	case c.holderOf(content) == nil && content.MayPassTo(s) && c.pvOf(content.DataKey()) != nil:
		// A content's source cannot be changed, so createContent replaces it.
		return contents.Delete(ctx, content.Name, *metav1.NewRVDeletionPrecondition(content.ResourceVersion))
	case !content.Binds(s):
		return c.refuse(ctx, s, volume.Problemf(volume.CodeSourceUnusable,
			"The VolumeSnapshotContent %s belongs to another snapshot.", content.Name).
			WithCure("A new snapshot can have it only in the same namespace, once the other snapshot is deleted, and while the deletionPolicy Retain keeps its claim."))
	case !volume.HasFinalizer(s):
		return c.hold(ctx, s, cmp.Or(s.Spec.Class, content.Spec.Class))
	case content.Spec.Snapshot.UID == "":
		return kube.Patch(ctx, contents, content, kube.Fields{"spec": kube.Fields{"volumeSnapshotRef": s.Ref()}})
	}
	status := s.Status
	// VolSync takes a bound snapshot for a complete one, so the binding shows only then.
	if status.Outcome = content.Status.Outcome; status.Ready {
		status.Content, status.Time = content.Name, metav1.Unix(content.Status.Time/int64(time.Second), 0)
		status.Size = *resource.NewQuantity(content.Status.Size, resource.BinarySI)
	}
	if c.class(s.Spec.Class) == nil && s.Spec.Class+s.Spec.Source.Claim != "" {
		status.Error = cmp.Or(s.Status.Error, status.Error) // Kubernetes' snapshot controller insists on that error
	}
	return setStatus(ctx, c.api.Snapshots(s.Namespace), s, s.Status, status)
}

// createContent does nothing unless the snapshot is known to be ours.
func (c *Controller) createContent(ctx context.Context, s *snapshot.VolumeSnapshot) error {
	content, source, class := s.NewContent(), c.pvOf(s.SourceKey()), c.class(s.Spec.Class)
	if s.Spec.Class == "" && source != nil {
		class = c.defaultClass(source.Provisioner)
	}
	isOwner := func(other *snapshot.VolumeSnapshot) bool {
		return other.Spec.Source.Claim != "" && other.ContentName() == s.Spec.Source.Content
	}
	switch spec, data := &content.Spec, c.pvOf(content.DataKey()); {
	case s.Spec.Source.Content != "" && slices.ContainsFunc(c.snapshotsIn(s.Namespace), isOwner):
		return nil
	case data != nil: // an earlier content has left the data, and its policy on the PV
		spec.Driver, spec.VolumeMode, spec.Policy = data.Provisioner, data.VolumeMode, policyOf(data)
	case class == nil && source != nil:
		return c.refuse(ctx, s, volume.Problemf(volume.CodeInvalidClass,
			"The VolumeSnapshotClass does not exist: %s.", cmp.Or(s.Spec.Class, "the default of "+source.Provisioner)).
			WithCure("Create the class, or name one from `kubectl get volumesnapshotclass`."))
	case class == nil, !c.Setup.Serves(class.Driver), s.Spec.Source.Claim == "":
		return nil
	default:
		if spec.Driver, spec.Policy, spec.Class = class.Driver, class.Policy, class.Name; source != nil {
			spec.VolumeMode, spec.Source.Volume = source.VolumeMode, source.Name
		}
	}
	if !volume.HasFinalizer(s) {
		if err := c.hold(ctx, s, content.Spec.Class); err != nil {
			return err
		}
	}
	_, err := c.api.SnapshotContents().Create(ctx, content, metav1.CreateOptions{})
	return err
}

func policyOf(pv *volume.PV) v1.PersistentVolumeReclaimPolicy {
	if pv.DeletePolicy {
		return v1.PersistentVolumeReclaimDelete
	}
	return v1.PersistentVolumeReclaimRetain
}

// hold adds our finalizer, and the class without which Kubernetes' snapshot controller keeps reporting an error.
func (c *Controller) hold(ctx context.Context, s *snapshot.VolumeSnapshot, class string) error {
	change := kube.Finalizers(append(snapshot.OtherFinalizers(s), volume.Finalizer))
	if class != "" {
		change["spec"] = kube.Fields{"volumeSnapshotClassName": class}
	}
	return kube.Patch(ctx, c.api.Snapshots(s.Namespace), s, change)
}

// release lets a deleted snapshot go. It reads from the API server, since the caches may lack a new claim or content.
func (c *Controller) release(ctx context.Context, s *snapshot.VolumeSnapshot) error {
	if !volume.HasFinalizer(s) {
		return nil
	}
	claims, err := c.api.Core.PersistentVolumeClaims(s.Namespace).List(ctx, metav1.ListOptions{})
	for _, claim := range claims.Items {
		// A snapshot that has no data must not be held, or it could not be taken again for the claim.
		hasData := s.Status.Ready || c.Claim(s.Namespace+"/"+volume.OriginOf(&claim).Clone) != nil
		if hasData && volume.Waiting(&claim) && volume.SourceSnapshot(&claim) == s.Name {
			c.events.WarnOnce(s, kube.ReasonFailedDelete, volume.Problemf(volume.CodeDataInUse,
				"The snapshot is not deleted yet, because claim %s still has to be copied from it.", claim.Name).
				WithCure("The snapshot is deleted when that claim is Bound or deleted."))
			return nil
		}
	}
	content, unread := c.api.SnapshotContents().Get(ctx, s.ContentName(), metav1.GetOptions{})
	if err = cmp.Or(err, utilerrors.FilterOut(unread, apierrors.IsNotFound)); err == nil && content.Binds(s) &&
		content.Spec.Policy == v1.PersistentVolumeReclaimDelete {
		err = c.api.SnapshotContents().Delete(ctx, content.Name,
			*metav1.NewRVDeletionPrecondition(content.ResourceVersion))
	}
	if err != nil {
		return err
	}
	return kube.Patch(ctx, c.api.Snapshots(s.Namespace), s, kube.Finalizers(snapshot.OtherFinalizers(s)))
}

// refuse is for a snapshot without a content. It keeps an error that is there, because Kubernetes' snapshot controller
// would put its own back, without end.
func (c *Controller) refuse(ctx context.Context, s *snapshot.VolumeSnapshot, problem error) error {
	c.events.WarnOnce(s, kube.ReasonProvisioningFailed, problem)
	failure := cmp.Or(s.Status.Error, &snapshot.Error{Time: metav1.Now(), Message: problem.Error()})
	return setStatus(ctx, c.api.Snapshots(s.Namespace), s, s.Status.Outcome, snapshot.Outcome{Error: failure})
}

func setStatus[T, S any](ctx context.Context, client kube.Patcher[T], object T, old, status S) error {
	if equality.Semantic.DeepEqual(old, status) {
		return nil
	}
	return kube.Patch(ctx, client, object, kube.Fields{"status": status}, "status")
}
