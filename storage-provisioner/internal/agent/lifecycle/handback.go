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

// handBackIfFaulty gives up a claim if its root can take no volume, and returns err with what happens next.
func (p *populator) handBackIfFaulty(ctx context.Context, o Order, err error) error {
	if o.Root.Check().Problem.Code == "" {
		return err
	} else if volume.IsSized(o.Class) {
		p.Capacity.Publish(ctx)
	}
	if !p.Rights.HandBack(ctx, o.Claim.Waiting, o.Class) {
		return err
	}
	problem := volume.AsProblem(err).WithCure("Meanwhile, the agent has asked for the claim to be scheduled to another node.")
	if volume.WaitsForPod(o.Class) && !volume.IsSized(o.Class) {
		return problem.WithCure("For directory volumes, Kubernetes has no safe way to exclude this node, so the scheduler may choose it again. " +
			"If that happens, cordon the node, or use a sized class, whose volumes are scheduled by free space.")
	}
	return problem
}

// refuseSized acts on the error from making an empty sized volume, and returns what to tell the claim, or nil.
// Before the claim leaves, the node publishes an offer that rules it out, so that it is not sent straight back.
func (p *populator) refuseSized(ctx context.Context, o Order, err error) error {
	claim, size := o.Claim.Waiting, new(o.Request.Image().Capacity())
	_, lacksRoom := errors.AsType[store.NoRoomError](err)
	problem := volume.AsProblem(o.Root.Explain(err))
	handBack := func() {
		if volume.WaitsForPod(o.Class) || kube.Sleep(ctx, reportLag) {
			p.Rights.HandBack(ctx, claim, o.Class)
		}
	}
	switch {
	case o.Root.Check().Problem.Code != "":
		return problem // Populate hands the claim back
	case volume.AwaitsAnnotation(claim, o.Class):
		return nil // the claim may not be written yet, and the annotation requeues it
	case lacksRoom:
		p.Capacity.Publish(ctx)
		handBack()
		_, trashed := o.Root.RoomForImages()
		return volume.Problemf(volume.CodeNoRoom, "The claim's request of %s does not fit in the %s. The agent has asked for the claim to be scheduled to another node.", size, o.Root).
			WithCure("If the claim stays Pending, no node that its pod can use has enough free space. A pod that already has a Bound claim on this node can use only this node.").
			WithCure("%s%s", protocol.NoRoomCure, protocol.DescribeTrash(trashed))
	}
	p.Capacity.Decline(ctx, o.Claim, problem)
	handBack()
	return problem.WithCure("Meanwhile, the agent has asked for the claim to be scheduled to another node.")
}
