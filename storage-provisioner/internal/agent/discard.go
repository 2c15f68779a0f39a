//go:build linux

package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

func (a *agent) askDiscard(names string) {
	for name := range strings.FieldsSeq(names) {
		a.discards.Add(name)
	}
}

// discard never fails, so that it is not tried again: whoever still wants it asks again.
func (a *agent) discard(ctx context.Context, name string) error {
	defer a.takeStockSoon()
	all := a.leftovers()
	i := slices.IndexFunc(all, func(left leftover) bool { return left.Volume == name })
	if i < 0 {
		klog.InfoS("Asked to discard what is neither trash nor an orphan", "pv", name)
	} else if err := a.discardLeftover(ctx, all[i]); err != nil {
		klog.ErrorS(err, "Not discarded", "pv", name)
	} else {
		klog.InfoS("Discarded on request", "pv", name, "namespace", all[i].Claim.Namespace, "claim", all[i].Claim.Name)
	}
	return nil
}

func (a *agent) discardLeftover(ctx context.Context, left leftover) error {
	provisioner := volume.LocalProvisioner
	if left.Unrecorded {
		provisioner = volume.MinikubeProvisioner // which may have just made it
	}
	end, ok := a.begin(ctx, left.Volume, provisioner)
	if !ok {
		return errStandingBy
	}
	defer end()
	disk, err := left.disk.open()
	if err = cmp.Or(err, a.confirmOrphan(ctx, left.Leftover)); err != nil {
		return err
	}
	a.reclaiming.Lock()
	defer a.reclaiming.Unlock()
	if why := cmp.Or(left.obstacle, a.whyKept(left)); why != "" {
		return volume.Refusal(why)
	}
	defer left.disk.purgeSoon()
	return disk.Discard(left.Leftover)
}

// whyKept returns why a leftover that could be restored may not be discarded, or "".
func (a *agent) whyKept(left leftover) string {
	if left.dir() == "" {
		return ""
	}
	if others := a.caches.overlapping(left.dir()); len(others) > 0 {
		return fmt.Sprintf("PV %s points at %q, which overlaps it. Delete that PV first.", others[0].Name, volume.Dir(others[0]))
	}
	if a.disks.copying(left.Volume) {
		return "It is being cloned. Wait for the clone, or delete it."
	}
	disk := left.disk.last()
	if left.Unrecorded && disk != nil && disk.HasPathlessRecord() {
		return "It may belong to a record that is damaged, which the agent's log names. Repair or remove that record, and restart the agent."
	}
	if left.Adopted && disk != nil {
		if exists, err := disk.Exists(left.Path); exists || err != nil {
			return fmt.Sprintf("A class with reuse took over %q, and such a directory is never removed. Remove it on the node yourself, and then discard its record.", left.dir())
		}
	}
	return ""
}
