package install

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func (c *Cluster) reportClaimsWithoutClass(ctx context.Context, s *state, classes classPlan) error {
	claims, err := list[v1.PersistentVolumeClaim](ctx, c, "/api/v1/persistentvolumeclaims", &v1.PersistentVolumeClaimList{}, metav1.ListOptions{})
	var lines []string
	for _, claim := range claims {
		if why := s.whyWithoutClass(claim, classes); why != "" {
			lines = append(lines, cluster.Key(claim)+": "+why)
		}
	}
	if len(lines) > 0 {
		c.printf("These claims are Pending with no class to serve them. Delete each claim and create it again with a storageClassName from `kubectl get storageclass`:")
	}
	for _, line := range lines {
		c.printf("  %s", line)
	}
	return err
}

// whyWithoutClass says why no class will provision a Pending claim. It returns "" if a class will.
func (s *state) whyWithoutClass(claim *v1.PersistentVolumeClaim, classes classPlan) string {
	switch name, status := s.ClassOf(claim); {
	case !volume.Waiting(claim):
	case status == cluster.ClassUnset && classes.defaultClass == "":
		return "it names no class, and there is no default"
	case status == cluster.ClassEmpty:
		return `it has storageClassName "", which only a manually created PV can match`
	case status == cluster.ClassMissing && !slices.Contains(classes.usable, name), slices.Contains(classes.removed, name):
		return fmt.Sprintf("its class %s does not exist", text.Quote(name))
	}
	return ""
}
