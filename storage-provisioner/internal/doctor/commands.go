package doctor

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

var plainWord = regexp.MustCompile(`^[\w@+=:,./-]+$`)

// shellWords quotes for a POSIX shell, since some of the words come from whoever can write to the cluster.
func shellWords(words ...string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

func (e *exam) kubectl(args ...string) string {
	return "kubectl " + shellWords(slices.Concat(e.options.ClusterFlags, args)...)
}

func (e *exam) program(args ...string) string {
	return shellWords(slices.Concat(e.options.Program, args, e.options.ClusterFlags)...)
}

type fields = map[string]any

func compact(value any) string {
	data, _ := json.Marshal(value) // it is all API types and strings
	return string(data)
}

// remake returns the command that makes a Pending claim again with other values in its spec, which
// cannot be edited. Should the claim have been bound meanwhile, the command fails and deletes nothing.
// There is none for a claim that a pod keeps from being deleted.
func (e *exam) remake(claim *v1.PersistentVolumeClaim, spec fields) []string {
	if len(e.holders(claim)) > 0 || !e.Sees(clusterstate.Pods, claim.Namespace) {
		return nil
	}
	patch := []fields{{"op": "test", "path": "/status/phase", "value": v1.ClaimPending}}
	for _, name := range slices.Sorted(maps.Keys(spec)) {
		patch = append(patch, fields{"op": "add", "path": "/spec/" + name, "value": spec[name]})
	}
	for _, stale := range []string{v1.BetaStorageClassAnnotation, volume.AnnSelectedNode} {
		if _, ok := claim.Annotations[stale]; ok {
			patch = append(patch, fields{"op": "remove", "path": "/metadata/annotations/" + strings.ReplaceAll(stale, "/", "~1")})
		}
	}
	return []string{e.kubectl("-n", claim.Namespace, "patch", "pvc", claim.Name, "--dry-run=client", "-o", "json", "--type=json", "-p", compact(patch)) +
		" | " + e.kubectl("replace", "--force", "-f", "-")}
}

const alsoInManifest = " Make the same change in the manifest or chart that it came from."

// or adds a second way to a cure, if it has a first.
func or(cure, other string) string {
	if cure == "" {
		return other
	}
	return cure + " Or " + strings.ToLower(other[:1]) + other[1:]
}

// moveToClass cures a finding by making the claim again in a class that works.
func (e *exam) moveToClass(f Finding, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) Finding {
	if class == nil {
		if f.Cure != e.installAdvice() {
			f.Cure = or(f.Cure, "Make the claim again in a class that works, of which none is known here. "+e.installAdvice())
		}
		return f
	}
	if !volume.Plain(claim) {
		f.Cure = or(f.Cure, "Make the claim again in a class that takes its block mode, selector, data source, restore or attributes class.")
		return f
	}
	f.Cure = or(f.Cure, fmt.Sprintf("Make the claim again with storageClassName %s; it has no data yet.", class.Name)+alsoInManifest)
	f.Commands = e.remake(claim, fields{"storageClassName": class.Name})
	return f
}

func (e *exam) installAdvice() string {
	return "To install this provisioner, run `" + e.program("install", "--image", "IMAGE") + "`."
}

func (e *exam) markDefault(class *storagev1.StorageClass) string {
	return e.kubectl("annotate", "--overwrite", "storageclass", class.Name, volume.AnnDefault+"=true")
}

func (e *exam) unmarkDefault(class *storagev1.StorageClass) string {
	args := []string{"annotate", "storageclass", class.Name}
	for _, mark := range volume.DefaultMarks(class) {
		args = append(args, mark+"-")
	}
	return e.kubectl(args...)
}

func (e *exam) copyClass(class *storagev1.StorageClass, name string) string {
	copied := *class
	copied.APIVersion, copied.Kind, copied.ObjectMeta = "storage.k8s.io/v1", "StorageClass", metav1.ObjectMeta{Name: name}
	// Some shells' echo would read the backslashes in it.
	return "printf %s " + shellWords(compact(copied)) + " | " + e.kubectl("create", "-f", "-")
}

func (e *exam) seeLog(pod *v1.Pod, args ...string) string {
	return "`" + e.kubectl(append([]string{"-n", pod.Namespace, "logs", pod.Name}, args...)...) + "`"
}
