//go:build linux

package agent

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v10/controller"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const workers = 32

// library is the provisioner library's controller, with the adapters that steer it round its faults.
type library struct {
	controller      *controller.ProvisionController
	claims, volumes *fedInformer
}

func newLibrary(ctx context.Context, a *agent) *library {
	l := &library{
		claims:  &fedInformer{SharedIndexInformer: a.caches.claims, view: claimView{a.caches.claims.GetIndexer(), a}},
		volumes: &fedInformer{SharedIndexInformer: a.caches.volumes, view: readOnlyView{a.caches.volumes.GetIndexer()}},
	}
	client := newLibraryClient(a.api.Core, func(pv *v1.PersistentVolume) error { return a.savePV(ctx, pv) })
	l.controller = controller.NewProvisionController(klog.Background(), client, volume.MinikubeProvisioner, a,
		controller.AdditionalProvisionerNames([]string{volume.LocalProvisioner}),
		controller.LeaderElection(false), // its own ends the process when the lock is lost
		controller.Threadiness(workers),
		controller.RateLimiter(kube.NewBackoff[any]()),
		controller.FailedProvisionThreshold(0),
		controller.FailedDeleteThreshold(0),
		controller.CreateProvisionedPVLimiter(kube.NewBackoff[any]()), // otherwise it deletes a volume whose PV it cannot save
		controller.ClaimsInformer(l.claims),
		controller.VolumesInformer(l.volumes),
		controller.ClassesInformer(a.caches.classes),
		controller.NodesLister(namedNodes{}),
	)
	return l
}

func (l *library) offerClaim(claim *v1.PersistentVolumeClaim) { l.claims.handler.OnAdd(claim, false) }

func (l *library) offerVolume(pv *v1.PersistentVolume) { l.volumes.handler.OnAdd(pv, false) }

// fedInformer keeps the library's event handler, so that the agent chooses what to queue and when.
// The library is never told of a deletion, which can make it run two workers on one key.
type fedInformer struct {
	cache.SharedIndexInformer
	view    cache.Indexer
	handler cache.ResourceEventHandler
}

func (f *fedInformer) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, _ time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	f.handler = handler
	return nil, nil
}

// AddIndexers declines the library's index of all claims by UID, which claimView does without.
func (*fedInformer) AddIndexers(cache.Indexers) error { return nil }

func (f *fedInformer) GetIndexer() cache.Indexer { return f.view }

func (f *fedInformer) GetStore() cache.Store { return f.view }

// claimView changes claims as the library reads them, so that the cache itself stays true.
type claimView struct {
	cache.Indexer
	agent *agent
}

// ByIndex is only ever asked for a claim by its UID.
func (v claimView) ByIndex(_, uid string) ([]any, error) {
	if claim := v.agent.caches.claimWithUID(types.UID(uid)); claim != nil {
		return []any{v.agent.handOver(claim)}, nil
	}
	return nil, nil
}

// readOnlyView stops the library from writing a PV into the cache that is stale, or was never saved.
type readOnlyView struct{ cache.Indexer }

func (readOnlyView) Add(any) error { return nil }

// namedNodes spares the library a read of the selected Node, which minikube's stock rights forbid.
type namedNodes struct{}

func (namedNodes) Get(name string) (*v1.Node, error) {
	return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, nil
}

func (namedNodes) List(labels.Selector) ([]*v1.Node, error) { return nil, nil }
