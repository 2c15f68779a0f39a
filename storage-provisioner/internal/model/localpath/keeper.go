package localpath

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// K3sSkipFile keeps a k3s server from applying local-path-provisioner again. Its flag --disable would delete the class
// too.
const K3sSkipFile = "/var/lib/rancher/k3s/server/manifests/local-storage.yaml.skip"

// KeeperOf names what applies a Deployment again by itself. It returns "" if only a user changes the Deployment.
func KeeperOf(deployment metav1.Object) string {
	labels, annotations := deployment.GetLabels(), deployment.GetAnnotations()
	isOfArgo := func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == "argocd-controller" }
	switch owner := metav1.GetControllerOf(deployment); {
	case strings.HasPrefix(annotations["objectset.rio.cattle.io/owner-gvk"], "k3s.cattle.io/"):
		return "k3s"
	case annotations["objectset.rio.cattle.io/id"] != "":
		return "Rancher's Fleet"
	case annotations["argocd.argoproj.io/tracking-id"] != "", labels["argocd.argoproj.io/instance"] != "",
		slices.ContainsFunc(deployment.GetManagedFields(), isOfArgo):
		return "Argo CD"
	case labels["kustomize.toolkit.fluxcd.io/name"] != "", labels["helm.toolkit.fluxcd.io/name"] != "":
		return "Flux"
	case labels["addonmanager.kubernetes.io/mode"] == "Reconcile":
		return "the addon manager"
	case owner != nil:
		return "the " + owner.Kind + " " + owner.Name
	}
	return ""
}

// HelmRelease returns the release that a Deployment belongs to, or "".
func HelmRelease(deployment metav1.Object) string {
	return deployment.GetAnnotations()["meta.helm.sh/release-name"]
}
