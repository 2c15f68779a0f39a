package cli

import (
	"context"
	"io"
	"os"
	"runtime/debug"

	"k8s.io/client-go/rest"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/relay"
)

// gcPercent is the agent's default for GOGC. The agent mostly waits, so its memory matters more than its processor time.
const gcPercent = 33

func (o *runOptions) runAgent(ctx context.Context, api *rest.Config, nodeName, namespace string) error {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	return agent.Run(ctx, agent.Config{
		API: api, Roots: o.roots, NodeName: nodeName, Namespace: namespace, Listen: o.listen, TrashRetention: o.retention.text, SizedVolumes: o.sized, HostRoot: o.hostRoot, Setup: o.setup.Setup,
	})
}

func defaultRoots() []string { return roots.Defaults() }

func checkReady(root string) error { return agent.CheckReady(root) }

func runRelay(ctx context.Context, roots []string, stdout io.Writer) error {
	return relay.Copy(ctx, roots, os.Stdin, stdout)
}
