package kube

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

// The reasons of our warnings. The provisioner library uses the first two as well.
const (
	ReasonProvisioningFailed = "ProvisioningFailed"
	ReasonFailedDelete       = "VolumeFailedDelete"
	ReasonDirectoryMissing   = "DirectoryMissing"
	ReasonRootChanged        = "RootChanged"
	ReasonLargerThanDisk     = "LargerThanDisk"
	ReasonResizeFailed       = "VolumeResizeFailed"
	ReasonRestrictedNode     = "RestrictedNode"
	ReasonNodeGone           = "NodeGone"
	ReasonOverRequest        = "OverRequest"
	ReasonDiskNearlyFull     = "DiskNearlyFull"
	ReasonPurgedEarly        = "TrashPurgedEarly"
	ReasonRecordUnreadable   = "RecordUnreadable"
)

// The reasons of our Normal events. The first is the library's.
const (
	ReasonProvisioning = "Provisioning"
	ReasonCloning      = "Cloning"
	ReasonRestored     = "Restored"
)

// renewAfter keeps a standing warning in sight: the API server drops events after an hour.
const renewAfter = 30 * time.Minute

// Events sends each warning once, however often its cause is met.
type Events struct {
	broadcaster record.EventBroadcaster
	recorder    record.EventRecorder

	mu   sync.Mutex
	sent map[types.UID]warning
}

type warning struct {
	message string
	at      time.Time
}

// NewEvents names node as the source of each event.
func NewEvents(client corev1.EventsGetter, node string) *Events {
	broadcaster := record.NewBroadcaster()
	broadcaster.StartStructuredLogging(0)
	broadcaster.StartRecordingToSink(&corev1.EventSinkImpl{Interface: client.Events(v1.NamespaceAll)})
	recorder := broadcaster.NewRecorder(scheme.Scheme, v1.EventSource{Component: "storage-provisioner", Host: node})
	return &Events{broadcaster: broadcaster, recorder: recorder, sent: map[types.UID]warning{}}
}

// Warn is silent, and reports false, if the object's last warning was the same and recent.
func (e *Events) Warn(object runtime.Object, uid types.UID, reason, message string) (sent bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if last := e.sent[uid]; last.message == message && time.Since(last.at) <= renewAfter {
		return false
	}
	e.sent[uid] = warning{message, time.Now()}
	e.WarnNow(object, reason, message)
	return true
}

// WarnNow is for a caller that keeps its own account of what it has said.
func (e *Events) WarnNow(object runtime.Object, reason, message string) {
	e.recorder.Event(object, v1.EventTypeWarning, reason, message)
}

// Tell sends a Normal event.
func (e *Events) Tell(object runtime.Object, reason, message string) {
	e.recorder.Event(object, v1.EventTypeNormal, reason, message)
}

// Forget is for an object that is gone, or whose trouble is over.
func (e *Events) Forget(uid types.UID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.sent, uid)
}

// Close drops the events that have not been sent.
func (e *Events) Close() { e.broadcaster.Shutdown() }
