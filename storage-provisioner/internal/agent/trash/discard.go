//go:build linux

package trash

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Discard has a leftover purged now. mayServe reports whether a provisioner name is ours to serve right now.
func (c *Catalog) Discard(ctx context.Context, name string, mayServe func(provisioner string) bool) error {
	nothing := volume.Problemf(volume.CodeNothingToDiscard, "Volume %s is not in the trash and is not an orphan.", text.Quote(name))
	found := c.Named(name)
	if len(found) == 0 {
		return nothing
	}
	left := found[0]
	if err := c.ConfirmOrphan(ctx, left.Leftover); err != nil {
		return err
	}
	left.Root.Ownership.Lock()
	defer left.Root.Ownership.Unlock()
	// A restore may have taken the data meanwhile.
	current := c.Named(name)
	if len(current) == 0 || current[0].Item != left.Item {
		return nothing
	}
	left = current[0]
	if left.Unrecorded && slices.ContainsFunc(append([]string{volume.MinikubeProvisioner}, c.View.Setup.AlsoServe...), func(name string) bool { return !mayServe(name) }) {
		return volume.Problemf(volume.CodeDataInUse, "Another provisioner is running, and may have just created the directory.").WithCure("Stop that provisioner first.")
	}
	if why := cmp.Or(left.NotRestorable, c.whyNotDiscardable(left)); why != "" {
		return volume.Problemf(volume.CodeDataInUse, "%s cannot be discarded.", name).WithCure("%s", why)
	}
	opened, err := left.Root.Open()
	if err == nil {
		err = opened.Discard(left.Leftover)
	}
	if errors.Is(err, store.ErrGone) {
		return nothing
	} else if err == nil {
		klog.InfoS("Discarded a volume at a user's request", "pv", name, "namespace", left.Claim.Namespace, "claim", left.Claim.Name)
	}
	left.Root.ScheduleSweep()
	return left.Root.Explain(err)
}

// whyNotDiscardable returns why a leftover that could be restored may not be discarded, or "".
func (c *Catalog) whyNotDiscardable(left Leftover) string {
	opened := left.Root.Store()
	if left.dir() == "" || opened == nil {
		return left.holder.reason(left.Volume)
	}
	switch others := c.View.Overlapping(left.dir()); {
	case len(others) > 0:
		return fmt.Sprintf("PV %s points at %q, which overlaps this volume. Delete that PV first.", others[0].Name, others[0].Dir)
	case c.Roots.IsCloneSource(left.Volume):
		return "The volume is being cloned or exported. Wait until that has finished, or delete the clone."
	case left.Unrecorded && opened.HasPathlessRecord():
		return "The directory may belong to a volume whose metadata file is damaged. The agent's log names the file. Repair or delete that file, and restart the agent."
	case left.NeverDelete && !left.Root.IsMissing(left.dir()):
		return fmt.Sprintf("The directory %q existed before a class with reuse used it, so the agent never deletes it. "+
			"Delete the directory on the node yourself, and then discard the volume to delete its metadata file.", left.dir())
	}
	return ""
}
