package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const idEmptyClass = "empty-class-name"

// Class is a row of the table that doctor starts with.
type Class struct {
	Name        string   `json:"name"`
	Provisioner string   `json:"provisioner"`
	Default     bool     `json:"default"`
	Outranked   bool     `json:"outranked,omitempty"` // the class is marked as the default, but a newer class is marked too
	State       string   `json:"state"`
	ServedBy    []Server `json:"servedBy"`
}

func (d *diagnosis) describeClasses() []Class {
	rows := []Class{}
	for _, class := range d.Classes {
		p := d.provisioner(class.Provisioner)
		rows = append(rows, Class{
			Name: class.Name, Provisioner: class.Provisioner, Default: class == d.defaultClass, Outranked: class != d.defaultClass && volume.IsDefault(class),
			State: p.state, ServedBy: append([]Server{}, p.servers...),
		})
	}
	return rows
}

// recommendClass returns the class to recommend for a claim, or nil if no class is known to work. Each preference in the
// list outweighs all the later preferences.
func (d *diagnosis) recommendClass(claim *v1.PersistentVolumeClaim) (best *storagev1.StorageClass) {
	bestRank := 0
	for _, class := range d.Classes {
		rank := 0
		for _, preferred := range []bool{class == d.defaultClass, volume.IsDefault(class), !volume.IsSized(class) && !d.Setup.IsSharedClass(class), len(class.Parameters) == 0, volume.WaitsForPod(class) == (len(d.Nodes) > 1), true} {
			if rank *= 2; preferred {
				rank++
			}
		}
		if rank > bestRank && d.provisioner(class.Provisioner).isHealthy() && d.canServe(class, claim) {
			best, bestRank = class, rank
		}
	}
	return best
}

// checkClasses finds problems that would block a new claim, even if no claim is Pending now.
func (d *diagnosis) checkClasses() (found []Finding) {
	for _, class := range d.Classes {
		found = append(found, d.checkClass(class)...)
		found = append(found, d.checkOffers(class)...)
	}
	if d.defaultClass == nil && d.Sees(cluster.Classes, "") {
		found = append(found, asNote(d.noDefault())...)
	}
	return append(found, d.checkSeveralDefaults()...)
}

func (d *diagnosis) checkClass(class *storagev1.StorageClass) (found []Finding) {
	p := d.provisioner(class.Provisioner)
	// Many clusters still have an unused class and the lock of a provisioner that was removed.
	unused := class != d.defaultClass && !p.ours
	for _, f := range p.faults {
		f.isNote = unused && len(p.pods) == 0
		found = append(found, f.Finding)
	}
	if found != nil || p.suspectedCause == nil || p.state == Serving {
		return found
	}
	f := *p.suspectedCause
	if f.ID == idNoProvisioner {
		f = d.withNearestProvisioner(f, class)
	}
	f.isNote = unused || p.state == Unknown
	if class == d.defaultClass && d.recommendedClass != nil {
		found = asList(Finding{
			ID: "default-class-down", Cause: fmt.Sprintf("Doctor sees no working provisioner for the default class %s, so every claim that names no class will stay Pending.", class.Name),
			Evidence: []string{f.Cause}, Cure: "Mark " + d.recommendedClass.Name + " as the default class instead.", Commands: []string{d.unmarkDefault(class), d.markDefault(d.recommendedClass)}, isNote: f.isNote,
		})
		f.isNote = true
	}
	return append(found, f)
}

func (d *diagnosis) checkSeveralDefaults() []Finding {
	f, kept := Finding{ID: "several-defaults"}, d.defaultClass
	if d.recommendedClass != nil && volume.IsDefault(d.recommendedClass) {
		kept = d.recommendedClass
	}
	for _, class := range d.Classes {
		if !volume.IsDefault(class) {
			continue
		}
		f.Evidence = append(f.Evidence, evidencef("The class %s has the annotation %s.", class.Name, strings.Join(volume.DefaultMarks(class), " and "))...)
		if class != kept {
			f.Commands = append(f.Commands, d.unmarkDefault(class))
		}
	}
	if len(f.Evidence) < 2 {
		return nil
	}
	f.Cause = fmt.Sprintf("Several classes are marked as the default. Kubernetes uses the newest of them, %s, for claims that name no class.", d.defaultClass.Name)
	f.Cure = "Remove the annotation from every class except " + kept.Name + "."
	return asList(f)
}

func noDefaultClass(evidence []string) Finding {
	return Finding{ID: "no-default-class", Cause: "There is no default class, so a claim that names no class gets no volume.", Evidence: evidence}
}

func missingClass(name string, evidence []string) Finding {
	return Finding{ID: "class-missing", Cause: fmt.Sprintf("The class %s does not exist.", text.Quote(name)), Evidence: evidence}
}

func (d *diagnosis) noDefault() Finding {
	f := noDefaultClass(d.listClasses())
	if d.recommendedClass == nil {
		f.Cure = "Add the annotation " + volume.AnnDefault + "=true to a class that works. " + d.installAdvice()
		return f
	}
	f.Cure, f.Commands = "Mark "+d.recommendedClass.Name+" as the default class. Kubernetes then also assigns that class to the Pending claims.", []string{d.markDefault(d.recommendedClass)}
	return f
}

func (d *diagnosis) listClasses() []string {
	return evidencef("The classes are: %s.", cmp.Or(text.Some(objectNames(d.Classes), ", "), "none"))
}

func (d *diagnosis) checkUnsetClass(claim *v1.PersistentVolumeClaim) []Finding {
	switch {
	case d.defaultClass == nil:
		return asList(d.noDefault())
	case d.isRecent(claim.CreationTimestamp.Time), d.isRecent(d.defaultClass.CreationTimestamp.Time):
		return inProgress()
	}
	return asList(Finding{
		ID: "default-not-given", Cause: "The claim was created before the default class, and Kubernetes has not assigned that class to the claim yet.",
		Evidence: evidencef("%s has no storageClassName, and the default class is %s.", cluster.Key(claim), d.defaultClass.Name),
		Cure:     "Set the claim's class yourself. If kube-controller-manager is running, it sets the class within a minute.",
		Commands: []string{d.kubectl("-n", claim.Namespace, "patch", "pvc", claim.Name, "-p", toJSON(kube.Fields{"spec": kube.Fields{"storageClassName": d.defaultClass.Name}}))},
	})
}

func (d *diagnosis) checkEmptyClassName(claim *v1.PersistentVolumeClaim) []Finding {
	return d.checkStaticOnly(claim, idEmptyClass, `The claim has storageClassName "", so it can bind only to an existing PV that has no class. No provisioner will create a volume for the claim.`)
}

func (d *diagnosis) checkMissingClass(claim *v1.PersistentVolumeClaim, name string) []Finding {
	// A statically provisioned PV can have a class name for which no StorageClass exists.
	if slices.ContainsFunc(d.candidatePVs(claim), func(pv *v1.PersistentVolume) bool { return pv.Spec.StorageClassName == name }) {
		return d.checkStaticClass(claim, name)
	}
	f := missingClass(name, d.listClasses())
	if nearest := text.Nearest(name, objectNames(d.Classes)); nearest != "" {
		f.Evidence = append(f.Evidence, "The nearest name is "+nearest+".")
		if text.Near(name, nearest) && d.provisioner(d.Class(nearest).Provisioner).state != Down && d.canServe(d.Class(nearest), claim) {
			return asList(d.moveToClass(f, claim, d.Class(nearest)))
		}
	}
	class := d.recommendClass(claim)
	if class == nil || !volume.Plain(claim) || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return asList(d.moveToClass(f, claim, class))
	}
	f.Cure = fmt.Sprintf("Create the class as a copy of %s, and the claim binds without any change. Or recreate the claim with a class that exists.", class.Name)
	f.Commands = []string{d.copyClass(class, name)}
	return asList(f)
}
