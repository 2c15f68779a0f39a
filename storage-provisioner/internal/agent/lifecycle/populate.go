//go:build linux

package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	// sourceGrace lets a source become Bound, or reach the trash, before its absence causes a warning.
	sourceGrace = 3 * time.Second
	quickRetry  = 250 * time.Millisecond
	slowRetry   = 3 * time.Second
)

// Order is a claim that this node is to serve.
type Order struct {
	Claim   *volume.Claim
	Class   *storagev1.StorageClass
	Request volume.Request
	// Root has the record of an earlier attempt, or is the class's root for a claim that is neither a
	// clone nor a restore. Otherwise it is nil.
	Root   *roots.Root
	Phase  store.Phase
	Record store.Record
	Err    error // why Root or Record cannot be read
}

// newOrder checks a Lost claim that asks for its PV. Its error is a Problem.
func newOrder(claim *volume.Claim, class *storagev1.StorageClass, node volume.Node) (Order, error) {
	request, err := volume.NewRequest(volume.FollowingData(cmp.Or(claim.Waiting, claim.WantsPV), class, node), class, node)
	return Order{Claim: claim, Class: class, Request: request}, err
}

func (o Order) name() string { return o.Claim.PVName() }

// recordedClaim returns what the volume's record is to say of the claim.
func (o Order) recordedClaim() store.Claim {
	recorded := view.DescribeClaim(o.Claim, o.Request.NodeName(), volume.RetentionOf(o.Class))
	recorded.Retain = o.Class.ReclaimPolicy != nil && *o.Class.ReclaimPolicy == v1.PersistentVolumeReclaimRetain
	return recorded
}

// transient marks a problem that often passes within sourceGrace.
type transient struct{ error }

func (t transient) Unwrap() error { return t.error }

// populator gives a new volume its directory and the data that its claim asks for, and reports failures on the claim.
type populator struct {
	Config
	requeue      func(name string)
	copies       *copies
	demand       *demand
	failingSince *utilcache.Expiring // by PV name
	permits      *utilcache.Expiring // its keys are protocol.Permit
}

func newPopulator(config Config, requeue func(name string)) *populator {
	return &populator{config, requeue, newCopies(), newDemand(config), utilcache.NewExpiring(), utilcache.NewExpiring()}
}

// fill takes the step that DecideFill chooses, and reports whether the volume's data and record are then complete.
// If they are not and there is no error, something requeues the volume, such as a watch event or the end of a copy.
func (p *populator) fill(ctx context.Context, o Order) (done bool, err error) {
	origin := volume.OriginOf(o.Claim.Waiting)
	step := DecideFill(Fill{
		Clones: origin.Clone != "", Restores: origin.Restore != "", Reuses: o.Request.Reuses(),
		Record: o.Phase, RecordHasOrigin: o.Record.Origin.Kind != "",
	})
	if o.Phase == store.NoRecord && step != Restore {
		if err := p.Roots.At(o.Request.Root()).CheckLasts(); err != nil {
			return false, err
		}
	}
	switch step {
	case CreateEmpty:
		return p.createEmpty(ctx, o)
	case Reuse:
		return p.reuse(ctx, o)
	case Restore:
		return p.restore(ctx, o)
	case BeginCopy:
		return false, p.beginCopy(ctx, o)
	case ResumeCopy:
		return false, p.resumeCopy(ctx, o)
	case PrepareClaim:
		return p.prepareClaim(ctx, o, store.Claim{})
	}
	return false, volume.Problemf(volume.CodeSourceUnusable, "The claim already has a directory in the %s. The data that the claim now asks for cannot be put into that directory.", o.Root).
		WithCure("Delete the claim and create it again. The existing directory stays as an orphan.")
}

// Populate takes the next step for a claim. After an error, or after retryAfter if that is not zero, call it again.
func (p *populator) Populate(ctx context.Context, o Order) (done bool, retryAfter time.Duration, err error) {
	began := time.Now()
	if err = o.Root.Explain(o.Err); err == nil {
		done, err = p.fill(ctx, o)
	}
	_, unreachable := errors.AsType[*url.Error](err)
	switch {
	case done:
		// WarnOnce would displace the leader's warning of the same reason. This is repeated only if the PV cannot be created.
		if ignored := o.Request.Ignored(); ignored != nil {
			p.Events.Warn(o.Claim.Meta, kube.ReasonSettingIgnored, ignored)
		}
		return true, 0, p.Operations.Count(monitor.Provision, began, nil)
	case err == nil, unreachable, ctx.Err() != nil, !p.Roots.At(o.Request.Root()).IsMine():
		return false, 0, err
	case !volume.HasOrigin(o.Claim.Waiting):
		err = p.handBackIfFaulty(ctx, o, err)
		p.Events.Warn(o.Claim.Meta, kube.ReasonProvisioningFailed, err)
		return false, 0, p.Operations.Count(monitor.Provision, began, err)
	}
	// A clone or a restore may wait a long time for its source, so it gets one event and logs no errors.
	if since, failing := p.failingSince.Get(o.name()); failing {
		began = since.(time.Time)
	}
	p.failingSince.Set(o.name(), began, 2*slowRetry)
	if _, mayPass := errors.AsType[transient](err); mayPass && time.Since(began) < sourceGrace {
		return false, quickRetry, nil
	}
	if p.Events.WarnOnce(o.Claim.Meta, kube.ReasonProvisioningFailed, err) {
		p.Operations.CountRefusal(monitor.Provision)
	}
	return false, slowRetry, nil
}

// isObsolete reports whether an earlier attempt cannot lead to the data that the claim asks for: the
// claim has asked for data only since then, its class has changed, the PV that it was being copied from is gone,
// or it is a snapshot that has failed.
func (p *populator) isObsolete(o Order, phase store.Phase, record store.Record) bool {
	if record.Origin.Kind != store.Restored && volume.Image(record.Image) != o.Request.Image() {
		return true
	}
	if phase == store.Filling {
		return p.PV(record.Origin.Volume) == nil || o.isSnapshot() && p.whyNotCopy(o) != nil
	}
	return record.Origin.Kind == "" && volume.HasOrigin(o.Claim.Waiting)
}

// prepareClaim reports whether a clone or a restore is ready for its data. If not, it makes the next
// change, whose watch event requeues the volume: it selects this node, notes the time of a snapshot's data, or
// restores the labels and annotations of the former claim.
func (p *populator) prepareClaim(ctx context.Context, o Order, former store.Claim) (ready bool, err error) {
	claim, copiedAt := o.Claim.Waiting.DeepCopy(), o.Record.CopiedAt().Format(time.RFC3339Nano)
	followed := volume.FollowingData(claim, o.Class, p.Self())
	switch selected := claim.Annotations[volume.AnnSelectedNode]; {
	case volume.AwaitsAnnotation(claim, o.Class):
		return false, nil
	case selected != followed.Annotations[volume.AnnSelectedNode] && (selected != "" || volume.WaitsForPod(o.Class)):
		claim = followed
	case o.isSnapshot() && o.Record.Origin.Item != "" && claim.Annotations[volume.AnnSnapshotTime] != copiedAt:
		claim.Annotations[volume.AnnSnapshotTime] = copiedAt
	case !volume.RestoreMetadata(claim, metav1.ObjectMeta{Name: former.Name, Labels: former.Labels, Annotations: former.Annotations}):
		return true, nil
	}
	if err := p.API.UpdateClaim(ctx, claim); err != nil {
		return false, volume.Problemf(volume.CodeRejectedByAPI, "The agent cannot set the claim's node, labels and annotations: %v.", err).
			WithCure("Check the cluster's admission rules. The agent keeps trying.")
	}
	return false, nil
}

func (p *populator) createEmpty(ctx context.Context, o Order) (bool, error) {
	opened, err := o.Root.Open()
	if err != nil {
		return false, o.Root.Explain(err)
	}
	if err := o.Root.CheckAccess(o.Request); err != nil {
		return false, err
	}
	var access image.Access
	access.Mode, access.UID, access.GID = o.Request.Access()
	paths, user := p.FreePaths(opened, o.Request.Paths())
	_, err = opened.Create(o.name(), o.recordedClaim(), paths, access, image.Image(o.Request.Image()))
	switch sized := volume.IsSized(o.Class); {
	case sized && err != nil && !errors.Is(err, store.ErrNoFreePath):
		return false, p.refuseSized(ctx, o, err)
	case err != nil:
		return false, explainCreate(o.Root, err, o.Claim.Namespace, user)
	case sized:
		o.Root.Check()
		p.Capacity.Wake()
	default:
		o.Root.WarnIfLarger(p.Events, o.Claim)
		p.demand.add(o.Root, o.Claim)
	}
	return true, nil
}

func explainCreate(root *roots.Root, err error, namespace string, user *volume.PV) error {
	if !errors.Is(err, store.ErrNoFreePath) {
		return root.Explain(err)
	}
	var detail string
	if user != nil {
		detail = fmt.Sprintf(" (PV %s uses %q)", user.Name, user.Dir)
	}
	return volume.Problemf(volume.CodeNoFreePath, "Every path that the volume could use in %q is taken%s.", path.Join(root.Path, namespace), detail).
		WithCure("Move the existing files away, or create the claim in another namespace.")
}

// checkFits returns a Problem unless existing data, whose record has the given image and is in root, can be the claim's volume as it is.
func (o Order) checkFits(existing image.Image, root *roots.Root) error {
	has, wanted := volume.Image(existing), o.Request.Image()
	switch {
	case root.IsShared() != o.Request.Shared():
		return volume.CrossesSharedRoot(root.IsShared())
	case has.Kind() != wanted.Kind():
		problem := volume.Problemf(volume.CodeSourceUnusable, "The data is a %s, but the claim and its class ask for a %s.", has.Kind(), wanted.Kind()).
			WithCure("Delete the claim, and create it again with a class and a volumeMode that give a %s.", has.Kind())
		if !has.IsBlock() && !wanted.IsBlock() {
			problem = problem.WithCure("To convert the volume afterwards, clone the restored claim into the other class.")
		}
		return problem
	case has.Size > 0 && volume.Bytes(o.Claim.Request) > has.Size:
		return volume.Problemf(volume.CodeSourceUnusable, "The claim asks for %s, but the data is in a volume of %s.", new(o.Claim.Request), new(has.Capacity())).
			WithCure("Delete the claim, and create it again with the size of that volume. You can raise the request after the claim is Bound.")
	}
	return nil
}
