package localpath

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// K3sSkipFile keeps a k3s server from applying local-path-provisioner again. Its flag --disable would delete the class
// too.
const K3sSkipFile = "/var/lib/rancher/k3s/server/manifests/local-storage.yaml.skip"

// Keeper is something that applies a Deployment again by itself.
type Keeper struct {
	Name string
	Cure string // a clause that says how to make it stop
}

// KeeperOf returns the zero Keeper for a Deployment that changes only when a user changes it.
func KeeperOf(deployment metav1.Object) Keeper {
	const inSource = "set its replicas to 0 in the source that %s applies"
	labels, annotations := deployment.GetLabels(), deployment.GetAnnotations()
	appliedBy := func(manager string) bool {
		return slices.ContainsFunc(deployment.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Manager == manager
		})
	}
	var name string
	switch owner := metav1.GetControllerOf(deployment); {
	case strings.HasPrefix(annotations["objectset.rio.cattle.io/owner-gvk"], "k3s.cattle.io/"):
		file := strings.Replace(K3sSkipFile, "local-storage",
			cmp.Or(annotations["objectset.rio.cattle.io/owner-name"], "local-storage"), 1)
		return Keeper{
			"k3s",
			"run `sudo touch " + file +
				"` on each server (if k3s runs with --data-dir, use the same file under that directory)",
		}
	case annotations["objectset.rio.cattle.io/id"] != "":
		name = "Rancher's Fleet"
	case annotations["argocd.argoproj.io/tracking-id"] != "", labels["argocd.argoproj.io/instance"] != "",
		appliedBy("argocd-controller"):
		name = "Argo CD"
	case labels["kustomize.toolkit.fluxcd.io/name"] != "", labels["helm.toolkit.fluxcd.io/name"] != "":
		name = "Flux"
	case labels["addonmanager.kubernetes.io/mode"] == "Reconcile":
		name = "the addon manager"
	case owner != nil:
		name = "the " + owner.Kind + " " + owner.Name
	default:
		return Keeper{}
	}
	return Keeper{name, fmt.Sprintf(inSource, name)}
}

// HelmRelease returns the release that a Deployment belongs to, or "".
func HelmRelease(deployment metav1.Object) string {
	return deployment.GetAnnotations()["meta.helm.sh/release-name"]
}
