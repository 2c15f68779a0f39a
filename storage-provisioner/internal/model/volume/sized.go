package volume

import (
	"cmp"
	"errors"
	"math"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

const (
	// SizedData is where the files of a sized volume are, below the volume's directory. It exists
	// only while the image is mounted, so a pod cannot write to the node's disk instead.
	SizedData = "/mount/data"
	// DeviceFolder has a link for each raw block volume, named for its PV. A reboot clears it.
	DeviceFolder = "/dev/storage-provisioner"

	mebibyte = 1 << 20
	// maxImageSize is beyond any disk, and keeps sums of sizes from overflowing.
	maxImageSize = 1 << 60
)

// smallestImage has the least size for each value of Image.FSType.
var smallestImage = map[string]int64{"": mebibyte, "ext4": 16 * mebibyte, "xfs": 300 * mebibyte}

// Image describes the file that holds a sized volume. The zero Image stands for a directory volume.
type Image struct {
	Size   int64  `json:"size"`
	FSType string `json:"fsType,omitempty"` // empty for a raw block volume
	Sparse bool   `json:"sparse,omitempty"` // its room is not reserved
}

// IsBlock reports whether the image is a raw block volume.
func (i Image) IsBlock() bool { return i.Size > 0 && i.FSType == "" }

// Kind names the kind of volume in a message. Data can be restored only into a volume of its own kind.
func (i Image) Kind() string {
	switch {
	case i.Size == 0:
		return "directory volume"
	case i.IsBlock():
		return "raw block volume"
	}
	return "sized volume"
}

// Resized returns the image at the size that meets a request: whole mebibytes, and at least the filesystem's minimum.
func (i Image) Resized(request resource.Quantity) Image {
	size := min(Bytes(request), maxImageSize)
	i.Size = max(smallestImage[i.FSType], (size+mebibyte-1)/mebibyte*mebibyte)
	return i
}

// Capacity returns the image's size as a PV gives it.
func (i Image) Capacity() resource.Quantity { return *resource.NewQuantity(i.Size, resource.BinarySI) }

// IsSized reports whether a class makes sized volumes.
func IsSized(class *storagev1.StorageClass) bool { return class.Provisioner == SizedProvisioner }

// IsBlock reports whether a claim asks for a raw block volume.
func IsBlock(claim *v1.PersistentVolumeClaim) bool {
	return ptr.Deref(claim.Spec.VolumeMode, "") == v1.PersistentVolumeBlock
}

// ImageFor returns the image that a claim of a class asks for. It is the zero Image unless the class is sized.
func ImageFor(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) Image {
	if !IsSized(class) {
		return Image{}
	}
	p := parseParameters(class, Node{})
	image := Image{FSType: cmp.Or(p.fsType, "ext4"), Sparse: p.sparse}
	if IsBlock(claim) {
		image.FSType = ""
	}
	return image.Resized(*Requested(claim))
}

func parseFSType(value string) (string, error) {
	if fsType := text.Fold(value); fsType != "" && smallestImage[fsType] > 0 {
		return fsType, nil
	}
	return "", errors.New("which must be ext4 or xfs")
}

// sizedProblem refuses a sized class on an agent that cannot make sized volumes.
func (r Request) sizedProblem() error {
	switch {
	case !IsSized(r.class):
	case r.node.DirectoriesOnly:
		return Problemf(CodeSizedVolumesOff,
			"The class %q creates sized volumes, which need the full addon with a privileged pod.", r.class.Name).
			WithCure("Run `storage-provisioner install --sized-volumes`. On minikube, run `minikube addons disable storage-provisioner` first. Otherwise, create the claim again with another class.")
	case r.node.Hostname() == "":
		return Problemf(CodeNoSuitableNode,
			"The node affinity of a sized volume uses the label %s, which node %s does not have.",
			v1.LabelHostname, r.node.Name).
			WithCure("Add that label to the node.")
	}
	return nil
}

// ignoredForBlock returns a Problem that names the class's settings which only a filesystem can have, or nil.
func (r Request) ignoredForBlock() error {
	var names []string
	for i, isSet := range []bool{
		r.fsType != "", r.mode != defaultMode, r.uid != -1, r.gid != -1, len(r.mountOptions) > 0,
	} {
		if isSet && IsBlock(r.claim) {
			names = append(names, []string{"fsType", "mode", "uid", "gid", "mountOptions"}[i])
		}
	}
	if names == nil {
		return nil
	}
	return Problemf(CodeSettingIgnored,
		"A raw block volume has no filesystem, so the provisioner ignores the class's %s.", strings.Join(names, ", ")).
		WithCure("To stop this warning, use a sized class without those settings.")
}

// SetImage makes a PV from Request.PV describe a sized volume. The zero Image changes nothing.
func SetImage(pv *v1.PersistentVolume, image Image) {
	if image.Size == 0 {
		return
	}
	pv.Spec.Capacity[v1.ResourceStorage] = image.Capacity()
	if !image.IsBlock() {
		pv.Spec.Local.Path += SizedData
		return
	}
	pv.Annotations[AnnDirectory] = pv.Spec.Local.Path
	pv.Spec.Local.Path = DeviceFolder + "/" + pv.Name
	pv.Spec.VolumeMode, pv.Spec.MountOptions = new(v1.PersistentVolumeBlock), nil
}

// Bytes returns a size, or the largest int64 for a size such as 1e30, for which Quantity.Value overflows.
func Bytes(size resource.Quantity) int64 {
	if size.AsApproximateFloat64() >= math.MaxInt64 {
		return math.MaxInt64
	}
	return size.Value()
}

// AddBytes adds two sizes that are not negative, and stops at the largest int64.
func AddBytes(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }

// OvercommitCure is the cure for requests that together exceed the free space.
const OvercommitCure = "Sizes are not enforced for directory volumes and no space is reserved, so writes to any of these volumes fail when the disk is full. " +
	"Free some space, use a larger disk, or request less storage."
