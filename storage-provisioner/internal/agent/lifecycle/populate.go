//go:build linux

package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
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

// Source is where a new volume's data comes from.
type Source interface {
	// Fill takes the next step, and reports whether the volume's data and record are then complete.
	// If they are not and there is no error, something requeues the volume, such as a watch event.
	Fill(ctx context.Context, order Order) (done bool, err error)
}

// Order is a claim that this node is to serve.
type Order struct {
	Claim   *volume.Claim
	Class   *storagev1.StorageClass
	Request volume.Request
	node    volume.Node

	// Root has the record of an earlier attempt, or is the class's root for a claim that is neither a
	// clone nor a restore. Otherwise it is nil.
	Root   *roots.Root
	Phase  store.Phase
	Record store.Record
	Err    error // why Root or Record cannot be read
}

// NewOrder checks a claim that needs a volume. Its error is a Problem.
func NewOrder(claim *volume.Claim, class *storagev1.StorageClass, node volume.Node) (o Order, err error) {
	o = Order{Claim: claim, Class: class, node: node}
	object := cmp.Or(claim.Waiting, claim.WantsPV)
	if volume.HasOrigin(object) {
		object = volume.WithSelectedNode(object, o.nodeToSelect()) // the claim follows its data, whatever the scheduler chose
	}
	o.Request, err = volume.NewRequest(object, class, node)
	return o, err
}

func (o Order) name() string { return o.Claim.PVName() }

// nodeToSelect is never empty, because a class that waits for a pod needs a selected node. If the node's name is unknown, any value will do.
func (o Order) nodeToSelect() string {
	selected := cmp.Or(o.Claim.Waiting, o.Claim.WantsPV).Annotations[volume.AnnSelectedNode]
	if selected != "" && o.node.IsSharedClass(o.Class) {
		return selected // every node can use the volume, so the scheduler's choice stands
	}
	return cmp.Or(o.node.Name, selected, "unknown")
}

// RecordedClaim returns what the volume's record is to say of the claim.
func (o Order) RecordedClaim() store.Claim {
	recorded := view.DescribeClaim(o.Claim, o.Request.NodeName(), volume.RetentionOf(o.Class))
	recorded.Retain = o.Class.ReclaimPolicy != nil && *o.Class.ReclaimPolicy == v1.PersistentVolumeReclaimRetain
	return recorded
}

// transient marks a problem that often passes within sourceGrace.
type transient struct{ error }

func (t transient) Unwrap() error { return t.error }

// Config is what a Populator uses.
type PopulatorConfig struct {
	API        *kube.API
	View       *view.View
	Roots      *roots.Set
	Leftovers  *trash.Catalog
	Events     *kube.Events
	Operations *monitor.Operations
	Inventory  *monitor.Inventory // without it, no volume counts as having written anything
	Capacity   *roots.Publisher   // nil if the node makes only directory volumes

	// HandBack gives up a claim that a root cannot take, and reports whether another node may get it.
	HandBack func(ctx context.Context, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) bool
	// Requeue has a volume reconciled again.
	Requeue func(name string)
}

// Populator chooses a Source for each claim, and reports its failures on the claim.
type Populator struct {
	PopulatorConfig
	copies       *copies
	demand       *demand
	failingSince *utilcache.Expiring // by PV name
	permits      *utilcache.Expiring // its keys are nodeapi.Permit
}

// New returns a Populator that has no copy running.
func NewPopulator(config PopulatorConfig) *Populator {
	return &Populator{config, newCopies(), newDemand(config), utilcache.NewExpiring(), utilcache.NewExpiring()}
}

func (p *Populator) sourceOf(o Order) Source {
	switch origin := volume.OriginOf(o.Claim.Waiting); {
	case o.Phase == store.NoRecord && o.Request.Reuses():
		return reuse{p}
	case origin == volume.Origin{}:
		return empty{p}
	case o.Phase == store.Filling, o.Phase == store.NoRecord && origin.Clone != "":
		return clone{p}
	case o.Phase == store.NoRecord:
		return restore{p}
	}
	return filled{p}
}

// Populate takes the next step for a claim. After an error, or after retryAfter if that is not zero, call it again.
func (p *Populator) Populate(ctx context.Context, o Order) (done bool, retryAfter time.Duration, err error) {
	began := time.Now()
	if err = o.Root.Explain(o.Err); err == nil && o.Phase != store.NoRecord {
		err = o.CheckFits(o.Record.Image, o.Root)
	} else if err == nil && volume.OriginOf(o.Claim.Waiting).Restore == "" {
		err = p.Roots.At(o.Request.Root()).CheckLasts()
	}
	if err == nil {
		done, err = p.sourceOf(o).Fill(ctx, o)
	}
	_, unreachable := errors.AsType[*url.Error](err)
	switch {
	case done:
		// WarnOnce would displace the leader's warning of the same reason. This is repeated only if the PV cannot be created.
		if ignored := o.Request.Ignored(); ignored != nil {
			p.Events.Warn(o.Claim.Meta, kube.ReasonSettingIgnored, ignored)
		}
		return true, 0, p.Operations.Count(monitor.Provision, began, nil)
	case err == nil, unreachable, ctx.Err() != nil, o.Request.Shared() && !p.Roots.Shared.IsManaged():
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

// IsObsolete reports whether an earlier attempt cannot lead to the data that the claim asks for: the
// claim has asked for data only since then, its class has changed, the PV that it was being copied from is gone,
// or it is a snapshot that has failed.
func (p *Populator) IsObsolete(o Order, phase store.Phase, record store.Record) bool {
	if record.Origin.Kind != store.Restored && volume.Image(record.Image) != o.Request.Image() {
		return true
	}
	if phase == store.Filling {
		return p.View.PV(record.Origin.Volume) == nil || o.isSnapshot() && p.whyNotCopy(o) != nil
	}
	return record.Origin.Kind == "" && volume.HasOrigin(o.Claim.Waiting)
}

// filled is the Source for a clone or a restore whose data is in place already.
type filled struct{ *Populator }

func (s filled) Fill(ctx context.Context, o Order) (bool, error) {
	if o.Record.Origin.Kind == "" {
		return false, volume.Problemf(volume.CodeSourceUnusable, "The claim already has a directory in the %s. The data that the claim now asks for cannot be put into that directory.", o.Root).
			WithCure("Delete the claim and create it again. The existing directory stays as an orphan.")
	}
	return s.prepareClaim(ctx, o, store.Claim{})
}

// prepareClaim reports whether a clone or a restore is ready for its data. If not, it makes the next
// change, whose watch event requeues the volume: it selects this node, notes the time of a snapshot's data, or
// restores the labels and annotations of the former claim.
func (p *Populator) prepareClaim(ctx context.Context, o Order, former store.Claim) (ready bool, err error) {
	claim, copiedAt := o.Claim.Waiting.DeepCopy(), o.Record.CopiedAt().Format(time.RFC3339Nano)
	switch selected := claim.Annotations[volume.AnnSelectedNode]; {
	case volume.AwaitsAnnotation(claim, o.Class):
		return false, nil
	case selected != o.nodeToSelect() && (selected != "" || volume.WaitsForPod(o.Class)):
		claim = volume.WithSelectedNode(claim, o.nodeToSelect())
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
