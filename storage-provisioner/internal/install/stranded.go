package install

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

func (c *Cluster) nameStrandedClaims(ctx context.Context, s snapshot, defaultClass string) error {
	claims, err := list[v1.PersistentVolumeClaim](ctx, c, "/api/v1/persistentvolumeclaims")
	heading := "These claims are Pending with no class to serve them. Delete each and make it again with a storageClassName from `kubectl get storageclass`:"
	for _, claim := range claims {
		why := s.whyStranded(claim, defaultClass)
		if why == "" {
			continue
		}
		if heading != "" {
			c.say("%s", heading)
			heading = ""
		}
		c.say("  %s/%s: %s", claim.Namespace, claim.Name, why)
	}
	return err
}

// whyStranded leaves out a claim that names no class if there is a default, since it is given that.
func (s snapshot) whyStranded(claim *v1.PersistentVolumeClaim, defaultClass string) string {
	switch name, set := volume.ClassOf(claim); {
	case !volume.Waiting(claim):
	case !set && defaultClass == "":
		return "it names no class, and there is no default"
	case set && name == "":
		return `it has storageClassName "", which only a hand-made PV can match`
	case set && s.class(name) == nil && !slices.Contains(ourClasses, name):
		return fmt.Sprintf("its class %s does not exist", text.Quote(name))
	}
	return ""
}
