// Package snapshot has the fields that we use of Kubernetes' VolumeSnapshot API, and the rules by which its objects
// belong together. The API's own client would link client-go's discovery, and with that every API group.
package snapshot

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// GroupVersion is that of the API.
var GroupVersion = schema.GroupVersion{Group: volume.SnapshotGroup, Version: "v1"}

// The resources of the API.
const (
	Snapshots = "volumesnapshots"
	Contents  = "volumesnapshotcontents"
	Classes   = "volumesnapshotclasses"
)

// ApplyCRDs is the command that adds the API to a cluster.
const ApplyCRDs = "kubectl apply -k 'https://github.com/kubernetes-csi/external-snapshotter/client/config/crd?ref=v8.6.0'"

// AddToScheme lets a client decode the objects.
func AddToScheme(s *runtime.Scheme) {
	s.AddKnownTypes(GroupVersion, &VolumeSnapshot{}, &VolumeSnapshotContent{}, &VolumeSnapshotClass{})
	s.AddKnownTypeWithName(GroupVersion.WithKind("VolumeSnapshotList"), &List[VolumeSnapshot]{})
	s.AddKnownTypeWithName(GroupVersion.WithKind("VolumeSnapshotContentList"), &List[VolumeSnapshotContent]{})
	s.AddKnownTypeWithName(GroupVersion.WithKind("VolumeSnapshotClassList"), &List[VolumeSnapshotClass]{})
	metav1.AddToGroupVersion(s, GroupVersion)
}

// Header is what each object begins with.
type Header struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`
}

// VolumeSnapshot is a user's request for a snapshot of a claim, or for a content that exists already.
type VolumeSnapshot struct {
	Header
	Spec struct {
		Source struct {
			Claim   string `json:"persistentVolumeClaimName"`
			Content string `json:"volumeSnapshotContentName"`
		} `json:"source"`
		Class string `json:"volumeSnapshotClassName"`
	} `json:"spec"`
	Status Status `json:"status"`
}

// Status is that of a VolumeSnapshot.
type Status struct {
	Outcome
	Content string            `json:"boundVolumeSnapshotContentName,omitempty"`
	Time    metav1.Time       `json:"creationTime,omitzero"`
	Size    resource.Quantity `json:"restoreSize,omitzero"`
}

// Outcome is the part of a status that a snapshot and its content share. As a patch, it removes an earlier error.
type Outcome struct {
	Ready bool   `json:"readyToUse"`
	Error *Error `json:"error"`
}

// Error says why a snapshot is not ready.
type Error struct {
	Time    metav1.Time `json:"time"`
	Message string      `json:"message"`
}

// VolumeSnapshotContent stands for a snapshot's data, as a PV does for a claim's.
type VolumeSnapshotContent struct {
	Header
	Spec struct {
		Driver     string                           `json:"driver"`
		Policy     v1.PersistentVolumeReclaimPolicy `json:"deletionPolicy"`
		Class      string                           `json:"volumeSnapshotClassName,omitempty"`
		VolumeMode v1.PersistentVolumeMode          `json:"sourceVolumeMode,omitempty"`
		Snapshot   v1.ObjectReference               `json:"volumeSnapshotRef"`
		// Exactly one is set. The first is the source's PV, or its claim's namespace/name if that was not Bound yet.
		// The second is as DataKey gives it.
		Source struct {
			Volume   string `json:"volumeHandle,omitempty"`
			Snapshot string `json:"snapshotHandle,omitempty"`
		} `json:"source"`
	} `json:"spec"`
	Status ContentStatus `json:"status,omitzero"`
}

// ContentStatus is that of a VolumeSnapshotContent.
type ContentStatus struct {
	Outcome
	Handle string `json:"snapshotHandle,omitempty"` // set once the claim that holds the data has existed
	Time   int64  `json:"creationTime,omitempty"`   // in nanoseconds
	Size   int64  `json:"restoreSize,omitempty"`
}

// VolumeSnapshotClass says how snapshots are taken and deleted.
type VolumeSnapshotClass struct {
	Header
	Driver     string                           `json:"driver"`
	Policy     v1.PersistentVolumeReclaimPolicy `json:"deletionPolicy"`
	Parameters map[string]string                `json:"parameters,omitempty"`
}

// List is a list of any of the kinds.
type List[T any] struct {
	metav1.TypeMeta
	metav1.ListMeta `json:"metadata"`
	Items           []T `json:"items"`
}

// DeepCopyObject implements runtime.Object. A shallow copy is enough for a value that never changes.
func (s *VolumeSnapshot) DeepCopyObject() runtime.Object { return new(*s) }

// DeepCopyObject implements runtime.Object.
func (c *VolumeSnapshotContent) DeepCopyObject() runtime.Object { return new(*c) }

// DeepCopyObject implements runtime.Object.
func (c *VolumeSnapshotClass) DeepCopyObject() runtime.Object { return new(*c) }

// DeepCopyObject implements runtime.Object.
func (l *List[T]) DeepCopyObject() runtime.Object { return new(*l) }
