package election

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// The lock of minikube's provisioner, and the timing that it uses.
const (
	endpointsKey           = protocol.LockNamespace + "/" + protocol.EndpointsName
	endpointsLeaseDuration = 15 * time.Second
	endpointsRenewDeadline = 10 * time.Second
)

type endpoints = v1.Endpoints //nolint:staticcheck // minikube's provisioner knows no other lock

// endpointsLock is the kind of lock that client-go has dropped and minikube's provisioner still uses.
type endpointsLock struct {
	client   corev1.EndpointsInterface
	identity string
	annotate func(annotations map[string]string) (onWritten func())
	latest   *endpoints
}

func newEndpointsElector(client corev1.EndpointsGetter, identity string, annotate func(map[string]string) func()) *elector {
	return &elector{
		Interface:     &endpointsLock{client: client.Endpoints(protocol.LockNamespace), identity: identity, annotate: annotate},
		leaseDuration: endpointsLeaseDuration, renewDeadline: endpointsRenewDeadline,
	}
}

func recordIn(object *endpoints) (current record, raw []byte) {
	raw = []byte(object.Annotations[resourcelock.LeaderElectionRecordAnnotationKey])
	if len(raw) > 0 && json.Unmarshal(raw, &current) != nil {
		// Returning an error would block the election for ever. This way the lock expires as usual.
		current = record{HolderIdentity: "an unknown holder"}
	}
	// minikube's provisioner acts as if it had a full lease, whatever duration its record gives.
	current.LeaseDurationSeconds = max(current.LeaseDurationSeconds, int(endpointsLeaseDuration.Seconds()))
	return current, raw
}

func logOtherProvisioner(holder string) {
	klog.InfoS("Another provisioner holds the lock; waiting until that provisioner stops renewing the lock", "holder", holder, "lock", endpointsKey)
}

func (l *endpointsLock) Get(ctx context.Context) (*record, []byte, error) {
	object, err := l.client.Get(ctx, protocol.EndpointsName, metav1.GetOptions{})
	if err != nil {
		return nil, nil, err
	}
	l.latest = object
	current, raw := recordIn(object)
	return &current, raw, nil
}

func (l *endpointsLock) Create(ctx context.Context, ours record) error {
	l.latest = &endpoints{ObjectMeta: metav1.ObjectMeta{Namespace: protocol.LockNamespace, Name: protocol.EndpointsName, ResourceVersion: staleVersion, Labels: protocol.Labels()}}
	return l.write(ctx, ours)
}

func (l *endpointsLock) Update(ctx context.Context, ours record) error {
	if l.latest == nil {
		return errors.New("the lock has not been read yet")
	}
	return l.write(ctx, ours)
}

func (l *endpointsLock) write(ctx context.Context, ours record) error {
	raw, err := json.Marshal(ours)
	if err != nil {
		return err
	}
	object := l.latest.DeepCopy()
	metav1.SetMetaDataAnnotation(&object.ObjectMeta, resourcelock.LeaderElectionRecordAnnotationKey, string(raw))
	onWritten := l.annotate(object.Annotations)
	if object, err = l.client.Update(ctx, object, metav1.UpdateOptions{}); err == nil {
		l.latest = object
		onWritten()
	}
	return err
}

func (l *endpointsLock) RecordEvent(string) {}

func (l *endpointsLock) Identity() string { return l.identity }

func (l *endpointsLock) Describe() string { return endpointsKey }
