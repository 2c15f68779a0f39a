package cli

import (
	"context"

	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent"
)

func runAgent(ctx context.Context, api *rest.Config, roots []string, nodeName, listen string) error {
	return agent.Run(ctx, agent.Config{API: api, Roots: roots, NodeName: nodeName, Listen: listen})
}

func checkReady(root string) error { return agent.CheckReady(root) }
