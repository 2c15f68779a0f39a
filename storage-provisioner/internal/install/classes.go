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
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// The values of Options.DefaultClass that are not a class's name.
const (
	Auto = "auto"
	None = "none"
)

// A class that we change but did not make says itself how to change it back.
const (
	annWasDefault = "storage-provisioner/was-default" // the marks that it had, or None
	annWasFixed   = "storage-provisioner/was-not-expandable"
)

var (
	ourClasses   = []string{manifest.StandardClass, manifest.LocalClass}
	defaultMarks = []string{volume.AnnDefault, volume.AnnBetaDefault}
)

// edit is a change to a class that exists. Most of a class cannot be changed, so it is never applied whole.
type edit struct {
	class, what string
	patch       kube.Fields
}

func annotate(class *storagev1.StorageClass, what string, annotations kube.Fields) edit {
	return edit{class.Name, what, kube.Fields{"metadata": kube.Fields{"annotations": annotations}}}
}

type classPlan struct {
	defaultClass string // ours or another's; "" if there will be none
	declined     bool   // the user has asked that none of ours be the default
	edits        []edit
	notes        []string
}

func (s snapshot) class(name string) *storagev1.StorageClass {
	if i := slices.IndexFunc(s.classes, func(class *storagev1.StorageClass) bool { return class.Name == name }); i >= 0 {
		return s.classes[i]
	}
	return nil
}

// isOurClass also goes by the name, since a user's copy of one of our classes has our label.
func isOurClass(class *storagev1.StorageClass) bool {
	return madeByUs(class) && slices.Contains(ourClasses, class.Name) && volume.Serves(class.Provisioner)
}

// planClasses takes Auto, None or the name of one of our classes.
func (s snapshot) planClasses(wanted string) (p classPlan, err error) {
	var usable []string
	for _, name := range ourClasses {
		class := s.class(name)
		if class != nil && !volume.Serves(class.Provisioner) {
			p.notes = append(p.notes, fmt.Sprintf("The class %s belongs to %s, and stays its.", name, class.Provisioner))
			continue
		}
		usable = append(usable, name)
		if class != nil && !ptr.Deref(class.AllowVolumeExpansion, false) {
			expand := annotate(class, "kept, and can now expand", kube.Fields{annWasFixed: "true"})
			expand.patch["allowVolumeExpansion"] = true
			p.edits = append(p.edits, expand)
		}
	}
	current := volume.DefaultClass(s.classes)
	p.declined = wanted == None || wanted == Auto && s.daemonSet.Annotations[annDefaultClass] == None
	switch {
	case len(usable) == 0:
		return p, errors.New("the classes standard and local both belong to other provisioners; delete one of them, which harms no volume, and install again")
	case wanted == None:
		s.planNoDefault(&p, usable)
	case wanted == Auto && current != nil:
		p.defaultClass = current.Name
		p.notes = append(p.notes, fmt.Sprintf("The default class stays %s. To change that, use --default-class.", current.Name))
	case p.declined:
		p.notes = append(p.notes, "There is still no default class, as asked before. To change that, use --default-class.")
	case wanted == Auto:
		name, why := s.suitedClass(usable)
		s.planDefault(&p, name)
		p.notes = append(p.notes, fmt.Sprintf("The default class is %s, since %s.", name, why))
	case !slices.Contains(usable, wanted):
		return p, fmt.Errorf("the class %s belongs to %s; use --default-class=%s", wanted, s.class(wanted).Provisioner, usable[0])
	default:
		s.planDefault(&p, wanted)
		p.notes = append(p.notes, fmt.Sprintf("The default class is %s, as asked.", wanted))
	}
	return p, nil
}

// suitedClass counts a node that is not ready yet, as before a pod network is installed.
func (s snapshot) suitedClass(usable []string) (name, why string) {
	workers := slices.DeleteFunc(slices.Clone(s.nodes), func(node *v1.Node) bool {
		return node.Spec.Unschedulable || nodeapi.SchedulabilityOf(node) == nodeapi.Tainted
	})
	switch {
	case len(usable) == 1:
		return usable[0], "the other name is taken"
	case len(workers) > 1:
		return manifest.LocalClass, fmt.Sprintf("%d nodes take pods, and a volume should wait to see where its pod goes", len(workers))
	case len(workers) == 1:
		return manifest.StandardClass, "one node takes pods"
	case len(s.nodes) == 1:
		return manifest.StandardClass, "there is one node"
	}
	return manifest.LocalClass, "no node takes ordinary pods yet, and a volume should wait to see where its pod goes"
}

// planDefault marks before it unmarks, so that no claim is made in between with no class.
func (s snapshot) planDefault(p *classPlan, name string) {
	p.defaultClass = name
	if class := s.class(name); class != nil && !volume.IsDefault(class) {
		p.edits = append(p.edits, setDefault(class, true))
	}
	losing := func(class *storagev1.StorageClass) bool { return class.Name != name && volume.IsDefault(class) }
	userHasChosen := slices.ContainsFunc(s.classes, func(class *storagev1.StorageClass) bool { return losing(class) && isUsersDefault(class) })
	for _, class := range s.classes {
		if was := class.Annotations[annWasDefault]; losing(class) {
			p.edits = append(p.edits, setDefault(class, false))
		} else if userHasChosen && was != "" && was != None && class.Name != name {
			p.edits = append(p.edits, annotate(class, "will not get the default back, since another has had it", kube.Fields{annWasDefault: nil}))
		}
	}
}

func (s snapshot) planNoDefault(p *classPlan, usable []string) {
	var others []*storagev1.StorageClass
	for _, class := range s.classes {
		if !slices.Contains(usable, class.Name) {
			others = append(others, class)
		} else if volume.IsDefault(class) {
			p.edits = append(p.edits, setDefault(class, false))
		}
	}
	var edits []edit
	edits, p.defaultClass = giveDefaultBack(others)
	p.edits = append(edits, p.edits...)
	p.notes = append(p.notes, "None of our classes is the default, as asked.")
}

func setDefault(class *storagev1.StorageClass, isDefault bool) edit {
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

// isUsersDefault reports whether a class is the default by somebody else's doing.
func isUsersDefault(class *storagev1.StorageClass) bool {
	return volume.IsDefault(class) && !isOurClass(class) && class.Annotations[annWasDefault] != None
}

// giveDefaultBack undoes setDefault, but makes no second default beside one that was chosen since.
// It also returns the default that there will be among classes, or "".
func giveDefaultBack(classes []*storagev1.StorageClass) (edits []edit, defaultClass string) {
	chosen := slices.IndexFunc(classes, isUsersDefault)
	if chosen >= 0 {
		defaultClass = classes[chosen].Name
	}
	for _, class := range classes {
		was, annotations, what := class.Annotations[annWasDefault], kube.Fields{annWasDefault: nil}, "not made the default again, since there is one"
		switch {
		case was == "":
			continue
		case was == None:
			annotations[volume.AnnDefault], what = nil, "no longer the default"
		case chosen < 0 || volume.IsDefault(class):
			defaultClass, what = class.Name, "the default again"
			for _, mark := range defaultMarks {
				if slices.Contains(strings.Split(was, ","), mark) {
					annotations[mark] = "true"
				}
			}
		}
		edits = append(edits, annotate(class, what, annotations))
	}
	return edits, defaultClass
}

// planRestore returns the edits that leave the classes which we did not make as we found them.
func (s snapshot) planRestore() []edit {
	staying := slices.DeleteFunc(slices.Clone(s.classes), isOurClass)
	edits, _ := giveDefaultBack(staying)
	for _, class := range staying {
		if class.Annotations[annWasFixed] != "" {
			fix := annotate(class, "kept, and can no longer expand", kube.Fields{annWasFixed: nil})
			fix.patch["allowVolumeExpansion"] = nil
			edits = append(edits, fix)
		}
	}
	return edits
}
