package election

import (
	"context"
	"encoding/json"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// The lock of minikube's provisioner, which takes it 15 seconds after the last write, whatever the record says.
const (
	endpointsKey           = protocol.LockNamespace + "/" + protocol.EndpointsName
	endpointsLeaseDuration = 15 * time.Second
	endpointsRenewDeadline = 14 * time.Second
	// standInAfter leaves the leader the time for one retry.
	standInAfter = 12 * time.Second
)

type endpoints = v1.Endpoints //nolint:staticcheck // minikube's provisioner knows no other lock

// endpointsLock is the kind of lock that client-go has dropped and minikube's provisioner still uses.
type endpointsLock struct {
	client    corev1.EndpointsInterface
	identity  string
	inventory func() string // what to publish on the lock, or ""
	latest    *endpoints
}

func newEndpointsElector(client corev1.EndpointsGetter, identity string, inventory func() string) *elector {
	return &elector{
		Interface: &endpointsLock{
			client: client.Endpoints(protocol.LockNamespace), identity: identity, inventory: inventory,
		},
		leaseDuration: endpointsLeaseDuration, renewDeadline: endpointsRenewDeadline,
	}
}

func recordIn(object *endpoints) (*record, []byte) {
	var current record
	raw := []byte(object.Annotations[resourcelock.LeaderElectionRecordAnnotationKey])
	if len(raw) > 0 && json.Unmarshal(raw, &current) != nil {
		// Returning an error would block the election for ever. This way the lock expires as usual.
		current = record{HolderIdentity: "an unknown holder"}
	}
	// minikube's provisioner acts as if it had a full lease, whatever duration its record gives.
	current.LeaseDurationSeconds = max(current.LeaseDurationSeconds, int(endpointsLeaseDuration.Seconds()))
	return &current, raw
}

func logOtherProvisioner(holder string) {
	klog.InfoS("Another provisioner holds the lock; waiting until that provisioner stops renewing the lock",
		"holder", holder, "lock", endpointsKey)
}

func (l *endpointsLock) Get(ctx context.Context) (*record, []byte, error) {
	object, err := l.client.Get(ctx, protocol.EndpointsName, metav1.GetOptions{})
	if err != nil {
		return nil, nil, err
	}
	l.latest = object
	current, raw := recordIn(object)
	return current, raw, nil
}

func (l *endpointsLock) Create(ctx context.Context, ours record) error {
	l.latest = nil
	return l.Update(ctx, ours)
}

// Update can only create the lock unless it has been read.
func (l *endpointsLock) Update(ctx context.Context, ours record) error {
	object := l.latest.DeepCopy()
	if object == nil {
		object = &endpoints{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: protocol.LockNamespace, Name: protocol.EndpointsName, ResourceVersion: kube.StaleVersion,
				Labels: protocol.Labels(),
			},
		}
	}
	raw, _ := json.Marshal(ours) // strings, whole numbers and times cannot fail
	metav1.SetMetaDataAnnotation(&object.ObjectMeta, resourcelock.LeaderElectionRecordAnnotationKey, string(raw))
	delete(object.Annotations, protocol.LockAnnotation)
	if inventory := l.inventory(); inventory != "" {
		object.Annotations[protocol.LockAnnotation] = inventory
	}
	object, err := l.client.Update(ctx, object, metav1.UpdateOptions{})
	if err == nil {
		l.latest = object
	}
	return err
}

func (l *endpointsLock) RecordEvent(string) {}

func (l *endpointsLock) Identity() string { return l.identity }

func (l *endpointsLock) Describe() string { return endpointsKey }

// Stock is the election under minikube's stock rights. The process that holds the Endpoints lock
// serves every claim, and no other process serves any.
type Stock struct{ *elector }

// NewStock makes no API call. No two live processes may share an id. Each write of the lock publishes
// the result of inventory, and changed asks for such a write.
func NewStock(api *kube.API, id string, onAcquired func(), inventory func() string, changed timers.Signal) *Stock {
	e := newEndpointsElector(api.Core, protocol.StockPrefix+id, inventory)
	e.due = changed
	var loggedHolder string
	e.onOtherHolder = func(holder string) {
		if holder != loggedHolder {
			logOtherProvisioner(holder)
		}
		loggedHolder = holder
	}
	e.onAcquired = func() {
		loggedHolder = ""
		onAcquired()
	}
	return &Stock{e}
}

// Run takes part in the election until ctx ends, and then releases the lock.
func (s *Stock) Run(ctx context.Context) {
	s.run(ctx)
	s.release(ctx)
}

// MayServe reports whether claims and PVs of a provisioner name may be worked on right now.
func (s *Stock) MayServe(string) bool { return s.Leads() }
