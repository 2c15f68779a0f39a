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

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

var needsNoQuoting = regexp.MustCompile(`^[\w@+=:,./-]+$`)

// shellQuote joins words for a POSIX shell. The words are untrusted, since some come from objects in the cluster.
func shellQuote(words ...string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		if !needsNoQuoting.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

func (d *diagnosis) kubectl(args ...string) string {
	return "kubectl " + shellQuote(slices.Concat(d.options.ClusterFlags, args)...)
}

func (d *diagnosis) ownCommand(args ...string) string {
	flags := d.options.ClusterFlags
	if args[0] == "restore" { // it cannot impersonate, because its --as names the restored claim
		flags = slices.DeleteFunc(slices.Clone(flags), func(flag string) bool { return strings.HasPrefix(flag, "--as") })
	}
	return shellQuote(slices.Concat(d.options.Program, args, flags)...)
}

func toJSON(value any) string {
	data, _ := json.Marshal(value) // API types and strings always marshal
	return string(data)
}

// recreateClaim returns a command that recreates a Pending claim with other values in its immutable spec. If the claim
// has been bound in the meantime, the command fails and deletes nothing. recreateClaim returns nil if a pod may block
// the claim's deletion.
func (d *diagnosis) recreateClaim(claim *v1.PersistentVolumeClaim, spec kube.Fields) []string {
	if len(d.podsBlockingDeletion(claim)) > 0 || !d.Sees(cluster.Pods, claim.Namespace) {
		return nil
	}
	patch := []kube.Fields{{"op": "test", "path": "/status/phase", "value": v1.ClaimPending}}
	for _, name := range slices.Sorted(maps.Keys(spec)) {
		patch = append(patch, kube.Fields{"op": "add", "path": "/spec/" + name, "value": spec[name]})
	}
	for _, stale := range []string{v1.BetaStorageClassAnnotation, volume.AnnSelectedNode} {
		if _, ok := claim.Annotations[stale]; ok {
			patch = append(patch, kube.Fields{"op": "remove", "path": "/metadata/annotations/" + strings.ReplaceAll(stale, "/", "~1")})
		}
	}
	return []string{d.kubectl("-n", claim.Namespace, "patch", "pvc", claim.Name, "--dry-run=client", "-o", "json", "--type=json", "-p", toJSON(patch)) +
		" | " + d.kubectl("replace", "--force", "-f", "-")}
}

const alsoInManifest = " Also change the manifest or chart that the claim came from."

// disableMinikubeAddon gives both commands because, on a cluster with several nodes, minikube runs its addon without
// recording it as enabled.
const disableMinikubeAddon = "On minikube, first run `minikube addons disable storage-provisioner`. If the cluster has several nodes, " +
	"that command does nothing until you have run `minikube addons enable storage-provisioner`, so enable the addon and then disable it."

// addAlternative appends another cure to cure, which may be empty.
func addAlternative(cure, other string) string {
	if cure == "" {
		return other
	}
	return cure + " Or " + strings.ToLower(other[:1]) + other[1:]
}

// moveToClass adds to a finding the cure of recreating the claim in a class that works. class is nil if no class is
// known to work.
func (d *diagnosis) moveToClass(f Finding, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) Finding {
	if !d.Sees(cluster.Classes, "") {
		f.Cure = addAlternative(f.Cure, useWorkingClass)
		return f
	}
	if class == nil {
		if !f.advisesInstall {
			f.Cure = addAlternative(f.Cure, "Recreate the claim with a class that works. Doctor found no such class in this cluster. "+d.installAdvice())
		}
		return f
	}
	if !volume.Plain(claim) {
		f.Cure = addAlternative(f.Cure, "Recreate the claim with a class that supports what the claim asks for: volumeMode Block, a selector, a data source, a restore or a VolumeAttributesClass.")
		return f
	}
	f.Cure = addAlternative(f.Cure, fmt.Sprintf("Recreate the claim with storageClassName %s. The claim has no data yet, so nothing is lost.", class.Name)+alsoInManifest)
	f.Commands = d.recreateClaim(claim, kube.Fields{"storageClassName": class.Name})
	return f
}

func (d *diagnosis) installAdvice() string {
	return "To install storage-provisioner, run `" + d.ownCommand("install", "--image", "IMAGE") + "`."
}

func (d *diagnosis) markDefault(class *storagev1.StorageClass) string {
	return d.kubectl("annotate", "--overwrite", "storageclass", class.Name, volume.AnnDefault+"=true")
}

func (d *diagnosis) unmarkDefault(class *storagev1.StorageClass) string {
	args := []string{"annotate", "storageclass", class.Name}
	for _, mark := range volume.DefaultMarks(class) {
		args = append(args, mark+"-")
	}
	return d.kubectl(args...)
}

func (d *diagnosis) copyClass(class *storagev1.StorageClass, name string) string {
	copied := *class
	copied.APIVersion, copied.Kind, copied.ObjectMeta = "storage.k8s.io/v1", "StorageClass", metav1.ObjectMeta{Name: name}
	// In some shells, echo would interpret the backslashes in the JSON.
	return "printf %s " + shellQuote(toJSON(copied)) + " | " + d.kubectl("create", "-f", "-")
}

func (d *diagnosis) logsCommand(pod *v1.Pod, args ...string) string {
	return "`" + d.kubectl(append([]string{"-n", pod.Namespace, "logs", pod.Name}, args...)...) + "`"
}
