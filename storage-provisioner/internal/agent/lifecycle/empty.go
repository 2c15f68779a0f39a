//go:build linux

package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// empty is the Source for an ordinary claim.
type empty struct{ *Populator }

func (s empty) Fill(ctx context.Context, o Order) (bool, error) {
	opened, err := o.Root.Open()
	if err != nil {
		return false, o.Root.Explain(err)
	}
	if err := o.Root.CheckAccess(o.Request); err != nil {
		return false, err
	}
	var access image.Access
	access.Mode, access.UID, access.GID = o.Request.Access()
	paths, user := s.View.FreePaths(opened, o.Request.Paths())
	_, err = opened.Create(o.name(), o.RecordedClaim(), paths, access, image.Image(o.Request.Image()))
	switch sized := volume.IsSized(o.Class); {
	case sized && err != nil && !errors.Is(err, store.ErrNoFreePath):
		return false, s.refuseSized(ctx, o, err)
	case err != nil:
		return false, explainCreate(o.Root, err, o.Claim.Namespace, user)
	case sized:
		o.Root.Check()
		s.Capacity.Wake()
	default:
		o.Root.WarnIfLarger(s.Events, o.Claim)
		s.demand.add(o.Root, o.Claim)
	}
	return true, nil
}

func explainCreate(root *roots.Root, err error, namespace string, user *volume.PV) error {
	if !errors.Is(err, store.ErrNoFreePath) {
		return root.Explain(err)
	}
	var detail string
	if user != nil {
		detail = fmt.Sprintf(" (PV %s uses %q)", user.Name, user.Dir)
	}
	return volume.Problemf(volume.CodeNoFreePath, "Every path that the volume could use in %q is taken%s.", path.Join(root.Path, namespace), detail).
		WithCure("Move the existing files away, or create the claim in another namespace.")
}
