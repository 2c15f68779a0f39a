//go:build linux

package agent

import (
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
)

// The library uses the first two as well, for the errors that Provision and Delete return.
const (
	reasonProvisioningFailed = "ProvisioningFailed"
	reasonFailedDelete       = "VolumeFailedDelete"
	reasonDirectoryMissing   = "DirectoryMissing"
	reasonRootChanged        = "RootChanged"
)

// renewAfter keeps a standing warning in sight: the API server drops events after an hour.
const renewAfter = 30 * time.Minute

// events sends each warning once, however often its cause is met.
type events struct {
	broadcaster record.EventBroadcaster
	recorder    record.EventRecorder

	mu   sync.Mutex
	sent map[types.UID]warning
}

type warning struct {
	message string
	at      time.Time
}

func newEvents(client corev1.EventsGetter, node string) *events {
	broadcaster := record.NewBroadcaster()
	broadcaster.StartStructuredLogging(0)
	broadcaster.StartRecordingToSink(&corev1.EventSinkImpl{Interface: client.Events(v1.NamespaceAll)})
	recorder := broadcaster.NewRecorder(scheme.Scheme, v1.EventSource{Component: "storage-provisioner", Host: node})
	return &events{broadcaster: broadcaster, recorder: recorder, sent: map[types.UID]warning{}}
}

func (e *events) warn(object runtime.Object, uid types.UID, reason, message string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if last := e.sent[uid]; last.message != message || time.Since(last.at) > renewAfter {
		e.sent[uid] = warning{message, time.Now()}
		e.recorder.Event(object, v1.EventTypeWarning, reason, message)
	}
}

func (e *events) forget(uid types.UID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.sent, uid)
}

func (e *events) close() { e.broadcaster.Shutdown() }
