package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

const idEmptyClass = "empty-class-name"

// Class is a row of the table that doctor starts with.
type Class struct {
	Name        string   `json:"name"`
	Provisioner string   `json:"provisioner"`
	Default     bool     `json:"default"`
	Outranked   bool     `json:"outranked,omitempty"` // it is marked as the default, but a newer class is too
	State       string   `json:"state"`
	ServedBy    []Server `json:"servedBy"`
}

func (e *exam) describeClasses() []Class {
	rows := []Class{}
	for _, class := range e.Classes {
		p := e.provisioner(class.Provisioner)
		rows = append(rows, Class{
			Name: class.Name, Provisioner: class.Provisioner, Default: class == e.winner, Outranked: class != e.winner && volume.IsDefault(class),
			State: p.state, ServedBy: append([]Server{}, p.servers...),
		})
	}
	return rows
}

// bestClass returns the one to send claims to, or nil if none is known to work.
func (e *exam) bestClass() (best *storagev1.StorageClass) {
	bestRank := 0
	for _, class := range e.Classes {
		rank := 0
		for _, merit := range []bool{class == e.winner, volume.IsDefault(class), len(class.Parameters) == 0, volume.WaitsForPod(class) == (len(e.Nodes) > 1), true} {
			if rank *= 2; merit {
				rank++
			}
		}
		if rank > bestRank && e.provisioner(class.Provisioner).works() {
			best, bestRank = class, rank
		}
	}
	return best
}

// checkClasses finds what would hold up the next claim, even if none waits now.
func (e *exam) checkClasses() (found []Finding) {
	for _, class := range e.Classes {
		found = append(found, e.checkClass(class)...)
	}
	if e.winner == nil && e.Sees(clusterstate.Classes, "") {
		found = append(found, note(e.noDefault())...)
	}
	return append(found, e.checkSeveralDefaults()...)
}

func (e *exam) checkClass(class *storagev1.StorageClass) (found []Finding) {
	p := e.provisioner(class.Provisioner)
	// Many clusters carry a class that nobody uses, and the lock of a provisioner that was removed.
	leftOver := class != e.winner && !p.ours
	for _, f := range p.faults {
		f.note = leftOver && len(p.pods) == 0
		found = append(found, f.Finding)
	}
	if found != nil || p.doubt == nil || p.state == Serving {
		return found
	}
	f := *p.doubt
	f.note = leftOver || p.state == Unknown
	if class == e.winner && e.best != nil {
		found = one(Finding{
			ID: "default-class-down", Cause: fmt.Sprintf("The default class %s has no provisioner that is seen to work, so each claim that names no class will wait.", class.Name),
			Evidence: []string{f.Cause}, Cure: "Make " + e.best.Name + " the default.", Commands: []string{e.unmarkDefault(class), e.markDefault(e.best)}, note: f.note,
		})
		f.note = true
	}
	return append(found, f)
}

func (e *exam) checkSeveralDefaults() []Finding {
	f, kept := Finding{ID: "several-defaults"}, e.winner
	if e.best != nil && volume.IsDefault(e.best) {
		kept = e.best
	}
	for _, class := range e.Classes {
		if !volume.IsDefault(class) {
			continue
		}
		f.Evidence = append(f.Evidence, say("%s has %s.", class.Name, strings.Join(volume.DefaultMarks(class), " and "))...)
		if class != kept {
			f.Commands = append(f.Commands, e.unmarkDefault(class))
		}
	}
	if len(f.Evidence) < 2 {
		return nil
	}
	f.Cause = fmt.Sprintf("Several classes are marked as the default. Kubernetes gives claims the newest, %s.", e.winner.Name)
	f.Cure = "Keep the mark on " + kept.Name + " alone."
	return one(f)
}

func (e *exam) noDefault() Finding {
	f := Finding{ID: "no-default-class", Cause: "There is no default class, so a claim that names none gets no volume.", Evidence: e.listClasses()}
	if e.best == nil {
		f.Cure = "Mark a class that works with the annotation " + volume.AnnDefault + "=true. " + e.installAdvice()
		return f
	}
	f.Cure, f.Commands = "Make "+e.best.Name+" the default. Claims that are waiting then get it too.", []string{e.markDefault(e.best)}
	return f
}

func (e *exam) classNames() []string { return slices.Sorted(maps.Keys(e.classes)) }

func (e *exam) listClasses() []string {
	return say("The classes are: %s.", cmp.Or(text.Some(e.classNames(), ", "), "none"))
}

func (e *exam) checkNoClassNamed(claim *v1.PersistentVolumeClaim) []Finding {
	switch {
	case e.winner == nil:
		return one(e.noDefault())
	case e.young(claim.CreationTimestamp.Time), e.young(e.winner.CreationTimestamp.Time):
		return underWay()
	}
	return one(Finding{
		ID: "default-not-given", Cause: "The claim is older than the default class, and Kubernetes has not yet given it that class.",
		Evidence: say("%s has no storageClassName, and the default is %s.", clusterstate.Key(claim), e.winner.Name),
		Cure:     "Give it the class yourself. The controller manager does that within a minute, if it is running.",
		Commands: []string{e.kubectl("-n", claim.Namespace, "patch", "pvc", claim.Name, "-p", compact(fields{"spec": fields{"storageClassName": e.winner.Name}}))},
	})
}

func (e *exam) checkNoClassWanted(claim *v1.PersistentVolumeClaim) []Finding {
	return e.checkHandMade(claim, idEmptyClass, `The claim has storageClassName "", which asks for a hand-made PV with no class and never for a new volume.`)
}

func (e *exam) checkMissingClass(claim *v1.PersistentVolumeClaim, name string) []Finding {
	// Hand-made PVs need no class object.
	if slices.ContainsFunc(e.offered(claim), func(pv *v1.PersistentVolume) bool { return pv.Spec.StorageClassName == name }) {
		return e.checkHandMadeClass(claim, name)
	}
	f := Finding{ID: "class-missing", Cause: fmt.Sprintf("The class %s does not exist.", text.Quote(name)), Evidence: e.listClasses()}
	if len(e.Classes) > 0 {
		nearest := text.Nearest(name, e.classNames())
		f.Evidence = append(f.Evidence, "The nearest name is "+nearest+".")
		if text.Near(name, nearest) && e.provisioner(e.classes[nearest].Provisioner).state != Down {
			return one(e.moveToClass(f, claim, e.classes[nearest]))
		}
	}
	if e.best == nil || !volume.Plain(claim) || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return one(e.moveToClass(f, claim, e.best))
	}
	f.Cure = fmt.Sprintf("Create the class as a copy of %s, so that the claim binds as it is. Or make the claim again with a class that exists.", e.best.Name)
	f.Commands = []string{e.copyClass(e.best, name)}
	return one(f)
}
