//go:build linux

package roots

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// This file says how large a sized volume this node can make: to the scheduler in a
// CSIStorageCapacity for each sized class, and to the leader and doctor in the agent's report.

// publishPause limits the writes, even if something keeps changing the objects back.
const publishPause = 200 * time.Millisecond

// Publisher keeps a node's offers up to date. It never touches a root's disk, so a root that hangs does not stop it.
type Publisher struct {
	*Env
	// Due has the offers checked soon.
	Due timers.Signal
	// Pods has the Pending pods, and the caller must start it. The scheduler compares each claim with an offer by
	// itself, so the agent has to look at a pod's claims together.
	Pods kube.Informer

	changed func()
	objects kube.Informer
	offers  atomic.Pointer[map[string]protocol.Offer]

	mu       sync.Mutex
	declined map[string]*declined // by PV name
	log      kube.ErrorLog
}

// NewPublisher returns a Publisher that offers nothing until it runs. It calls changed when Offers has a new result.
func NewPublisher(env *Env, changed func()) *Publisher {
	p := &Publisher{Env: env, Due: timers.NewSignal(), changed: changed, declined: map[string]*declined{}}
	p.objects = p.API.Informer(kube.Source{
		Resource: "csistoragecapacities", Namespace: p.API.Namespaces.Reports(),
		Labels: nodeLabel + "=" + protocol.ShardOwner(p.ThisNode.Name),
	})
	p.Pods = p.API.PodsWithClaims("status.phase=Pending")
	p.offers.Store(&map[string]protocol.Offer{})
	return p
}

// Offers returns the published offers by class, or nil if p is nil. The caller must not change them.
func (p *Publisher) Offers() map[string]protocol.Offer {
	if p == nil {
		return nil
	}
	return *p.offers.Load()
}

// Run publishes until ctx ends. The objects stay, since an agent that stops is usually back within seconds.
func (p *Publisher) Run(ctx context.Context) {
	if !kube.Start(ctx, p.objects) {
		return
	}
	kube.Notify(ctx, p.objects, func(*storagev1.CSIStorageCapacity) { p.Due.Wake() })
	kube.Notify(ctx, p.Classes, func(*storagev1.StorageClass) { p.Due.Wake() })
	for ; ctx.Err() == nil; p.Due.Wait(ctx, timers.QuickCheck) {
		p.Publish(ctx)
		kube.Sleep(ctx, publishPause)
	}
}

// Publish writes what has changed enough since the last call, going by the last Check of each root.
func (p *Publisher) Publish(ctx context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	node := p.NodeObject()
	if node == nil {
		return
	}
	p.followDeclined()
	before, offers := p.Offers(), map[string]protocol.Offer{}
	var errs []error
	wanted := sets.New[string]() // the names of the objects that stand for an offer
	for _, class := range kube.All[storagev1.StorageClass](p.Classes) {
		if !volume.IsSized(class) || !p.Self().IsIn(class.AllowedTopologies) {
			continue
		}
		offer := p.withDeclined(class.Name, p.measure(class))
		published, known := before[class.Name]
		if known && (offer == published || !isWorthWriting(published, offer, p.waitingImages(class))) {
			offer = published
		}
		if !offer.IsWithdrawn() {
			object := newObject(node, class.Name, offer)
			err := p.write(ctx, object)
			if errs = append(errs, err); apierrors.IsForbidden(err) || apierrors.IsInvalid(err) ||
				apierrors.IsBadRequest(err) {
				offer = withdrawn(
					volume.Problemf(volume.CodeRejectedByAPI,
						"The API server rejected the CSIStorageCapacity of node %s: %v.", node.Name, err).
						WithCure("Check the cluster's admission rules and the provisioner's permissions. The agent keeps trying."))
			} else {
				wanted.Insert(object.Name)
			}
		}
		if offers[class.Name] = offer; offer.IsWithdrawn() && offer != published {
			problem := offer.Problem
			problem.Cause = "The node offers no capacity for class " + class.Name + ". " + problem.Cause
			p.Events.WarnNode(node.Name, kube.ReasonProvisioningFailed, problem)
		}
	}
	for _, seen := range kube.All[storagev1.CSIStorageCapacity](p.objects) {
		if !wanted.Has(seen.Name) {
			errs = append(errs, p.API.DeleteCapacity(ctx, seen.Name))
		}
	}
	if ctx.Err() == nil {
		p.log.Report(errors.Join(errs...), "The node's capacity cannot be published")
	}
	if p.offers.Store(&offers); !maps.Equal(before, offers) {
		p.changed()
	}
}

func (p *Publisher) measure(class *storagev1.StorageClass) protocol.Offer {
	request, err := volume.NewRequest(&v1.PersistentVolumeClaim{}, class, p.Self())
	if err != nil {
		return withdrawn(err)
	}
	root, smallest := p.Roots.At(request.Root()), request.Image()
	if problem := root.Problem(); problem.Code != "" {
		return withdrawn(problem)
	} else if err := root.host.Check(smallest.FSType); err != nil {
		return withdrawn(root.Explain(err))
	}
	offer := offerFor(root.room.Load(), smallest)
	offer.Trash = root.Trashed.Load()
	return offer
}

func withdrawn(why error) protocol.Offer { return protocol.Offer{Problem: volume.AsProblem(why)} }

func (p *Publisher) waitingImages(class *storagev1.StorageClass) (images []volume.Image) {
	for _, claim := range p.WaitingClaims() {
		// A claim stays Pending for a moment after its volume has taken its room.
		if claim.Class == class.Name && p.PV(claim.PVName()) == nil {
			images = append(images, volume.ImageFor(claim.Waiting, class))
		}
	}
	return images
}

// nodeLabel is a label that names the node of a CSIStorageCapacity.
//
// It lets an agent watch only its own objects. Its value is protocol.ShardOwner.
const nodeLabel = "storage-provisioner/capacity-of"

// newObject gives both figures. The scheduler rules nodes out by Largest, and newer versions rank the rest by Room.
func newObject(node *v1.Node, class string, offer protocol.Offer) *storagev1.CSIStorageCapacity {
	if offer.From > 0 {
		offer.Largest = min(offer.Largest, offer.From-1)
	}
	return &storagev1.CSIStorageCapacity{
		TypeMeta: metav1.TypeMeta{APIVersion: "storage.k8s.io/v1", Kind: "CSIStorageCapacity"},
		ObjectMeta: metav1.ObjectMeta{
			Name: protocol.CapacityName(node.Name, class), OwnerReferences: protocol.OwnedBy(node),
			Labels: labels.Merge(protocol.Labels(), labels.Set{nodeLabel: protocol.ShardOwner(node.Name)}),
		},
		StorageClassName: class,
		NodeTopology: &metav1.LabelSelector{
			MatchLabels: map[string]string{v1.LabelHostname: node.Labels[v1.LabelHostname]},
		},
		Capacity:          resource.NewQuantity(offer.Room, resource.BinarySI),
		MaximumVolumeSize: resource.NewQuantity(offer.Largest, resource.BinarySI),
	}
}

// write makes no call if the cached object is as wanted.
func (p *Publisher) write(ctx context.Context, wanted *storagev1.CSIStorageCapacity) error {
	same := equality.Semantic.DeepEqual
	switch seen := kube.Get[storagev1.CSIStorageCapacity](p.objects, p.API.Namespaces.ReportKey(wanted.Name)); {
	case seen == nil:

	case seen.StorageClassName != wanted.StorageClassName || !same(seen.NodeTopology, wanted.NodeTopology):
		// Those fields cannot be changed, so the next round creates it again.
		return p.API.DeleteCapacity(ctx, wanted.Name)
	case same(seen.Capacity, wanted.Capacity) && same(seen.MaximumVolumeSize, wanted.MaximumVolumeSize) &&
		kube.HasMetadata(seen, wanted):
		return nil
	}
	return kube.Apply(ctx, p.API.Storage.CSIStorageCapacities(p.API.Namespaces.Reports()), wanted)
}
