package kube

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/kubernetes/scheme"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// The reasons of our Warning events.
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
	ReasonVolumeConflict     = "VolumeConflict"
	ReasonSettingIgnored     = "SettingIgnored"
	ReasonRootUnresponsive   = "RootUnresponsive"
	ReasonCannotMount        = "CannotMount"
	ReasonReservationLost    = "ReservationLost"
	ReasonVolumeNearlyFull   = "VolumeNearlyFull"
)

// The reasons of our Normal events. The first is the library's.
const (
	ReasonProvisioning = "Provisioning"
	ReasonCloning      = "Cloning"
	ReasonRestored     = "Restored"
	ReasonMoved        = "Moved"
	ReasonRolledBack   = "RolledBack"
)

// The annotations in which our Warning events carry their Problem.
const (
	annCode  = "storage-provisioner/code"
	annCause = "storage-provisioner/cause"
	annCure  = "storage-provisioner/cure"
)

// renewAfter keeps the warning about a lasting problem visible: the API server drops events after an hour.
const renewAfter = 30 * time.Minute

// Events sends events about claims, PVs and nodes.
type Events struct {
	recorder record.EventRecorder
	warned   *cache.Expiring // the last Problem of each object and reason
}

// NewEvents sends events through recorder.
func NewEvents(recorder record.EventRecorder) *Events { return &Events{recorder, cache.NewExpiring()} }

// NewRecorder logs events and sends them to the API server until ctx ends, with node as their source.
func NewRecorder(ctx context.Context, client corev1.EventsGetter, node string) record.EventRecorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartStructuredLogging(0)
	broadcaster.StartRecordingToSink(&corev1.EventSinkImpl{Interface: client.Events(v1.NamespaceAll)})
	return broadcaster.NewRecorder(scheme.Scheme, v1.EventSource{Component: "storage-provisioner", Host: node})
}

// WarnOnce is Warn, except that it sends nothing if the object was recently warned of the same problem.
func (e *Events) WarnOnce(object volume.Meta, reason string, problem error) (sent bool) {
	key := string(object.UID) + " " + reason
	if last, _ := e.warned.Get(key); last == problem.Error() {
		return false
	}
	e.warned.Set(key, problem.Error(), renewAfter)
	e.Warn(object, reason, problem)
	return true
}

// Warn sends a Warning event. Repeats of a problem raise the count of one event.
func (e *Events) Warn(object volume.Meta, reason string, problem error) {
	e.warn(object.Ref(), reason, problem)
}

// WarnNode is Warn for a Node. Like the kubelet it gives the name as the UID, which `kubectl describe node` accepts.
func (e *Events) WarnNode(name, reason string, problem error) {
	e.warn(&v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: name, UID: types.UID(name)}, reason, problem)
}

func (e *Events) warn(object *v1.ObjectReference, reason string, problem error) {
	p := volume.AsProblem(problem)
	annotations := map[string]string{annCode: string(p.Code), annCause: p.Cause, annCure: p.Cure}
	e.recorder.AnnotatedEventf(object, annotations, v1.EventTypeWarning, reason, "%v", p)
}

// Inform sends a Normal event.
func (e *Events) Inform(object volume.Meta, reason, message string) {
	e.recorder.Event(object.Ref(), v1.EventTypeNormal, reason, message)
}

// ProblemOf returns the Problem that an event reports. For an event of another program,
// the code is CodeUnknown, the cause is the whole message and there is no cure.
func ProblemOf(event *v1.Event) volume.Problem {
	if code := event.Annotations[annCode]; code != "" {
		return volume.Problem{
			Code: volume.Code(code), Cause: event.Annotations[annCause], Cure: event.Annotations[annCure],
		}
	}
	return volume.Problem{Code: volume.CodeUnknown, Cause: event.Message}
}
