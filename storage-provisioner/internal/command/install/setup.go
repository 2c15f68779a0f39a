package install

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// chooseSetup changes s.Setup from the installed one to the one that is wanted. It keeps a shared root that holds a PV.
func (s *state) chooseSetup(options Options) (notes []string, err error) {
	former := s.Setup
	s.Setup = volume.Setup{
		AlsoServe: slices.Clone(ptr.Deref(options.AlsoServe, former.AlsoServe)), SharedRoot: ptr.Deref(options.SharedRoot, former.SharedRoot), ClassRoots: map[string]string{},
	}
	if len(s.Setup.AlsoServe) > 0 || options.TakeOver {
		s.Setup.LocalPathNamespaces = slices.Clone(ptr.Deref(options.LocalPathNamespaces, former.LocalPathNamespaces))
	}
	s.chooseLocalPathNamespaces(options.TakeOver)
	for _, pv := range s.Volumes {
		switch root := cmp.Or(pv.Annotations[volume.AnnRoot], former.SharedRoot); {
		case !s.Setup.ServesPV(pv), !former.IsSharedPV(pv), root == s.Setup.SharedRoot:
		case s.Setup.SharedRoot == "" && options.SharedRoot == nil:
			s.Setup.SharedRoot, notes = root, append(notes, fmt.Sprintf("The shared root %s is served, since PV %s is in it.", root, pv.Name))
		default:
			return nil, fmt.Errorf("PV %s lies in the shared root %q, so that root has to stay, and nothing was changed; first export the volumes that you need from it, and delete their claims", pv.Name, root)
		}
	}
	if maps.Copy(s.Setup.ClassRoots, options.ClassRoots); options.ClassRoots != nil {
		return notes, nil
	}
	for name, root := range former.ClassRoots {
		if root == former.SharedRoot {
			root = s.Setup.SharedRoot
		}
		if root != "" && (s.Setup.Serves(name) || !former.Serves(name)) {
			s.Setup.ClassRoots[name] = root
		}
	}
	return notes, nil
}

// unusedNameNotes catches a typo in --also-serve, and a class's name in place of its provisioner's.
func (s *state) unusedNameNotes() (notes []string) {
	for _, name := range s.Setup.AlsoServe {
		if !slices.ContainsFunc(s.Classes, func(class *storagev1.StorageClass) bool { return class.Provisioner == name }) {
			notes = append(notes, fmt.Sprintf("No class has the provisioner %s, which --also-serve names. `kubectl get storageclass` shows the names.", name))
		}
	}
	return notes
}

// removeSharedObjects deletes what only a shared root needs, whoever applied it.
func (c *Cluster) removeSharedObjects(ctx context.Context, s *state, former volume.Setup) error {
	var lease *manifest.Object
	for _, object := range slices.Backward(manifest.SharedObjects(c.namespaces)) {
		if kind := object.GetKind(); kind == "Lease" {
			lease = object
		} else if kind != "StorageClass" || isOurClass(s.Class(object.GetName())) {
			if err := c.removeIfOurs(ctx, object); err != nil {
				return err
			}
		}
	}
	if former.SharedRoot != "" {
		time.Sleep(revokeDelay) // until then, an agent that is still running would create the Lease again
	}
	return c.removeIfOurs(ctx, lease)
}
