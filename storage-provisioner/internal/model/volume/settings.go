package volume

import (
	"cmp"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// unmet is a setting that cannot be honoured.
type unmet struct {
	what     string // a clause that follows "The class has"
	advice   string // a sentence, or ""
	choices  string // a sentence that lists the valid settings of its kind, or ""
	severity severity
}

type severity int

const (
	alwaysRefused severity = iota
	// Refused, except under the name of minikube's or another provisioner, which ignores it too.
	refusedInOurClasses
	neverRefused
)

// describeUnmet returns the settings as a list, and the advice on those that the list names.
func describeUnmet(settings []unmet) (list, advice string) {
	var whats, sentences, choices []string
	for _, setting := range settings {
		whats, sentences, choices = append(whats, setting.what), append(sentences, setting.advice),
			append(choices, setting.choices)
	}
	for _, sentence := range append(sentences[:min(len(sentences), text.MaxListed)], choices...) {
		if !strings.Contains(advice, sentence) {
			advice = strings.TrimSpace(advice + " " + sentence)
		}
	}
	return text.Some(whats, "; "), advice
}

// readClass returns the part of a Request that a class and a node decide. It has no claim yet.
func readClass(class *storagev1.StorageClass, node Node) Request {
	options, faults := parseMountOptions(class.MountOptions, node.Hostname() != "")
	r := Request{class: class, node: node, parameters: parseParameters(class, node), mountOptions: options}
	isStrict := class.Provisioner != MinikubeProvisioner && IsOurName(class.Provisioner)
	for _, setting := range slices.Concat(r.faults, faults, ignoredAnnotations(class.Annotations, adviceOnAnnotation)) {
		if setting.severity == alwaysRefused || setting.severity == refusedInOurClasses && isStrict {
			r.refused = append(r.refused, setting)
		} else {
			r.ignored = append(r.ignored, setting)
		}
	}
	return r
}

func (r Request) refusal() error {
	if len(r.refused) == 0 {
		return nil
	}
	change := "without those settings"
	if slices.ContainsFunc(r.refused, func(setting unmet) bool { return setting.severity == alwaysRefused }) {
		change = "with those settings corrected or removed"
	}
	if len(r.refused) == 1 {
		change = strings.Replace(change, "those settings", "that setting", 1)
	}
	list, advice := describeUnmet(r.refused)
	return Problemf(CodeInvalidClass, "The class %q has %s.", r.class.Name, list).
		WithCure("Delete the StorageClass and recreate it %s. The claim then binds automatically. %s", change, advice)
}

// ignoredAnnotations returns the annotations on which there is advice.
func ignoredAnnotations(annotations map[string]string, adviceOn func(key, value string) string) (found []unmet) {
	for key, value := range text.InOrder(annotations) {
		if advice := adviceOn(key, value); advice != "" {
			found = append(found,
				unmet{what: "the annotation " + text.Quote(key), advice: advice, severity: neverRefused})
		}
	}
	return found
}

// IgnoredInClass returns a Problem that names the settings of a class which are accepted and have no effect, or nil.
// pinned says whether the volume's node is known.
func IgnoredInClass(class *storagev1.StorageClass, pinned bool) error {
	var node Node
	if pinned {
		node = NodeNamed("any")
	}
	return readClass(class, node).ignoredInClass()
}

// CheckClass returns what any claim of a class would be told on a node: why it is refused, or else what is ignored. It
// returns nil if that is nothing.
func CheckClass(class *storagev1.StorageClass, node Node) error {
	r := readClass(class, node)
	return cmp.Or(joinProblems(r.refusal(), r.sharedProblem()), r.ignoredInClass())
}

func (r Request) ignoredInClass() error {
	if len(r.ignored) == 0 {
		return nil
	}
	list, advice := describeUnmet(r.ignored)
	return Problemf(CodeSettingIgnored, "Volumes of the class %q are created, but the provisioner ignores %s.",
		r.class.Name, list).
		WithCure("%s To stop this warning, recreate the StorageClass without the ignored settings. Existing volumes are not affected.",
			advice)
}

// claimAnnotations are all that this or an earlier release reads or writes on a claim.
var claimAnnotations = append(
	[]string{
		AnnSnapshotOf, AnnSnapshotTime, AnnSnapshotMode, AnnSourceMetadata, AnnImportedFrom, AnnVolumeSnapshot,
		AnnSnapshotClaim,
	},
	restoreAnnotations...)

// adviceOnClaimAnnotation adds the unknown annotations that have our prefix, or a misspelling of it.
func adviceOnClaimAnnotation(key, value string) string {
	advice, prefix := adviceOnAnnotation(key, value), path.Dir(key)
	isKnown := slices.Contains(claimAnnotations, key) || strings.HasPrefix(key, AnnDecision)
	if advice != "" || isKnown || !text.Near(prefix, "storage-provisioner") {
		return advice
	}
	return "A claim has no such annotation; " + text.Hint(key, "the known ones", claimAnnotations) + "."
}

// IgnoredInClaim is IgnoredInClass for a claim's annotations.
func IgnoredInClaim(claim *v1.PersistentVolumeClaim) error {
	ignored := ignoredAnnotations(claim.Annotations, adviceOnClaimAnnotation)
	if len(ignored) == 0 {
		return nil
	}
	list, advice := describeUnmet(ignored)
	return Problemf(CodeSettingIgnored, "The claim's volume is created, but the provisioner ignores %s.", list).
		WithCure("%s To stop this warning, remove the ignored annotations from the claim.", advice)
}

// SharedOnOneNode returns the Problem with access modes that promise several nodes, or nil if none does.
func SharedOnOneNode(modes []v1.PersistentVolumeAccessMode) error {
	for _, mode := range []v1.PersistentVolumeAccessMode{v1.ReadWriteMany, v1.ReadOnlyMany} {
		if slices.Contains(modes, mode) {
			return Problemf(CodeSettingIgnored,
				"The access mode %s applies only to pods on the volume's node, so pods on the cluster's other nodes cannot use the claim.",
				mode).
				WithCure("Run all of the claim's pods on that node, or give each pod its own claim. " +
					"To share data across nodes, mount storage such as NFS on every node, run `storage-provisioner install --shared-root PATH`, and use the class shared.")
		}
	}
	return nil
}
