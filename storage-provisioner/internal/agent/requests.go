//go:build linux

package agent

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// answerRequests carries out the commands' requests, one at a time, until ctx ends. It waits for the
// first full inventory, so that no answer is incomplete.
func (p *parts) answerRequests(ctx context.Context) {
	inventory := p.tracker.Inventory
	select {
	case <-ctx.Done():
	case <-inventory.Ready:
	}
	p.mailbox.Serve(ctx, func(request protocol.Request) (result protocol.Result) {
		if p.shared != nil {
			p.shared.AwaitOpen(ctx, p.tracker.Roots.Shared)
		}
		switch {
		case request.Find != nil:
			if err := inventory.CheckListed(); err != nil {
				result.Problem = new(volume.AsProblem(err))
			} else {
				result = request.Find.Page(inventory.All().Leftovers)
			}
		case request.Discard != nil:
			began := time.Now()
			if err := p.operations.Count(monitor.Discard, began, p.discard(ctx, request.Discard.Volume)); err != nil {
				klog.InfoS("Could not discard a volume", "pv", request.Discard.Volume, "reason", err)
				result.Problem = new(volume.AsProblem(err))
			}
		case request.Permit != nil:
			p.reconciler.Populator.Permit(*request.Permit)
		default:
			result.Problem = new(volume.Problemf(volume.CodeUnknown, "The agent does not support this kind of request.").WithCure("Upgrade the agents with `storage-provisioner install --image NEWER_IMAGE`."))
		}
		return result
	})
}

// discard stops waiting for a root that hangs, so that later requests are answered.
func (p *parts) discard(ctx context.Context, name string) error {
	leftovers := p.tracker.Leftovers
	err, finished := timers.Await(func() error {
		// Without this check, the request would wait for the root's Ownership and be carried out at some later time.
		for _, left := range leftovers.Named(name) {
			if err := left.Root.CheckResponsive(); err != nil {
				return err
			}
		}
		return leftovers.Discard(ctx, name, p.rights.MayServe)
	}, p.tracker.Roots.AnyHangs)
	if !finished {
		return volume.Problemf(volume.CodeRootUnresponsive, "A root on the node does not respond, and discarding %s has not finished.", text.Quote(name)).
			WithCure("The discard cannot be cancelled, and may finish when the root responds again. Run `storage-provisioner doctor` to see which root does not respond.")
	}
	return err
}
