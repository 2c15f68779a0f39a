//go:build linux

package agent

import (
	"context"

	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// answerRequests carries out the commands' requests, one at a time, until ctx ends. It waits for the
// first full inventory, so that no answer is incomplete.
func answerRequests(ctx context.Context, mailbox *nodeapi.Mailbox, inventory *monitor.Inventory, discard func(name string) error) {
	select {
	case <-ctx.Done():
	case <-inventory.Ready:
	}
	mailbox.Serve(ctx, func(request nodeapi.Request) (result nodeapi.Result) {
		switch {
		case request.Find != nil:
			result = request.Find.Page(inventory.All().Leftovers)
		case request.Discard != nil:
			if err := discard(request.Discard.Volume); err != nil {
				klog.InfoS("Not discarded", "pv", request.Discard.Volume, "reason", err)
				result.Problem = new(volume.AsProblem(err))
			}
		default:
			result.Problem = new(volume.Problemf(volume.CodeUnknown, "The agent does not know this kind of request.").WithCure("Upgrade it with `storage-provisioner install`."))
		}
		return result
	})
}
