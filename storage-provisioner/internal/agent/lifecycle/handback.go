//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// reportLag is how long it may take for the leader to see a new offer in this agent's report.
const reportLag = time.Second

const handedBackCure = "Meanwhile, the agent has asked for the claim to be scheduled to another node. If the claim keeps returning to this node, cordon the node."

// handBackIfFaulty gives up a claim if its root can take no volume, and returns err with what happens next.
func (r *Reconciler) handBackIfFaulty(ctx context.Context, f *facts, err error) error {
	if f.root.Check().Code == "" {
		return err
	} else if volume.IsSized(f.class) {
		r.Capacity.Publish(ctx)
	}
	if !r.Rights.HandBack(ctx, f.claim.Waiting, f.class) {
		return err
	}
	return volume.AsProblem(err).WithCure(handedBackCure)
}

// refuseSized acts on the error from making an empty sized volume, and returns what to tell the claim, or nil.
// Before the claim leaves, the node publishes an offer that rules it out, so that it is not sent straight back.
// If the offer says that the claim fits, it is lowered below the request of declined, which is a claim of the same pod.
func (r *Reconciler) refuseSized(ctx context.Context, f *facts, declined *volume.Claim, err error) error {
	_, lacksRoom := errors.AsType[store.NoRoomError](err)
	problem := volume.AsProblem(f.root.Explain(err))
	switch {
	case f.root.Check().Code != "":
		return problem // populate hands the claim back
	case volume.AwaitsAnnotation(f.claim.Waiting, f.class):
		return nil // the claim may not be written yet, and the annotation requeues it
	case lacksRoom:
		r.Capacity.Publish(ctx)
		problem = volume.Problemf(volume.CodeNoRoom,
			"The claim's request of %s does not fit in the %s. The agent has asked for the claim to be scheduled to another node.",
			new(f.request.Image().Capacity()), f.root).
			WithCure("If the claim stays Pending, no node that its pod can use has enough free space. A pod that already has a Bound claim on this node can use only this node. %s%s",
				protocol.NoRoomCure, protocol.DescribeTrash(f.root.Trashed.Load()))
	default:
		r.Capacity.Decline(ctx, declined, problem)
		problem = problem.WithCure(handedBackCure)
	}
	if volume.WaitsForPod(f.class) || kube.Sleep(ctx, reportLag) {
		r.Rights.HandBack(ctx, f.claim.Waiting, f.class)
	}
	return problem
}
