package doctor

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const staticProvisioner = "kubernetes.io/no-provisioner"

var noDefaultClass = problem("no-default-class",
	"There is no default class, so a claim that names no class gets no volume.")

// recommendClass returns the class to recommend for a claim, or nil if no class is known to work. Each preference in
// the list outweighs all the later preferences.
func (d *diagnosis) recommendClass(claim *v1.PersistentVolumeClaim) (best *storagev1.StorageClass) {
	bestRank := 0
	for _, class := range d.Classes {
		rank := 1
		for _, preferred := range []bool{
			class == d.defaultClass,
			volume.IsDefault(class),
			!volume.IsSized(class) && !d.Setup.IsSharedClass(class),
			len(class.Parameters) == 0,
			volume.WaitsForPod(class) == (len(d.Nodes) > 1),
		} {
			if rank *= 2; preferred {
				rank++
			}
		}
		p := d.provisioner(class.Provisioner)
		isHealthy := p.state == Serving && p.suspected == nil && p.faultsOn("") == nil
		if rank > bestRank && isHealthy && d.hasRoom(class, claim) {
			best, bestRank = class, rank
		}
	}
	return best
}

// checkClass finds problems that would block a new claim, even if no claim is Pending now.
func (d *diagnosis) checkClass(class *storagev1.StorageClass) (found findings) {
	p := d.provisioner(class.Provisioner)
	// Many clusters still have an unused class and the lock of a provisioner that was removed.
	unused := class != d.defaultClass && !p.ours
	if found = p.faults.noteIf(unused && p.pods == nil); found == nil && p.state != Serving {
		found = d.checkSuspicion(p.suspected, class, unused || p.state == Unknown)
	}
	return slices.Concat(found, d.checkOffers(class), d.checkClassSettings(class, true))
}

// checkSuspicion reports why a class's provisioner seems not to work. For the default class, the better cure is
// another default.
func (d *diagnosis) checkSuspicion(suspected findings, class *storagev1.StorageClass, isNote bool) findings {
	if suspected.is(idNoProvisioner) {
		suspected = d.orMisspelt(suspected, class)
	}
	if suspected == nil || class != d.defaultClass || d.recommendedClass == nil {
		return suspected.noteIf(isNote)
	}
	found := problem("default-class-down",
		"Doctor sees no working provisioner for the default class %s, so every claim that names no class will stay Pending.",
		class).
		citing(suspected).cure("Mark %s as the default class instead.", d.recommendedClass).
		run(d.unmarkDefault(class), d.markDefault(d.recommendedClass))
	return slices.Concat(found.noteIf(isNote), suspected.noteIf(true))
}

// orMisspelt adds the name that a class's provisioner may be a misspelling of. It suggests no command, because real
// names can be one letter apart, as ebs.csi.aws.com and efs.csi.aws.com are.
func (d *diagnosis) orMisspelt(found findings, class *storagev1.StorageClass) findings {
	name := class.Provisioner
	known := slices.Concat(cluster.Names(d.Drivers), d.Setup.AlsoServe, []string{
		volume.LocalProvisioner, volume.MinikubeProvisioner, volume.SizedProvisioner, volume.SharedProvisioner,
		staticProvisioner,
	})
	for _, other := range d.Classes {
		if d.provisioner(other.Provisioner).state == Serving {
			known = append(known, other.Provisioner)
		}
	}
	for _, pv := range d.Volumes {
		if volume.Provisioner(pv) == name {
			return found
		}
	}
	nearest := text.Nearest(name, known)
	if nearest == "" || nearest == name {
		return found
	}
	return found.evidence("The class %s names the provisioner %s. The nearest known name is %s.", class, name, nearest).
		cure("If the name is misspelt, delete the StorageClass %s and recreate it with the provisioner %s.",
			class, nearest)
}

func (d *diagnosis) checkDefaults() findings {
	marked, kept := filter(d.Classes, volume.IsDefault), d.defaultClass
	if marked == nil && d.seesClasses {
		return d.noDefault().noteIf(true)
	} else if len(marked) < 2 {
		return nil
	}
	if slices.Contains(marked, d.recommendedClass) {
		kept = d.recommendedClass
	}
	found := problem("several-defaults",
		"Several classes are marked as the default. Kubernetes uses the newest of them, %s, for claims that name no class.",
		d.defaultClass).
		cure("Remove the annotation from every class except %s.", kept)
	for _, class := range marked {
		found = found.evidence("The class %s is marked by %s.", class, volume.DefaultMarks(class))
		if class != kept {
			found = found.run(d.unmarkDefault(class))
		}
	}
	return found
}

func (d *diagnosis) noDefault() findings {
	found := d.listingClasses(noDefaultClass)
	if d.recommendedClass == nil {
		return found.cure("Add the annotation %s=true to a class that works. %s", volume.AnnDefault, d.installAdvice())
	}
	return found.cure("Mark %s as the default class. Kubernetes then also assigns that class to the Pending claims.",
		d.recommendedClass).
		run(d.markDefault(d.recommendedClass))
}

func (d *diagnosis) listingClasses(found findings) findings {
	return found.evidence("The classes are: %s.", cmp.Or(text.Some(cluster.Names(d.Classes), ", "), "none"))
}

func (c *claimCheck) checkUnsetClass() findings {
	class := c.defaultClass
	if class == nil {
		return c.noDefault()
	} else if c.isNew(c) || c.isNew(class) {
		return inProgress
	}
	return problem("default-not-given",
		"The claim was created before the default class, and Kubernetes has not assigned that class to the claim yet.").
		evidence("%s has no storageClassName, and the default class is %s.", c, class).
		cure("Check that kube-controller-manager is running, or set the claim's storageClassName yourself.")
}

func (c *claimCheck) classMissing() findings {
	return problem("class-missing", "The class %s does not exist.", text.Quote(c.class.Name))
}

func (c *claimCheck) checkMissingClass() findings {
	name, found := c.class.Name, c.listingClasses(c.classMissing())
	// A statically provisioned PV can have a class name for which no StorageClass exists.
	if slices.ContainsFunc(c.candidatePVs(), func(pv *v1.PersistentVolume) bool {
		return pv.Spec.StorageClassName == name
	}) {
		return c.checkStaticClass()
	}
	if nearest := c.Class(text.Nearest(name, cluster.Names(c.Classes))); nearest != nil {
		found = found.evidence("The nearest name is %s.", nearest)
		if text.Near(name, nearest.Name) && c.provisioner(nearest.Provisioner).state != Down &&
			c.hasRoom(nearest, c.PersistentVolumeClaim) {
			return c.orUseClass(found, nearest)
		}
	}
	class := c.recommendClass(c.PersistentVolumeClaim)
	if class == nil || !volume.Plain(c.PersistentVolumeClaim) || validation.IsDNS1123Subdomain(name) != nil {
		return c.orUseClass(found, class)
	}
	return found.cure(
		"Create the class as a copy of %s, and the claim binds without any change. Or recreate the claim with a class that exists.",
		class).
		run(c.copyClass(*class, name))
}

// orUseClass adds the cure of recreating the claim in a class that works. class is nil if no class is known to work.
func (c *claimCheck) orUseClass(found findings, class *storagev1.StorageClass) findings {
	if class == nil || !volume.Plain(c.PersistentVolumeClaim) {
		found = found.orElse(
			"Recreate the claim with a class that works, and that supports any volumeMode, selector or data source of the claim. The claim has no data yet, so nothing is lost.")
		if class == nil && c.seesClasses {
			return found.cure("%s", c.installAdvice())
		}
		return found
	}
	return found.orElse(
		"Recreate the claim with storageClassName %s. The claim has no data yet, so nothing is lost."+alsoInManifest,
		class).
		run(c.recreate(kube.Fields{"storageClassName": class.Name})...)
}
