//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// reuse adopts what is at a claim's first path, and returns that path, or "" if nothing is there.
// While something else has that directory it fails, since the claim must not start empty beside it.
func (a *agent) reuse(ctx context.Context, d *disk, disk *store.Store, request volume.Request, name string, claim store.Claim) (string, error) {
	relative := request.Paths()[0]
	dir := path.Join(d.root, relative)
	left, err := disk.At(relative, claim.Namespace)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if taker := a.takenBy(dir); taker != nil {
		return "", fmt.Errorf("its class reuses %q, but PV %s still points at %q. The claim gets the directory once that PV is deleted", dir, taker.Name, volume.Dir(taker))
	}
	if lost := a.lostClaims()[left.Volume]; lost != nil {
		return "", fmt.Errorf("its class reuses %q, which a pod of claim %s may still be using. Delete that claim; the data stays", dir, lost.Name)
	}
	if err == nil {
		err = a.confirmOrphan(ctx, left)
	}
	if err == nil {
		err = disk.Adopt(name, claim, left)
	}
	if errors.Is(err, store.ErrUnusable) || errors.Is(err, store.ErrShared) || errors.Is(err, store.ErrOtherNamespace) {
		return "", fmt.Errorf("its class reuses what is at its path, but %w. Move that away, or use another name", err)
	}
	a.takeStockSoon()
	return relative, d.explain(err)
}
