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
	if class := s.fallbackClass(left); class != "" {
		return "restore it with --class " + class
	}
	return "restore it with a --class for its kind of volume, which `storage-provisioner install` creates, if need be with --sized-volumes or --shared-root"
}

// checkServes fails unless a new claim of a class would get the data that it asks for. Another provisioner would create
// an empty volume. cure is a clause.
func (s state) checkServes(name, cure string) error {
	class := s.Class(name)
	if !s.serves(class) {
		return fmt.Errorf("the class %s does not exist, or belongs to another provisioner; %s", text.Quote(name), cure)
	}
	return s.CheckNotYielded(class)
}

// checkClass fails unless the agent would give a restoration's data to a claim of a class.
func (s state) checkClass(r restoration, class *storagev1.StorageClass) error {
	lock, node := s.StockLock, volume.Node{Setup: s.Setup, Roots: s.Agents.On(r.Node).Paths()}
	advice := s.classAdvice(r.Located)
	switch err := s.checkServes(class.Name, advice); {
	case err != nil:
		return err
	case !s.makesKindOf(class, r.Located):
		return fmt.Errorf(
			"%s is a %s %s, and the class %s does not create such volumes; %s, or export it and import it with --class %[4]s",
			r.Volume, r.Image.Kind(), where(r.Located), class.Name, advice)
	case class.Provisioner == volume.MinikubeProvisioner && s.Held(lock) && protocol.IsOtherProvisioner(lock.Holder):
		return fmt.Errorf(
			"minikube's built-in provisioner is handling the class %s, and would not restore %s; stop that provisioner, or name another class with --class",
			class.Name, r.Volume)
	case r.exists, r.Shared, node.Roots == nil:
		return nil
	}
	return r.CheckRoot(node.Roots[0], class.Name, node.RootFor(class))
}
