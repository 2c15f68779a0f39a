package cli

import (
	"context"

	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent"
)

func runAgent(ctx context.Context, api *rest.Config, root, nodeName string) error {
	return agent.Run(ctx, agent.Config{API: api, Root: root, NodeName: nodeName})
}
