package install

import (
	"cmp"
	"fmt"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// minikubeProfile returns the name of the minikube cluster, or "" for any other cluster.
func (p *plan) minikubeProfile() (name string) {
	for _, node := range p.Nodes {
		name = cmp.Or(name, node.Labels["minikube.k8s.io/name"])
	}
	return name
}

// checkNoMinikubePod refuses to install beside minikube's own provisioner. Docker Desktop has a Pod of the same name,
// which serves only a class of its own.
func (p *plan) checkNoMinikubePod() error {
	if !p.hasMinikubePod || p.minikubeProfile() == "" {
		return nil
	}
	return fmt.Errorf(
		"minikube's own storage-provisioner Pod is running, so nothing was changed; run `minikube addons disable %[1]s`, which keeps all volumes, and install again; "+
			"with several nodes, that alone does nothing, so run `minikube addons enable %[1]s && minikube addons disable %[1]s`",
		"storage-provisioner -p "+p.minikubeProfile())
}

// isMinikubeRootThatVanishes asks the agents, because nothing else in the cluster shows that minikube runs with the
// driver none or ssh.
func (i *installer) isMinikubeRootThatVanishes(root string) bool {
	return root == volume.MinikubeRoot &&
		slices.ContainsFunc(i.read(cluster.Reports).Agents, func(agent cluster.Agent) bool {
			return agent.Root(root).Problem.Code == volume.CodeRootVanishes
		})
}

// minikubeClass returns the class standard if minikube created it, and it has our label only because our manifests were
// applied over it. Otherwise it returns nil.
func (p *plan) minikubeClass() *storagev1.StorageClass {
	isFromInstall := func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == protocol.Name && entry.Operation == metav1.ManagedFieldsOperationApply
	}
	if class := p.Class(protocol.StandardClass); isOurClass(class) && p.minikubeProfile() != "" &&
		!slices.ContainsFunc(class.ManagedFields, isFromInstall) {
		return class
	}
	return nil
}

// isNeededByMinikube reports whether uninstall has to keep one of the addon's objects.
func (p *plan) isNeededByMinikube(r ref) bool {
	switch r.kind {
	case "ServiceAccount", "Endpoints":
		return p.hasMinikubePod && r.namespace == metav1.NamespaceSystem
	case "StorageClass":
		return r.name == protocol.StandardClass && p.minikubeClass() != nil
	}
	return false
}

// restoreMinikubeClass undoes what our manifests have done to minikube's class. They may have replaced its default mark
// with a wish that no leader has acted on.
func (p *plan) restoreMinikubeClass() {
	class := p.minikubeClass()
	if class == nil {
		return
	}
	annotations := kube.Fields{volume.AnnDefaultWish: nil, volume.AnnDefaultWishSeen: nil}
	wishIsOpen := class.Annotations[volume.AnnDefaultWish] != "" && class.Annotations[volume.AnnDefaultWishSeen] == ""
	if wishIsOpen && volume.DefaultClass(p.Classes) == nil {
		annotations[volume.AnnDefault] = "true"
	}
	p.patches = append(p.patches, classPatch{class.Name, "kept for minikube", kube.Fields{
		"metadata":             kube.Fields{"labels": kube.Fields{protocol.NameLabel: nil}, "annotations": annotations},
		"allowVolumeExpansion": nil,
	}})
}
