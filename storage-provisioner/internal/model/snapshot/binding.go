package snapshot

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// prefix and a snapshot's UID make the name of its content, which is the only name that Kubernetes' snapshot
// controller accepts. The claim that holds the data has the same name.
const prefix = "snapcontent-"

// ContentName returns the name of the content that the snapshot has, or is to get.
func (s *VolumeSnapshot) ContentName() string {
	return cmp.Or(s.Spec.Source.Content, prefix+string(s.UID))
}

// SourceKey returns the namespace/name of the claim to copy. It has no name if the snapshot names a content.
func (s *VolumeSnapshot) SourceKey() string { return s.Namespace + "/" + s.Spec.Source.Claim }

// Ref returns the reference that a content or an event needs.
func (s *VolumeSnapshot) Ref() *v1.ObjectReference {
	return &v1.ObjectReference{
		APIVersion: GroupVersion.String(), Kind: volume.SnapshotKind, Namespace: s.Namespace, Name: s.Name, UID: s.UID,
	}
}

// NewContent returns a snapshot's content, without its driver and its policy.
func (s *VolumeSnapshot) NewContent() *VolumeSnapshotContent {
	c := &VolumeSnapshotContent{}
	c.Name, c.Finalizers = s.ContentName(), []string{volume.Finalizer}
	if c.Spec.Snapshot, c.Spec.Class = *s.Ref(), s.Spec.Class; s.Spec.Source.Claim != "" {
		c.Spec.Source.Volume = s.SourceKey()
	} else {
		c.Spec.Source.Snapshot = s.Namespace + "/" + c.Name
	}
	return c
}

// DataKey returns the namespace/name of the claim that holds the data. It returns "" if the handle names a claim of
// another namespace than the snapshot's, or one that was not created for a content.
func (c *VolumeSnapshotContent) DataKey() string {
	namespace := c.Spec.Snapshot.Namespace + "/"
	if key := cmp.Or(c.Spec.Source.Snapshot, c.Status.Handle, namespace+c.Name); strings.HasPrefix(key,
		namespace+prefix) {
		return key
	}
	return ""
}

// Binds reports whether the content and a snapshot, which may be nil, name each other.
func (c *VolumeSnapshotContent) Binds(s *VolumeSnapshot) bool {
	ref := c.Spec.Snapshot
	return s != nil && ref.Namespace == s.Namespace && ref.Name == s.Name && cmp.Or(ref.UID, s.UID) == s.UID &&
		c.Name == s.ContentName() && (c.Spec.Source.Volume == "") == (s.Spec.Source.Claim == "")
}

// MayPassTo reports whether a snapshot may have the data that a deleted snapshot's content has retained.
func (c *VolumeSnapshotContent) MayPassTo(s *VolumeSnapshot) bool {
	return c.Spec.Policy == v1.PersistentVolumeReclaimRetain && c.DataKey() == s.Namespace+"/"+s.Spec.Source.Content
}

// OtherFinalizers returns an object's finalizers without those that a driver removes. Kubernetes' snapshot controller
// adds the second to a content.
func OtherFinalizers(object metav1.Object) []string {
	return slices.DeleteFunc(slices.Clone(object.GetFinalizers()), func(name string) bool {
		return name == volume.Finalizer ||
			name == "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"
	})
}

// AnnDefault marks the class that a snapshot gets if it names none.
const AnnDefault = "snapshot.storage.kubernetes.io/is-default-class"

// DefaultClass returns the newest default class of a provisioner name, or nil.
func DefaultClass(classes []*VolumeSnapshotClass, driver string) (best *VolumeSnapshotClass) {
	for _, class := range classes {
		if class.Driver == driver && class.Annotations[AnnDefault] == "true" &&
			(best == nil || best.CreationTimestamp.Before(&class.CreationTimestamp)) {
			best = class
		}
	}
	return best
}
