//go:build linux

package lifecycle

import (
	"context"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// A namespace that was deleted and created again may have other owners. They can annotate a claim, but only an
// administrator can send a request to an agent.

// permitTime lets a claim wait for its class. After that, or after a restart, the administrator runs restore again.
const permitTime = 24 * time.Hour

// Permit notes an administrator's request.
func (p *Populator) Permit(permit protocol.Permit) { p.permits.Set(permit, true, permitTime) }

// CheckNamespace returns a Problem if a leftover is of an earlier namespace than the claim that asks for it, and no
// administrator has permitted that. minikube's stock rights do not allow reading a namespace.
func (p *Populator) CheckNamespace(ctx context.Context, claim *volume.Claim, left store.Leftover) error {
	_, permitted := p.permits.Get(protocol.Permit{Volume: left.Volume, Claim: claim.Name})
	if permitted || p.View.IsOnlyAgent() || left.Claimed().IsZero() {
		return nil
	}
	switch deleted, err := p.API.NamespaceWasDeletedSince(ctx, claim.Namespace, left.Claimed()); {
	case err != nil:
		return volume.Problemf(volume.CodeRejectedByAPI, "The agent cannot read the claim's namespace: %v.", err).
			WithCure("Check the provisioner's permissions. The agent keeps trying.")
	case deleted:
		return volume.Problemf(volume.CodeSourceUnusable,
			"Volume %s belongs to an earlier namespace %s, which was deleted, so a claim cannot restore it by itself.", left.Volume, claim.Namespace).
			WithCure("Ask an administrator to run `storage-provisioner restore %s -n %s --name %s`.", left.Volume, claim.Namespace, claim.Name)
	}
	return nil
}
