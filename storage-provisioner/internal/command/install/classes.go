package install

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// The values of Options.DefaultClass that are not a class's name.
const (
	Auto = "auto"
	None = "none"
)

// When install changes a class that it did not create, these annotations record how uninstall can undo the change.
const (
	annWasDefault       = "storage-provisioner/was-default" // the default-class annotations that the class had, or None
	annWasNotExpandable = "storage-provisioner/was-not-expandable"
)

var ourClasses = []string{protocol.StandardClass, protocol.LocalClass, protocol.SizedClass, protocol.SharedClass}

// classPatch changes an existing class. Most fields of a class are immutable, so an existing class is never applied
// whole.
type classPatch struct {
	class, description string
	patch              kube.Fields
}

func annotate(class *storagev1.StorageClass, description string, annotations kube.Fields) classPatch {
	return classPatch{class.Name, description, kube.Annotations(annotations)}
}

type classPlan struct {
	defaultClass string   // may be another provisioner's class; "" if there will be no default
	noDefault    bool     // the user has asked that none of our classes be the default
	usable       []string // the addon's classes that will be there, without those whose name another provisioner has
	removed      []string // our classes sized and shared, if they exist and are to be deleted
	patches      []classPatch
	notes        []string
}

// isOurClass reports whether a class is part of the addon. It checks the name too, because a user's copy of one of our
// classes has our label. class may be nil.
func isOurClass(class *storagev1.StorageClass) bool {
	return class != nil && protocol.HasLabel(class) && slices.Contains(ourClasses, class.Name) && isUsable(class, volume.Setup{})
}

// isUsable reports whether a class that has the name of one of ours can stand in for it.
func isUsable(class *storagev1.StorageClass, setup volume.Setup) bool {
	return setup.Serves(class.Provisioner) && (class.Name != protocol.SizedClass || volume.IsSized(class)) && (class.Name != protocol.SharedClass || setup.IsSharedClass(class))
}

// isOptional reports whether one of our classes comes only with a flag. Such a class becomes the default only when the user asks for that.
func isOptional(name string) bool { return name == protocol.SizedClass || name == protocol.SharedClass }

func allowExpansion(class *storagev1.StorageClass) classPatch {
	expand := annotate(class, "kept, and can now expand", kube.Fields{annWasNotExpandable: "true"})
	expand.patch["allowVolumeExpansion"] = true
	return expand
}

// planClasses decides how to change the existing classes. wanted is Auto, None or the name of one of our classes.
func (s *state) planClasses(wanted string, sizedVolumes bool) (p classPlan, err error) {
	for _, name := range ourClasses {
		class := s.Class(name)
		switch {
		case name == protocol.SizedClass && !sizedVolumes, name == protocol.SharedClass && s.Setup.SharedRoot == "":
			if isOurClass(class) {
				p.removed = append(p.removed, name)
			}
		case class != nil && !isUsable(class, s.Setup):
			p.notes = append(p.notes, fmt.Sprintf("The class %s belongs to %s, and is left unchanged.", name, class.Provisioner))
		default:
			p.usable = append(p.usable, name)
		}
	}
	for _, class := range s.Classes {
		if (slices.Contains(p.usable, class.Name) || slices.Contains(s.Setup.AlsoServe, class.Provisioner)) && !ptr.Deref(class.AllowVolumeExpansion, false) {
			p.patches = append(p.patches, allowExpansion(class))
		} else if !s.Setup.Serves(class.Provisioner) {
			p.patches = append(p.patches, restoreExpansion(class)...)
		}
	}
	candidates := slices.DeleteFunc(slices.Clone(p.usable), isOptional)
	current := volume.DefaultClass(s.Classes)
	var giveBack []classPatch
	var former string
	if current != nil && slices.Contains(p.removed, current.Name) {
		remaining := slices.DeleteFunc(slices.Clone(s.Classes), func(class *storagev1.StorageClass) bool { return slices.Contains(p.removed, class.Name) })
		giveBack, former = restoreDefault(remaining)
		current = volume.DefaultClass(remaining)
	}
	p.noDefault = wanted == None || wanted == Auto && s.daemonSet.Annotations[annDefaultClass] == None
	switch {
	case len(candidates) == 0:
		return p, errors.New("the classes standard and local both belong to other provisioners; delete one of them, which harms no volume, and install again")
	case wanted == None:
		s.planNoDefault(&p)
	case wanted == Auto && current != nil:
		p.defaultClass = current.Name
		p.notes = append(p.notes, fmt.Sprintf("The default class stays %s. To change that, use --default-class.", current.Name))
		if !sizedVolumes && volume.IsSized(current) {
			p.notes = append(p.notes, "That class creates sized volumes, so its claims stay Pending until you install with --sized-volumes.")
		}
	case wanted == Auto && former != "":
		p.defaultClass, p.patches = former, append(p.patches, giveBack...)
		p.notes = append(p.notes, fmt.Sprintf("The default class is %s again, since the class %s is removed.", former, volume.DefaultClass(s.Classes).Name))
	case p.noDefault:
		p.notes = append(p.notes, "There is still no default class, as asked before. To change that, use --default-class.")
	case wanted == Auto:
		name, why := s.chooseDefaultClass(candidates)
		s.planDefault(&p, name)
		p.notes = append(p.notes, fmt.Sprintf("The default class is %s, since %s.", name, why))
	case !slices.Contains(p.usable, wanted):
		return p, fmt.Errorf("the class %s belongs to %s; use --default-class=%s", wanted, s.Class(wanted).Provisioner, candidates[0])
	default:
		s.planDefault(&p, wanted)
		p.notes = append(p.notes, fmt.Sprintf("The default class is %s, as asked.", wanted))
	}
	return p, nil
}

// chooseDefaultClass picks the class that suits the number of worker nodes. Nodes that are not Ready count too, since
// no node is Ready before a pod network is installed.
func (s *state) chooseDefaultClass(usable []string) (name, why string) {
	workers := slices.DeleteFunc(slices.Clone(s.Nodes), func(node *v1.Node) bool {
		return node.Spec.Unschedulable || placement.SchedulabilityOf(node) == placement.Tainted
	})
	switch {
	case len(usable) == 1:
		return usable[0], "another provisioner has the name of our other class"
	case len(workers) > 1:
		return protocol.LocalClass, fmt.Sprintf("%d nodes run workloads, and that class creates each volume on its pod's node", len(workers))
	case len(workers) == 1:
		return protocol.StandardClass, "only one node runs workloads"
	case len(s.Nodes) == 1:
		return protocol.StandardClass, "there is one node"
	}
	return protocol.LocalClass, "no node runs workloads yet, and that class creates each volume on its pod's node"
}

// planDefault marks the new default class before it unmarks the old default, so that a claim created in between still
// gets a class.
func (s *state) planDefault(p *classPlan, name string) {
	p.defaultClass = name
	if class := s.Class(name); class != nil && !volume.IsDefault(class) {
		p.patches = append(p.patches, setDefault(class, true))
	}
	losesDefault := func(class *storagev1.StorageClass) bool { return class.Name != name && volume.IsDefault(class) }
	userHasChosen := slices.ContainsFunc(s.Classes, func(class *storagev1.StorageClass) bool { return losesDefault(class) && isDefaultByUser(class) })
	for _, class := range s.Classes {
		if was := class.Annotations[annWasDefault]; losesDefault(class) {
			p.patches = append(p.patches, setDefault(class, false))
		} else if userHasChosen && was != "" && was != None && class.Name != name {
			p.patches = append(p.patches, annotate(class, "will not become the default again, because another class has replaced it", kube.Fields{annWasDefault: nil}))
		}
	}
}

func (s *state) planNoDefault(p *classPlan) {
	var others []*storagev1.StorageClass
	for _, class := range s.Classes {
		if !slices.Contains(p.usable, class.Name) && !isOurClass(class) {
			others = append(others, class)
		} else if volume.IsDefault(class) {
			p.patches = append(p.patches, setDefault(class, false))
		}
	}
	var patches []classPatch
	patches, p.defaultClass = restoreDefault(others)
	p.patches = append(patches, p.patches...)
	p.notes = append(p.notes, "None of our classes is the default, as asked.")
}

func setDefault(class *storagev1.StorageClass, isDefault bool) classPatch {
	marks := volume.DefaultMarks(class)
	annotations := kube.Fields{}
	if !isOurClass(class) && class.Annotations[annWasDefault] == "" {
		annotations[annWasDefault] = cmp.Or(strings.Join(marks, ","), None)
	}
	if isDefault {
		annotations[volume.AnnDefault] = "true"
		return annotate(class, "made the default", annotations)
	}
	for _, mark := range marks {
		annotations[mark] = "false"
	}
	return annotate(class, "no longer the default", annotations)
}

// isDefaultByUser reports whether a class is the default, and was not made the default by install.
func isDefaultByUser(class *storagev1.StorageClass) bool {
	return volume.IsDefault(class) && !isOurClass(class) && class.Annotations[annWasDefault] != None
}

// restoreDefault undoes setDefault, unless that would add a second default beside a class that the user has chosen
// since. It also returns the name of the resulting default among classes, or "".
func restoreDefault(classes []*storagev1.StorageClass) (patches []classPatch, defaultClass string) {
	chosen := slices.IndexFunc(classes, isDefaultByUser)
	if chosen >= 0 {
		defaultClass = classes[chosen].Name
	}
	for _, class := range classes {
		was, annotations, description := class.Annotations[annWasDefault], kube.Fields{annWasDefault: nil}, "not made the default again, since another class is the default"
		switch {
		case was == "":
			continue
		case was == None:
			annotations[volume.AnnDefault], description = nil, "no longer the default"
		case chosen < 0 || volume.IsDefault(class):
			defaultClass, description = class.Name, "the default again"
			for mark := range strings.SplitSeq(was, ",") {
				if mark == volume.AnnDefault || mark == volume.AnnBetaDefault {
					annotations[mark] = "true"
				}
			}
		}
		patches = append(patches, annotate(class, description, annotations))
	}
	return patches, defaultClass
}

// planClassRestore returns the patches that undo our changes to the classes that we did not create.
func (s *state) planClassRestore() []classPatch {
	remaining := slices.DeleteFunc(slices.Clone(s.Classes), isOurClass)
	patches, _ := restoreDefault(remaining)
	for _, class := range remaining {
		patches = append(patches, restoreExpansion(class)...)
	}
	// Applying our manifests over minikube's class has replaced its mark with a wish.
	class := s.Class(protocol.StandardClass)
	if isOurClass(class) && s.belongsToMinikube(class) && class.Annotations[volume.AnnDefaultWish] != "" {
		annotations := kube.Fields{volume.AnnDefaultWish: nil, volume.AnnDefaultWishSeen: nil}
		if class.Annotations[volume.AnnDefaultWishSeen] == "" && volume.DefaultClass(s.Classes) == nil {
			annotations[volume.AnnDefault] = "true"
		}
		patches = append(patches, annotate(class, "given back to minikube", annotations))
	}
	return patches
}

// restoreExpansion undoes allowExpansion, if that was done.
func restoreExpansion(class *storagev1.StorageClass) []classPatch {
	if class.Annotations[annWasNotExpandable] == "" {
		return nil
	}
	undo := annotate(class, "kept, and can no longer expand", kube.Fields{annWasNotExpandable: nil})
	undo.patch["allowVolumeExpansion"] = nil
	return []classPatch{undo}
}
