package cli

import (
	"context"

	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent"
)

func (o *runOptions) runAgent(ctx context.Context, api *rest.Config, nodeName string) error {
	return agent.Run(ctx, agent.Config{API: api, Roots: o.roots, NodeName: nodeName, Listen: o.listen, TrashRetention: o.retention.value})
}

func checkReady(root string) error { return agent.CheckReady(root) }
