package volumes

import (
	"cmp"
	"fmt"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const installSized = "run `storage-provisioner install --sized-volumes`"

func isSized(left protocol.Located) bool { return left.Image.Size > 0 }

// makesKindOf reports whether a class is ours and makes volumes of a leftover's kind. Restoring converts nothing.
func (s state) makesKindOf(class *storagev1.StorageClass, left protocol.Located) bool {
	return s.serves(class) && volume.IsSized(class) == isSized(left) && s.Setup.IsSharedClass(class) == left.Shared
}

// fallbackClass returns one of our classes that can take a leftover, or "".
func (s state) fallbackClass(left protocol.Located) string {
	ours := placement.Filter(s.Classes, func(class *storagev1.StorageClass) bool { return s.makesKindOf(class, left) })
	if ours == nil {
		return ""
	}
	return cmp.Or(volume.DefaultClass(ours), ours[0]).Name
}

// classAdvice says how to get a class that can take a leftover.
func (s state) classAdvice(left protocol.Located) string {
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

// checkClass fails unless the agent would give a restoration's data to a claim of a class.
func (s state) checkClass(r restoration, class *storagev1.StorageClass) error {
	lock, node := s.StockLock(), volume.Node{Setup: s.Setup, Roots: s.Agents.On(r.Node).Paths()}
	switch advice, yielded := s.classAdvice(r.Located), s.CheckNotYielded(class); {
	case !s.serves(class):
		return fmt.Errorf(
			"the class %s of %s belongs to %s, which would create an empty volume; name a class of storage-provisioner with --class",
			class.Name, r.Volume, text.Quote(class.Provisioner))
	case yielded != nil:
		return yielded
	case s.Setup.IsSharedClass(class) != r.Shared:
		return fmt.Errorf(
			"%s cannot be restored with the class %s. %s Instead, %s, or export it and import it with --class %[2]s",
			r.Volume, class.Name, volume.CrossesSharedRoot(r.Shared).Cause, advice)
	case !s.makesKindOf(class, r.Located):
		if !r.Image.IsBlock() {
			advice += "; to convert the volume afterwards, clone the restored claim into the class " + class.Name
		}
		return fmt.Errorf("%s is a %s, but the class %s creates %ss; %s",
			r.Volume, r.Image.Kind(), class.Name, volume.ImageFor(r.claim, class).Kind(), advice)
	case class.Provisioner == volume.MinikubeProvisioner && s.Held(lock) && protocol.IsOtherProvisioner(lock.Holder):
		return fmt.Errorf(
			"minikube's built-in provisioner is handling the class %s, and would not restore %s; stop that provisioner, or name another class with --class",
			class.Name, r.Volume)
	case r.exists, r.Shared, node.Roots == nil:
		return nil
	}
	return r.CheckRoot(node.Roots[0], class.Name, node.RootFor(class))
}
