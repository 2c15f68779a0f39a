package volume

import (
	"cmp"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
)

// Manifests are written without seeing the cluster, so they leave it to the leader to mark a default class.
const (
	// AnnDefaultWish is on the class that the manifests want as the default. With WishIfNone it gives way to any other
	// default. With WishAlways the manifests have marked it themselves.
	AnnDefaultWish = "storage-provisioner/make-default"
	// AnnDefaultWishSeen is the wish that the leader has acted on, so that it acts once and a user's change stays.
	AnnDefaultWishSeen = "storage-provisioner/make-default-seen"

	WishIfNone = "if-none"
	WishAlways = "always"
)

// WaitsForPod reports whether a class leaves the choice of node to the scheduler.
func WaitsForPod(class *storagev1.StorageClass) bool {
	return class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer
}

// DefaultMarks returns the annotations by which a class is marked as the default.
func DefaultMarks(class *storagev1.StorageClass) []string {
	return slices.DeleteFunc([]string{AnnDefault, AnnBetaDefault}, func(mark string) bool { return class.Annotations[mark] != "true" })
}

// IsDefault reports whether a class has either of the marks of a default class.
func IsDefault(class *storagev1.StorageClass) bool { return len(DefaultMarks(class)) > 0 }

// DefaultClass picks as Kubernetes does: the newest marked class, then the first by name.
// It returns nil if none is marked.
func DefaultClass(classes []*storagev1.StorageClass) *storagev1.StorageClass {
	marked := slices.DeleteFunc(slices.Clone(classes), func(class *storagev1.StorageClass) bool {
		return !IsDefault(class)
	})
	if len(marked) == 0 {
		return nil
	}
	return slices.MinFunc(marked, func(a, b *storagev1.StorageClass) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
}
