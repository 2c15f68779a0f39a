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
	// The claim is refused, or cannot get its volume yet. Also on a VolumeSnapshot.
	ReasonProvisioningFailed = "ProvisioningFailed"
	// A setting of the claim or its class has no effect, or the requests in a root exceed its free space.
	ReasonSettingIgnored = "SettingIgnored"
	// The claim asks for more than the whole disk. It still binds.
	ReasonLargerThanDisk = "LargerThanDisk"
	// The volume went to a cordoned or tainted node, because no other node was working.
	ReasonRestrictedNode = "RestrictedNode"

	// The volume cannot be expanded. It keeps its size and its data.
	ReasonResizeFailed = "VolumeResizeFailed"
	// On a PV or a VolumeSnapshot, whose data cannot be reclaimed.
	ReasonFailedDelete = "VolumeFailedDelete"
	// On a PV, whose trash was purged before its default hour had passed.
	ReasonPurgedEarly = "TrashPurgedEarly"
	// The volume's directory is not at its path.
	ReasonDirectoryMissing = "DirectoryMissing"
	// The PV points at another volume's directory. Both claims get it.
	ReasonVolumeConflict = "VolumeConflict"
	// The volume's record is damaged, or has a newer format.
	ReasonRecordUnreadable = "RecordUnreadable"
	// The root is not the one in which the volume was created. Also on a Node that lacks the shared root.
	ReasonRootChanged = "RootChanged"
	// An operation on the root has run for 15 seconds. Also on the Node.
	ReasonRootUnresponsive = "RootUnresponsive"
	// The volume's Node has been missing for two minutes. On the PV, if that is not Bound.
	ReasonNodeGone = "NodeGone"
	// A directory volume uses more than its claim requests. It recurs once the request has been 10% above the use.
	ReasonOverRequest = "OverRequest"
	// 90% of the bytes or inodes of the disk, or of a sized volume, are used. It recurs once the use has been
	// below 85%.
	ReasonDiskNearlyFull   = "DiskNearlyFull"
	ReasonVolumeNearlyFull = "VolumeNearlyFull"
	// A sized volume's image is damaged or was replaced, or its mount point has files.
	ReasonCannotMount = "CannotMount"
	// Other files have taken the space that was reserved for a sized volume.
	ReasonReservationLost = "ReservationLost"
)

// The reasons of our Normal events.
const (
	// Normal. Work on a new volume has begun.
	ReasonProvisioning = "Provisioning"
	ReasonCloning      = "Cloning"
	// Normal. The claim has got its data back, or its volume was moved.
	ReasonRestored = "Restored"
	ReasonMoved    = "Moved"
	// Normal. A command has replaced the volume's contents.
	ReasonRolledBack = "RolledBack"
)

const (
	// On a Warning event, its code and the two parts of its message.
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

// Subject is what an event is about.
type Subject interface{ Ref() *v1.ObjectReference }

// WarnOnce is Warn, except that it sends nothing if the object was recently warned of the same problem.
func (e *Events) WarnOnce(object Subject, reason string, problem error) (sent bool) {
	key := string(object.Ref().UID) + " " + reason
	if last, _ := e.warned.Get(key); last == problem.Error() {
		return false
	}
	e.warned.Set(key, problem.Error(), renewAfter)
	e.Warn(object, reason, problem)
	return true
}

// Warn sends a Warning event. Repeats of a problem raise the count of one event.
func (e *Events) Warn(object Subject, reason string, problem error) {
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
func (e *Events) Inform(object Subject, reason, message string) {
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
