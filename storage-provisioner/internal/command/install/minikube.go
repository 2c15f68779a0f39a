package install

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/manifest"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

const (
	minikubePrefix  = "minikube.k8s.io/"
	minikubeProfile = minikubePrefix + "name"
)

// isMinikube recognises minikube by the labels on its nodes, or else by its StorageClass.
func (s *state) isMinikube() bool {
	return slices.ContainsFunc(s.Nodes, func(node *v1.Node) bool {
		for key := range node.Labels {
			if strings.HasPrefix(key, minikubePrefix) {
				return true
			}
		}
		return false
	}) || slices.ContainsFunc(s.Classes, func(class *storagev1.StorageClass) bool {
		return class.Provisioner == volume.MinikubeProvisioner && class.Labels[manifest.ModeLabel] != "" && !protocol.HasLabel(class)
	})
}

// checkNoMinikubePod refuses to install beside minikube's own provisioner.
func (s *state) checkNoMinikubePod() error {
	if !s.hasMinikubePod {
		return nil
	}
	const problem = "minikube's own storage-provisioner Pod is running, so nothing was changed"
	if len(s.Nodes) > 1 {
		return fmt.Errorf("%s; with several nodes, minikube does not record that addon as enabled, so disabling it alone does nothing; "+
			"run `%s && %s`, which keeps all volumes, and install again", problem, s.addonCommand("enable"), s.addonCommand("disable"))
	}
	return fmt.Errorf("%s; run `%s`, which keeps all volumes, and install again", problem, s.addonCommand("disable"))
}

func (s *state) addonCommand(action string) string {
	command := "minikube addons " + action + " storage-provisioner"
	for _, node := range s.Nodes {
		if profile := node.Labels[minikubeProfile]; profile != "" && profile != "minikube" {
			return command + " -p " + profile
		}
	}
	return command
}

// minikubeRootVanishes asks the agents, because nothing else in the cluster shows that minikube runs with the
// driver none or ssh.
func (c *Cluster) minikubeRootVanishes(ctx context.Context) bool {
	reports, _ := c.listReports(ctx) // the next step reads them too, and returns the error
	return slices.ContainsFunc(reports, func(report *v1.ConfigMap) bool {
		return protocol.ReadReport(report).Root(volume.MinikubeRoot).Problem.Code == volume.CodeRootVanishes
	})
}
