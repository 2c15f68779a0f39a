package doctor

import (
	"encoding/json"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// This file writes the commands that cures suggest.

func (d *diagnosis) kubectl(args ...string) string {
	return "kubectl " + text.ShellQuote(slices.Concat(d.options.ClusterFlags, args)...)
}

// kubectlOn applies a verb to one namespaced object.
func (d *diagnosis) kubectlOn(verb, resource string, object metav1.Object, args ...string) string {
	return d.kubectl(append([]string{"-n", object.GetNamespace(), verb, resource + "/" + object.GetName()}, args...)...)
}

// ownCommand returns a command line of this program or, for install on a Helm release, of Helm.
func (d *diagnosis) ownCommand(args ...string) string {
	words := text.ShellQuote(slices.Concat(args, d.options.ClusterFlags)...)
	if helm := d.ForInstaller(protocol.Name + " " + words); strings.HasPrefix(helm, "helm ") {
		return helm
	}
	return text.ShellQuote(d.options.Program...) + " " + words
}

func (d *diagnosis) installAdvice() string {
	return "To install or repair storage-provisioner, run `" + d.ownCommand("install", "--image", "IMAGE") + "`."
}

func toJSON(value any) string {
	data, _ := json.Marshal(value) // API types and strings always marshal
	return string(data)
}

// patchStep is one operation of a JSON patch.
func patchStep(op, path string, value any) kube.Fields {
	return kube.Fields{"op": op, "path": path, "value": value}
}

const alsoInManifest = " Also change the manifest or chart that the claim came from."

// recreate returns a command that recreates a Pending claim with other values in its immutable spec. If the claim has
// been bound in the meantime, the command fails and deletes nothing. recreate returns nil if a pod may block the
// claim's deletion.
func (c *claimCheck) recreate(spec kube.Fields) []string {
	if c.podsBlockingDeletion() != nil || !c.Sees(cluster.Pods, c.Namespace) {
		return nil
	}
	patch := []kube.Fields{patchStep("test", "/status/phase", v1.ClaimPending)}
	for name, value := range text.InOrder(spec) {
		patch = append(patch, patchStep("add", "/spec/"+name, value))
	}
	for _, stale := range []string{v1.BetaStorageClassAnnotation, volume.AnnSelectedNode} {
		if _, ok := c.Annotations[stale]; ok {
			patch = append(patch,
				kube.Fields{"op": "remove", "path": "/metadata/annotations/" + strings.ReplaceAll(stale, "/", "~1")})
		}
	}
	return []string{c.kubectlOn("patch", "pvc", c, "--dry-run=client", "-o", "json", "--type=json", "-p",
		toJSON(patch)) +
		" | " + c.kubectl("replace", "--force", "-f", "-")}
}

// reserveFor returns the command that gives a Released PV to another claim. It fails if the PV has been bound
// meanwhile.
func (pv *pvCheck) reserveFor(claim *v1.ObjectReference) string {
	return pv.kubectl("patch", "pv", pv.Name, "--type=json", "-p", toJSON([]kube.Fields{
		patchStep("test", "/spec/claimRef/uid", pv.Claim.UID), patchStep("add", "/spec/claimRef", claim),
	}))
}

func (d *diagnosis) markDefault(class *storagev1.StorageClass) string {
	return d.kubectl("annotate", "--overwrite", "storageclass", class.Name, volume.AnnDefault+"=true")
}

func (d *diagnosis) unmarkDefault(class *storagev1.StorageClass) string {
	return d.kubectl("annotate", "storageclass", class.Name, volume.AnnDefault+"-", volume.AnnBetaDefault+"-")
}

func (d *diagnosis) copyClass(class storagev1.StorageClass, name string) string {
	class.APIVersion, class.Kind, class.ObjectMeta = "storage.k8s.io/v1", "StorageClass", metav1.ObjectMeta{Name: name}
	// In some shells, echo would interpret the backslashes in the JSON.
	return "printf %s " + text.ShellQuote(toJSON(class)) + " | " + d.kubectl("create", "-f", "-")
}
