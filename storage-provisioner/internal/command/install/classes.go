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

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	// On a class that `install` has changed, what `uninstall` restores.
	//
	// The first has the default-class annotations that the class had, or "none".
	annWasDefault       = "storage-provisioner/was-default"
	annWasNotExpandable = "storage-provisioner/was-not-expandable"
)

// annDefaultClass is on the DaemonSet, where it keeps an upgrade from undoing `--default-class=none`.
const annDefaultClass = "storage-provisioner/default-class"

// Classes are the names of the addon's classes.
var Classes = []string{protocol.StandardClass, protocol.LocalClass, protocol.SizedClass, protocol.SharedClass}

// classPatch changes an existing class. Most fields of a class are immutable, so an existing class is never applied
// whole.
type classPatch struct {
	class, description string
	patch              kube.Fields
}

// annotate plans a patch and returns it, so that the caller can add to it.
func (p *plan) annotate(class *storagev1.StorageClass, description string, annotations kube.Fields) kube.Fields {
	patch := kube.Annotations(annotations)
	p.patches = append(p.patches, classPatch{class.Name, description, patch})
	return patch
}

// isOurClass reports whether a class is part of the addon. It checks the name too, because a user's copy of one of our
// classes has our label. class may be nil.
func isOurClass(class *storagev1.StorageClass) bool {
	hasOurName := class != nil && slices.Contains(Classes, class.Name)
	return hasOurName && protocol.HasLabel(class) && isUsable(class, volume.Setup{})
}

// isUsable reports whether a class that has the name of one of ours can stand in for it.
func isUsable(class *storagev1.StorageClass, setup volume.Setup) bool {
	isOfAnotherKind := class.Name == protocol.SizedClass && !volume.IsSized(class) ||
		class.Name == protocol.SharedClass && !setup.IsSharedClass(class)
	return setup.Serves(class.Provisioner) && !isOfAnotherKind
}

// planClasses decides how to change the existing classes. The options must have passed their Check.
func (p *plan) planClasses() error {
	// An optional class comes only with a flag, and becomes the default only when the user asks for that.
	optional := map[string]bool{
		protocol.SizedClass: p.wanted.SizedVolumes, protocol.SharedClass: p.wanted.SharedRoot != "",
	}
	var candidates []string
	for _, name := range Classes {
		isOn, isOptional := optional[name]
		switch class := p.Class(name); {
		case isOptional && !isOn:
			if isOurClass(class) {
				p.removed = append(p.removed, name)
			}
		case class != nil && !isUsable(class, p.wanted.Setup):
			p.note("The class %s belongs to %s, and is left unchanged.", name, class.Provisioner)
		default:
			if p.usable = append(p.usable, name); !isOptional {
				candidates = append(candidates, name)
			}
		}
	}
	if len(candidates) == 0 {
		return errors.New(
			"the classes standard and local both belong to other provisioners; delete one of them, which harms no volume, and install again")
	}
	for _, class := range p.Classes {
		shouldExpand := slices.Contains(p.usable, class.Name) || slices.Contains(p.wanted.AlsoServe, class.Provisioner)
		if shouldExpand && !ptr.Deref(class.AllowVolumeExpansion, false) {
			p.annotate(class, "kept, and can now expand",
				kube.Fields{annWasNotExpandable: "true"})["allowVolumeExpansion"] = true
		} else if !p.wanted.Serves(class.Provisioner) {
			p.restoreExpansion(class)
		}
	}
	switch asked := p.wanted.DefaultClass; {
	case asked == manifest.Auto:
		p.keepOrChooseDefault(candidates)
	case asked == manifest.None:
		p.planNoDefault()
	case slices.Contains(p.usable, asked):
		p.planDefault(asked, "as asked")
	default:
		return fmt.Errorf("the class %s belongs to %s; use --default-class=%s",
			asked, p.Class(asked).Provisioner, candidates[0])
	}
	return nil
}

// keepOrChooseDefault is --default-class=auto. It counts the nodes that are not Ready too, since no node is Ready
// before a pod network is installed. While every node is tainted or cordoned, it counts them all.
func (p *plan) keepOrChooseDefault(candidates []string) {
	p.noDefault = p.daemonSet.Annotations[annDefaultClass] == manifest.None
	remaining := without(p.Classes, func(class *storagev1.StorageClass) bool {
		return slices.Contains(p.removed, class.Name)
	})
	workers := cmp.Or(len(without(p.Nodes, func(node *v1.Node) bool {
		return node.Spec.Unschedulable || placement.SchedulabilityOf(node) == placement.Tainted
	})), len(p.Nodes))
	switch kept := volume.DefaultClass(remaining); {
	case kept != nil:
		p.defaultClass = kept.Name
		p.note("The default class stays %s. To change that, use --default-class.", kept.Name)
		if !p.wanted.SizedVolumes && volume.IsSized(kept) {
			p.note(
				"That class creates sized volumes, so its claims stay Pending until you install with --sized-volumes.")
		}
	case volume.DefaultClass(p.Classes) != nil && slices.ContainsFunc(remaining, wasDefault):
		p.restoreDefault(remaining)
		p.note("The default class is %s again, since ours is removed.", p.defaultClass)
	case p.noDefault:
		p.note("There is still no default class, as asked before. To change that, use --default-class.")
	case len(candidates) == 1:
		p.planDefault(candidates[0], "since another provisioner has the name of our other class")
	case workers == 1:
		p.planDefault(protocol.StandardClass, "since only one node runs workloads")
	default:
		p.planDefault(protocol.LocalClass, fmt.Sprintf(
			"since %d nodes run workloads, and that class creates each volume on its pod's node", workers))
	}
}

// planDefault marks the new default class before it unmarks the old default, so that a claim created in between still
// gets a class.
func (p *plan) planDefault(name, why string) {
	p.defaultClass = name
	p.note("The default class is %s, %s.", name, why)
	if class := p.Class(name); class != nil {
		p.setDefault(class, true)
	}
	others := without(p.Classes, func(class *storagev1.StorageClass) bool { return class.Name == name })
	for _, class := range others {
		p.setDefault(class, false)
		if wasDefault(class) && !volume.IsDefault(class) && slices.ContainsFunc(others, isDefaultByUser) {
			p.annotate(class, "will not become the default again, because another class has replaced it",
				kube.Fields{annWasDefault: nil})
		}
	}
}

func (p *plan) planNoDefault() {
	p.noDefault = true
	p.note("None of our classes is the default, as asked.")
	isOurs := func(class *storagev1.StorageClass) bool {
		return slices.Contains(p.usable, class.Name) || isOurClass(class)
	}
	p.restoreDefault(without(p.Classes, isOurs))
	for _, class := range p.Classes {
		if isOurs(class) {
			p.setDefault(class, false)
		}
	}
}

// setDefault plans nothing for a class that is as wanted already.
func (p *plan) setDefault(class *storagev1.StorageClass, isDefault bool) {
	marks, annotations := volume.DefaultMarks(class), kube.Fields{}
	if !isOurClass(class) && class.Annotations[annWasDefault] == "" {
		annotations[annWasDefault] = cmp.Or(strings.Join(marks, ","), manifest.None)
	}
	for _, mark := range marks {
		annotations[mark] = "false"
	}
	switch {
	case isDefault == volume.IsDefault(class):
	case isDefault:
		annotations[volume.AnnDefault] = "true"
		p.annotate(class, "made the default", annotations)
	default:
		p.annotate(class, "no longer the default", annotations)
	}
}

// wasDefault reports whether a class was the default before install replaced it.
func wasDefault(class *storagev1.StorageClass) bool {
	return cmp.Or(class.Annotations[annWasDefault], manifest.None) != manifest.None
}

// isDefaultByUser reports whether a class is the default, and was not made the default by install.
func isDefaultByUser(class *storagev1.StorageClass) bool {
	return volume.IsDefault(class) && !isOurClass(class) && class.Annotations[annWasDefault] != manifest.None
}

// restoreDefault undoes setDefault, unless that would add a second default beside a class that the user has chosen
// since. It sets p.defaultClass to the resulting default among classes.
func (p *plan) restoreDefault(classes []*storagev1.StorageClass) {
	chosen := slices.IndexFunc(classes, isDefaultByUser)
	if chosen >= 0 {
		p.defaultClass = classes[chosen].Name
	}
	for _, class := range classes {
		annotations := kube.Fields{annWasDefault: nil}
		switch was := class.Annotations[annWasDefault]; {
		case was == "":
		case was == manifest.None:
			annotations[volume.AnnDefault] = nil
			p.annotate(class, "no longer the default", annotations)
		case chosen < 0 || volume.IsDefault(class):
			p.defaultClass = class.Name
			for mark := range strings.SplitSeq(was, ",") {
				if mark == volume.AnnDefault || mark == volume.AnnBetaDefault {
					annotations[mark] = "true"
				}
			}
			p.annotate(class, "the default again", annotations)
		default:
			p.annotate(class, "not made the default again, since another class is the default", annotations)
		}
	}
}

func (p *plan) restoreExpansion(class *storagev1.StorageClass) {
	if class.Annotations[annWasNotExpandable] != "" {
		p.annotate(class, "kept, and can no longer expand",
			kube.Fields{annWasNotExpandable: nil})["allowVolumeExpansion"] = nil
	}
}

// noteClaimsWithoutClass lists the Pending claims that no class will provision.
func (p *plan) noteClaimsWithoutClass(claims []*v1.PersistentVolumeClaim) {
	for _, claim := range placement.Filter(claims, volume.Waiting) {
		name, isSet := volume.ClassOf(claim)
		exists := (p.Class(name) != nil || slices.Contains(p.usable, name)) && !slices.Contains(p.removed, name)
		if !exists && (isSet || p.defaultClass == "") {
			p.note(
				"Claim %s stays Pending, because there is no class %s. Create it again with a storageClassName from `kubectl get storageclass`, or create a PV for it.",
				cluster.Key(claim), text.Quote(name))
		}
	}
}
