//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"net/url"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	// sourceGrace lets a source become Bound, or reach the trash, before its absence causes a warning. It counts
	// from the claim's creation, whose time is rounded down to a second.
	sourceGrace = 4 * time.Second
	quickRetry  = 250 * time.Millisecond
	slowRetry   = 3 * time.Second
)

// recordedClaim returns what the volume's record is to say of the claim.
func (f *facts) recordedClaim() store.Claim {
	recorded := view.DescribeClaim(f.claim, f.request.NodeName(), volume.RetentionOf(f.class))
	recorded.Retain = ptr.Deref(f.class.ReclaimPolicy, "") == v1.PersistentVolumeReclaimRetain
	return recorded
}

// transient marks a problem that often passes within sourceGrace.
type transient struct{ error }

func (t transient) Unwrap() error { return t.error }

// fill takes the step that DecideFill chooses, and reports whether the volume's data and record are then complete.
// If they are not and there is no error, something requeues the volume, such as a watch event or the end of a copy.
func (r *Reconciler) fill(ctx context.Context, f *facts) (done bool, err error) {
	if f.err != nil {
		return false, f.root.Explain(f.err)
	}

	step := DecideFill(Fill{
		Clones: f.origin.Clone != "", Restores: f.origin.Restore != "", Reuses: f.request.Reuses(),
		Record: f.Record, RecordHasOrigin: f.record.Origin.Kind != "",
	})
	if f.Record == store.NoRecord && step != Restore {
		if err := r.rootOfClass(f).CheckLasts(); err != nil {
			return false, err
		}
	}
	if step == BeginCopy || step == ResumeCopy {
		if err := r.whyNotCopy(f); err != nil {
			return false, err
		}
	}
	switch step {
	case CreateEmpty:
		return r.createEmpty(ctx, f)
	case Reuse:
		return r.reuse(ctx, f)
	case Restore:
		return r.restore(ctx, f)
	case BeginCopy:
		return false, r.beginCopy(ctx, f)
	case ResumeCopy:
		return false, r.startCopy(ctx, f, r.PV(f.record.Origin.Volume)) // that PV's claim may be gone by now
	case PrepareClaim:
		return r.prepareClaim(ctx, f, store.Claim{})
	}
	return false, volume.Problemf(volume.CodeSourceUnusable,
		"The claim already has a directory in the %s. The data that the claim now asks for cannot be put into that directory.",
		f.root).
		WithCure("Delete the claim and create it again. The existing directory stays as an orphan.")
}

func (r *Reconciler) rootOfClass(f *facts) *roots.Root { return r.Roots.At(f.request.Root()) }

// populate gives a new volume its directory and the data that its claim asks for, and then has the library create the
// PV. It reports failures on the claim.
func (r *Reconciler) populate(ctx context.Context, f *facts) error {
	r.populated.Delete(f.name)
	began := time.Now()
	done, err := r.fill(ctx, f)
	_, unreachable := errors.AsType[*url.Error](err)
	switch {
	case done:
		// WarnOnce would displace the leader's warning of the same reason. This is repeated only if the PV cannot be
		// created.
		if ignored := f.request.Ignored(); ignored != nil {
			r.Events.Warn(f.claim, kube.ReasonSettingIgnored, ignored)
		}
		r.populated.Set(f.name, f.claim, libraryTimeout)
		r.library.claims.enqueue(metav1.ObjectMeta{UID: f.claim.UID})
		r.queue.AddAfter(f.name, libraryTimeout)
		return r.Operations.Count(monitor.Provision, began, nil)
	case err == nil, unreachable, ctx.Err() != nil, !r.rootOfClass(f).IsMine():
		return err
	case !f.hasOrigin():
		err = r.handBackIfFaulty(ctx, f, err)
		r.Events.Warn(f.claim, kube.ReasonProvisioningFailed, err)
		return r.Operations.Count(monitor.Provision, began, err)
	}
	// A clone or a restore may wait a long time for its source, so it gets one event and logs no errors.
	pause := quickRetry
	if _, mayPass := errors.AsType[transient](err); !mayPass || time.Since(f.claim.Created).Abs() >= sourceGrace {
		pause = slowRetry
		r.refuse(f, err)
	}
	r.queue.AddAfter(f.name, pause)
	return nil
}

// refuse tells a claim why it gets no volume, unless it has been told so recently.
func (r *Reconciler) refuse(f *facts, problem error) {
	if r.Events.WarnOnce(f.claim, kube.ReasonProvisioningFailed, problem) {
		r.Operations.CountRefusal(monitor.Provision)
	}
}

// isObsolete reports whether an earlier attempt cannot lead to the data that the claim asks for: the
// claim has asked for data only since then, its class has changed, the PV that it was being copied from is gone,
// or it is a snapshot that has failed.
func (r *Reconciler) isObsolete(f *facts) bool {
	origin := f.record.Origin
	if origin.Kind != store.Restored && volume.Image(f.record.Image) != f.request.Image() {
		return true
	} else if f.Record == store.Filling {
		return r.PV(origin.Volume) == nil || f.isSnapshot() && r.whyNotCopy(f) != nil
	}
	return origin.Kind == "" && f.hasOrigin()
}

// prepareClaim reports whether a clone or a restore is ready for its data. If not, it makes the next
// change, whose watch event requeues the volume: it selects this node, notes the time of a snapshot's data, or
// restores the labels and annotations of the former claim.
func (r *Reconciler) prepareClaim(ctx context.Context, f *facts, former store.Claim) (ready bool, err error) {
	claim, copiedAt := f.claim.Waiting.DeepCopy(), f.record.CopiedAt().Format(time.RFC3339Nano)
	followed := volume.FollowingData(claim, f.class, r.Self())
	switch selected := claim.Annotations[volume.AnnSelectedNode]; {
	case volume.AwaitsAnnotation(claim, f.class):
		return false, nil
	case selected != followed.Annotations[volume.AnnSelectedNode] && (selected != "" || volume.WaitsForPod(f.class)):
		claim = followed
	case f.isSnapshot() && f.record.Origin.Item != "" && claim.Annotations[volume.AnnSnapshotTime] != copiedAt:
		claim.Annotations[volume.AnnSnapshotTime] = copiedAt
	case !volume.RestoreMetadata(claim,
		metav1.ObjectMeta{Name: former.Name, Labels: former.Labels, Annotations: former.Annotations}):
		return true, nil
	}
	if err := r.API.UpdateClaim(ctx, claim); err != nil {
		return false, volume.Problemf(volume.CodeRejectedByAPI,
			"The agent cannot set the claim's node, labels and annotations: %v.", err).
			WithCure("Check the cluster's admission rules. The agent keeps trying.")
	}
	return false, nil
}

func (r *Reconciler) createEmpty(ctx context.Context, f *facts) (bool, error) {
	access, err := f.root.AccessFor(f.request, f.store)
	if err != nil {
		return false, err
	}
	if fits, err := r.promiseRoom(ctx, f); !fits {
		return false, err
	}
	paths := r.FreePaths(f.store, f.request.Paths())
	_, err = f.store.Create(f.name, f.recordedClaim(), paths, access, image.Image(f.request.Image()))
	switch sized := volume.IsSized(f.class); {
	case sized && err != nil && !errors.Is(err, store.ErrNoFreePath):
		return false, r.refuseSized(ctx, f, f.claim, err)
	case err != nil:
		return false, f.root.Explain(err)
	case sized:
		_ = f.root.Check()
		r.Capacity.Due.Wake()
	default:
		r.addRequest(f)
	}
	return true, nil
}

// checkFits returns a Problem unless existing data, whose record has the given image and is in root, can be the claim's
// volume as it is.
func (f *facts) checkFits(existing image.Image, root *roots.Root) error {
	has, wanted := volume.Image(existing), f.request.Image()
	switch {
	case root.IsShared() != f.request.Shared():
		return volume.CrossesSharedRoot(root.IsShared())
	case has.Kind() != wanted.Kind():
		return volume.Problemf(volume.CodeSourceUnusable,
			"The data is a %s, but the claim and its class ask for a %s.", has.Kind(), wanted.Kind()).
			WithCure("Delete the claim, and create it again with a class and a volumeMode that give a %s. Cloning the restored claim can then convert between a directory and a sized filesystem.",
				has.Kind())
	case has.Size > 0 && volume.Bytes(f.claim.Request) > has.Size:
		return volume.Problemf(volume.CodeSourceUnusable, "The claim asks for %s, but the data is in a volume of %s.",
			new(f.claim.Request), new(has.Capacity())).
			WithCure("Delete the claim, and create it again with the size of that volume. You can raise the request after the claim is Bound.")
	}
	return nil
}
