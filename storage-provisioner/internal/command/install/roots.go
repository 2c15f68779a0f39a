package install

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// chooseRoots returns the roots to install with. It keeps every root that holds a PV, because that PV could not be
// reclaimed otherwise.
func (s *state) chooseRoots(given []string) (roots, notes []string, err error) {
	installed := manifest.RootsIn(s.installedArgs())
	switch previous := s.previousRoot(); {
	case len(given) > 0:
		roots = slices.Clone(given)
	case len(installed) > 0:
		roots = installed
	case s.isMinikube():
		roots, notes = []string{volume.MinikubeRoot}, []string{"This is minikube, so the root stays where minikube keeps volumes."}
	case previous != "":
		roots, notes = []string{previous}, []string{"The root stays where the existing volumes are."}
	default:
		roots = []string{volume.AddonRoot}
	}
	for _, pv := range s.Volumes {
		root := s.rootOf(pv)
		if root == "" || slices.Contains(roots, root) {
			continue
		}
		roots = append(roots, root)
		if _, err := volume.CleanRoots(roots); err != nil {
			return nil, nil, fmt.Errorf("PV %s lies in a root that has to stay, but %w", pv.Name, err)
		}
		notes = append(notes, fmt.Sprintf("The root %s is served as well, since PV %s is in it.", root, pv.Name))
	}
	for _, name := range slices.Sorted(maps.Keys(s.Setup.ClassRoots)) {
		if root := s.Setup.ClassRoots[name]; slices.Contains(installed, root) && !slices.Contains(roots, root) {
			roots, notes = append(roots, root), append(notes, fmt.Sprintf("The root %s is served as well, since --class-root gives it to %s.", root, name))
		}
	}
	roots, err = volume.CleanRoots(roots)
	return roots, notes, err
}

// previousRoot returns the root of the newest PV that an earlier installation created in our classes, or "".
func (s *state) previousRoot() string {
	newest := &v1.PersistentVolume{}
	for _, pv := range s.Volumes {
		if volume.RootID(pv) != "" && volume.IsOurName(volume.Provisioner(pv)) && s.rootOf(pv) != "" && slices.Contains(ourClasses, pv.Spec.StorageClassName) && pv.CreationTimestamp.After(newest.CreationTimestamp.Time) {
			newest = pv
		}
	}
	return s.rootOf(newest)
}

// rootOf returns the root of its node that holds a PV, or "" if that is unknown or we do not serve the PV.
func (s *state) rootOf(pv *v1.PersistentVolume) string {
	if !s.Setup.ServesPV(pv) || pv.Annotations[volume.AnnShared] != "" {
		return ""
	}
	if root := pv.Annotations[volume.AnnRoot]; root != "" {
		return volume.RootOf([]string{root}, volume.Dir(pv))
	}
	return volume.RootOf([]string{volume.MinikubeRoot}, volume.Dir(pv))
}
