package volumes

import (
	"cmp"
	"fmt"
	"slices"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const installSized = "run `storage-provisioner install --sized-volumes`"

func isSized(left protocol.Leftover) bool { return left.Image.Size > 0 }

// makesKindOf reports whether a class is ours and makes volumes of a leftover's kind. Restoring converts nothing.
func (s state) makesKindOf(class *storagev1.StorageClass, left protocol.Leftover) bool {
	return s.Setup.Serves(class.Provisioner) && volume.IsSized(class) == isSized(left) && s.Setup.IsSharedClass(class) == left.Shared
}

// fallbackClass returns one of our classes that can take a leftover, or "".
func (s state) fallbackClass(left protocol.Leftover) string {
	ours := slices.DeleteFunc(slices.Clone(s.Classes), func(class *storagev1.StorageClass) bool { return !s.makesKindOf(class, left) })
	if len(ours) == 0 {
		return ""
	}
	return cmp.Or(volume.DefaultClass(ours), ours[0]).Name
}

// classAdvice says how to get a class that can take a leftover.
func (s state) classAdvice(left protocol.Leftover) string {
	switch class := s.fallbackClass(left); {
	case class != "":
		return "restore it with --class " + class
	case left.Shared:
		return "restore it with a --class whose provisioner is " + volume.SharedProvisioner
	case isSized(left):
		return installSized + " and restore it with --class sized"
	}
	return "restore it with a --class whose provisioner is " + volume.LocalProvisioner
}

// otherKind returns the error for a class of ours that cannot take a leftover.
func (s state) otherKind(left protocol.Leftover, class *storagev1.StorageClass) error {
	makes, advice := "directory volumes", s.classAdvice(left)
	if left.Shared {
		return fmt.Errorf("%s is in the shared root, but the volumes of the class %s are not; %s", left.Volume, class.Name, advice)
	} else if s.Setup.IsSharedClass(class) {
		return fmt.Errorf("%s is on a node's own disk, but the volumes of the class %s are in the shared root; %s, or export it and import it with --class %[2]s", left.Volume, class.Name, advice)
	}
	if volume.IsSized(class) {
		makes = "sized volumes"
	}
	if !left.Image.IsBlock() {
		advice += "; to convert the volume afterwards, clone the restored claim into the class " + class.Name
	}
	return fmt.Errorf("%s is a %s, but the class %s creates %s; %s", left.Volume, left.Image.Kind(), class.Name, makes, advice)
}

// checkRoot is protocol.Leftover.CheckRoot for the roots that the leftover's node has listed.
func (s state) checkRoot(left protocol.Located, class *storagev1.StorageClass) error {
	node := volume.Node{Setup: s.Setup, Roots: s.Agents.On(left.Node).Paths()}
	if left.Shared || node.Roots == nil {
		return nil
	}
	return left.CheckRoot(node.Roots[0], class.Name, node.RootFor(class))
}
