//go:build linux

package agent

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"path"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const (
	// sourceGrace lets a source become Bound, or reach the trash, before its absence is a cause for a warning.
	sourceGrace = 3 * time.Second
	quickRetry  = 250 * time.Millisecond
	slowRetry   = 3 * time.Second
)

// notYet is a refusal that may well pass by itself.
type notYet struct{ error }

// arrivals gives a clone or a restore its data. Only then does the library see the claim and make its
// PV, so that a long copy holds none of the library's workers.
type arrivals struct {
	*agent
	queue   *kube.Queue[string] // of claim keys
	failing map[string]time.Time
}

func newArrivals(a *agent) *arrivals {
	r := &arrivals{agent: a, failing: map[string]time.Time{}}
	r.queue = kube.NewQueue(r.work)
	return r
}

func (r *arrivals) work(ctx context.Context, key string) error {
	since, failed := r.failing[key]
	delete(r.failing, key)
	claim := kube.Get[v1.PersistentVolumeClaim](r.caches.claims, key)
	if claim == nil || !volume.Waiting(claim) || !volume.HasOrigin(claim) {
		return nil
	}
	err := r.fill(ctx, claim)
	if err == nil || errors.Is(err, errHasPV) {
		return nil
	}
	if _, unreachable := errors.AsType[*url.Error](err); unreachable || ctx.Err() != nil {
		return err
	}
	if !failed {
		since = time.Now()
	}
	r.failing[key] = since
	if _, passing := errors.AsType[notYet](err); passing && time.Since(since) < sourceGrace {
		r.queue.AddAfter(key, quickRetry)
		return nil
	}
	if r.events.Warn(claim, claim.UID, kube.ReasonProvisioningFailed, err.Error()) {
		r.operations.refuse(opProvision)
	}
	r.queue.AddAfter(key, slowRetry)
	return nil
}

// fill takes a claim one step further. It is called again after each change to the claim, and after a copy.
func (a *agent) fill(ctx context.Context, claim *v1.PersistentVolumeClaim) error {
	name, class := volume.NameFor(claim), kube.OurClass(a.caches.classes, claim)
	if class == nil || !a.role.takes(claim, class) {
		return nil
	}
	end, ok := a.begin(ctx, name, class.Provisioner)
	if !ok {
		return nil
	}
	defer end()
	if a.hasPV(name) || a.copies.running(name) {
		return nil
	}
	// Where the node's name is unknown any will do, but a class that waits needs one.
	here := cmp.Or(a.node.Name, claim.Annotations[volume.AnnSelectedNode], "unknown")
	request, err := volume.NewRequest(volume.WithSelectedNode(claim, here), class, a.role.currentNode())
	if err != nil {
		return err
	}
	o := order{claim: claim, class: class, request: request, here: here}
	earlier, err := a.earlierArrival(ctx, name)
	switch {
	case err != nil:
		return err
	case earlier.whole:
		if ready, err := a.prepare(ctx, o, store.Claim{}); !ready {
			return err
		}
		a.library.offerClaim(claim)
		return nil
	case earlier.disk != nil:
		return a.resumeClone(ctx, o, earlier)
	case volume.OriginOf(claim).Clone != "":
		return a.beginClone(ctx, o)
	}
	return a.restore(ctx, o)
}

// order is a clone or a restore that this node is to make.
type order struct {
	claim   *v1.PersistentVolumeClaim
	class   *storagev1.StorageClass
	request volume.Request
	here    string
}

func (o order) describe() store.Claim { return describe(o.claim, volume.RetentionOf(o.class)) }

// arrival is how far an earlier attempt got. With none, disk is nil.
type arrival struct {
	disk   *disk
	record store.Record
	whole  bool
}

func (a *agent) earlierArrival(ctx context.Context, name string) (arrival, error) {
	for _, d := range a.disks {
		disk := d.last()
		if disk == nil || !disk.Has(name) {
			continue
		}
		if err := a.checkNoPV(ctx, name); err != nil {
			return arrival{}, err
		}
		if record, whole, err := disk.Arrival(name); !errors.Is(err, store.ErrNoRecord) {
			return arrival{d, record, whole}, d.explain(err)
		}
	}
	return arrival{}, nil
}

// prepare reports whether a claim is ready for its data. If not, it makes the next change, which
// brings the claim round again: it sends the claim to this node, or puts back what former had.
func (a *agent) prepare(ctx context.Context, o order, former store.Claim) (ready bool, err error) {
	claim := o.claim.DeepCopy()
	selected := claim.Annotations[volume.AnnSelectedNode]
	switch {
	case selected != o.here && (selected != "" || volume.WaitsForPod(o.class)):
		claim = volume.WithSelectedNode(claim, o.here)
	case !volume.Serves(claim.Annotations[volume.AnnProvisioner]):
		// Kubernetes marks it once no existing PV fits. Until then, it may bind the claim to one.
		return false, nil
	case !addMissing(claim, former):
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.RequestTimeout)
	defer cancel()
	_, err = a.api.Core.PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{})
	if kube.IsStaleWrite(err) || err == nil {
		return false, nil
	}
	return false, volume.Refusef("The claim cannot be given its node, labels and annotations: %v. Check the cluster's admission rules; it will be tried again.", err)
}

// describeArrival returns the PV of a clone or a restore, but only if all its data is in place.
func (a *agent) describeArrival(ctx context.Context, request volume.Request, name string) (*v1.PersistentVolume, error) {
	errNotWhole := &controller.IgnoredError{Reason: "its data is not in place yet"}
	if a.copies.running(name) {
		return nil, errNotWhole
	}
	found, err := a.earlierArrival(ctx, name)
	disk := found.disk.last()
	if err != nil || !found.whole || disk == nil {
		return nil, cmp.Or[error](err, errNotWhole)
	}
	if err := disk.Offer(name); err != nil {
		return nil, found.disk.explain(err)
	}
	pv := request.In(disk.Path()).PV(path.Join(disk.Path(), found.record.Path), disk.ID())
	switch origin := found.record.Origin; origin.Kind {
	case store.Cloned:
		pv.Annotations[volume.AnnClonedFrom] = origin.Volume
	case store.Restored:
		pv.Annotations[volume.AnnRestoredFrom] = origin.Volume
	}
	return pv, nil
}
