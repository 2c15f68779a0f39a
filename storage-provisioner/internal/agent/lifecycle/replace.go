//go:build linux

package lifecycle

import (
	"context"
	"fmt"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// Exchange gives a fenced volume its prepared contents. The volume stays fenced.
func (r *Reconciler) Exchange(name string, opened *store.Store, plan store.Replacement) error {
	if err := opened.Exchange(name, plan); err != nil {
		return err
	}
	if pv := r.PV(name); pv != nil {
		r.Events.Inform(pv.Claim, kube.ReasonRolledBack, fmt.Sprintf(
			"The volume now has the contents of %.200s. Its earlier contents are in the trash as %s.",
			plan.Source, plan.ID))
	}
	return nil
}

// observeReplacement votes against a replacement that its command has left prepared, to learn the outcome for good.
func (r *Reconciler) observeReplacement(ctx context.Context, f *transferFacts) (err error) {
	if f.plan, err = f.store.Prepared(f.name); err == nil {
		f.Replaced, err = r.API.Decide(ctx, protocol.Replacement(f.plan), false)
	}
	return err
}
