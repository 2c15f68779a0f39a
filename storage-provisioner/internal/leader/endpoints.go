package leader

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

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
)

// The lock of minikube's provisioner.
const (
	endpointsLease    = 15 * time.Second
	endpointsDeadline = 10 * time.Second
)

type endpoints = v1.Endpoints //nolint:staticcheck // the other provisioner knows no other lock

// endpointsLock is the kind of lock that client-go has dropped and minikube's provisioner still uses.
type endpointsLock struct {
	client   corev1.EndpointsInterface
	identity string
	latest   *endpoints
	mail     mail
}

// mail is what rides on the lock.
type mail struct {
	inventory func() string        // goes with each write. With none, an earlier holder's is taken off
	discard   func(volumes string) // is given each request that a write has taken off
}

func newEndpointsElection(client corev1.EndpointsGetter, identity string, m mail) *election {
	return &election{
		Interface: &endpointsLock{client: client.Endpoints(nodeapi.LockNamespace), identity: identity, mail: m},
		lease:     endpointsLease, deadline: endpointsDeadline,
	}
}

func recordIn(object *endpoints) (current record, raw []byte) {
	raw = []byte(object.Annotations[resourcelock.LeaderElectionRecordAnnotationKey])
	if len(raw) > 0 && json.Unmarshal(raw, &current) != nil {
		// An error would last for ever. This way the lock is taken once the text stops changing.
		current = record{HolderIdentity: "an unknown holder"}
	}
	// Whatever a record says of itself, the old provisioner acts as if it had a full lease.
	current.LeaseDurationSeconds = max(current.LeaseDurationSeconds, int(endpointsLease.Seconds()))
	return current, raw
}

func logStranger(holder string) {
	klog.InfoS("Another provisioner holds the lock; waiting until it stops renewing", "holder", holder, "lock", nodeapi.LockNamespace+"/"+nodeapi.EndpointsName)
}

func (l *endpointsLock) Get(ctx context.Context) (*record, []byte, error) {
	object, err := l.client.Get(ctx, nodeapi.EndpointsName, metav1.GetOptions{})
	if err != nil {
		return nil, nil, err
	}
	l.latest = object
	current, raw := recordIn(object)
	return &current, raw, nil
}

func (l *endpointsLock) Create(ctx context.Context, ours record) error {
	l.latest = &endpoints{ObjectMeta: metav1.ObjectMeta{Namespace: nodeapi.LockNamespace, Name: nodeapi.EndpointsName, Labels: manifest.Labels()}}
	return l.write(ctx, ours, true)
}

func (l *endpointsLock) Update(ctx context.Context, ours record) error {
	// Without a resource version, the update would overwrite whoever holds the lock.
	if l.latest == nil || l.latest.ResourceVersion == "" {
		return errors.New("the lock has not been read yet")
	}
	return l.write(ctx, ours, false)
}

func (l *endpointsLock) write(ctx context.Context, ours record, create bool) error {
	raw, err := json.Marshal(ours)
	if err != nil {
		return err
	}
	object := l.latest.DeepCopy()
	metav1.SetMetaDataAnnotation(&object.ObjectMeta, resourcelock.LeaderElectionRecordAnnotationKey, string(raw))
	if object.Annotations[nodeapi.LockAnnotation] = l.mail.inventory(); object.Annotations[nodeapi.LockAnnotation] == "" {
		delete(object.Annotations, nodeapi.LockAnnotation)
	}
	discard := object.Annotations[nodeapi.DiscardAnnotation]
	delete(object.Annotations, nodeapi.DiscardAnnotation)
	if create {
		object, err = l.client.Create(ctx, object, metav1.CreateOptions{})
	} else {
		object, err = l.client.Update(ctx, object, metav1.UpdateOptions{})
	}
	if err == nil {
		l.latest = object
		l.mail.discard(discard)
	}
	return err
}

func (l *endpointsLock) RecordEvent(string) {}

func (l *endpointsLock) Identity() string { return l.identity }

func (l *endpointsLock) Describe() string { return nodeapi.LockNamespace + "/" + nodeapi.EndpointsName }
