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
)

const (
	lockNamespace = metav1.NamespaceSystem
	lockName      = "k8s.io-minikube-hostpath"

	// The election sets no time limit while it campaigns, and would hang on a dead connection.
	requestTimeout = 5 * time.Second
)

// endpointsLock is the kind of lock that client-go has dropped and minikube's provisioner still uses.
type endpointsLock struct {
	client   corev1.EndpointsInterface
	identity string
	// saw is told the holder in every record that is read, and wrote when each write of ours began.
	saw   func(holder string)
	wrote func(began time.Time)

	latest *v1.Endpoints //nolint:staticcheck // the other provisioner knows no other lock
}

func (l *endpointsLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	endpoints, err := l.client.Get(ctx, lockName, metav1.GetOptions{})
	if err != nil {
		return nil, nil, err
	}
	l.latest = endpoints
	var record resourcelock.LeaderElectionRecord
	raw := []byte(endpoints.Annotations[resourcelock.LeaderElectionRecordAnnotationKey])
	if len(raw) > 0 && json.Unmarshal(raw, &record) != nil {
		// An error would last for ever. This way the lock is taken once the text stops changing.
		record = resourcelock.LeaderElectionRecord{HolderIdentity: "an unknown holder"}
	}
	// Whatever a record says of itself, the old provisioner acts as if it had a full lease.
	record.LeaseDurationSeconds = max(record.LeaseDurationSeconds, int(leaseDuration.Seconds()))
	l.saw(record.HolderIdentity)
	return &record, raw, nil
}

func (l *endpointsLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	l.latest = &v1.Endpoints{ObjectMeta: metav1.ObjectMeta{Namespace: lockNamespace, Name: lockName}} //nolint:staticcheck // as above
	return l.write(ctx, record, true)
}

func (l *endpointsLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	// Without a resource version, the update would overwrite whoever holds the lock.
	if l.latest == nil || l.latest.ResourceVersion == "" {
		return errors.New("the lock has not been read yet")
	}
	return l.write(ctx, record, false)
}

func (l *endpointsLock) write(ctx context.Context, record resourcelock.LeaderElectionRecord, create bool) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	raw, err := json.Marshal(record)
	if err != nil {
		return err
	}
	endpoints := l.latest.DeepCopy()
	metav1.SetMetaDataAnnotation(&endpoints.ObjectMeta, resourcelock.LeaderElectionRecordAnnotationKey, string(raw))
	began := time.Now()
	if create {
		endpoints, err = l.client.Create(ctx, endpoints, metav1.CreateOptions{})
	} else {
		endpoints, err = l.client.Update(ctx, endpoints, metav1.UpdateOptions{})
	}
	if err != nil {
		return err
	}
	l.latest = endpoints
	if record.HolderIdentity == l.identity {
		l.wrote(began)
	}
	return nil
}

func (l *endpointsLock) RecordEvent(string) {}

func (l *endpointsLock) Identity() string { return l.identity }

func (l *endpointsLock) Describe() string { return lockNamespace + "/" + lockName }
