//go:build linux

package trash

import (
	"context"
	"errors"
	"slices"

	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// observe gathers the facts that need neither the API server nor a look at every claim.
func (c *Catalog) observe(left Leftover, occasion Occasion) Facts {
	f, opened := Facts{Occasion: occasion, Unrestorable: left.NotRestorable != ""}, left.Root.Store()
	if left.Item != "" || opened == nil {
		f.Referenced, f.Expired = left.referrers != referrers{}, left.expired()
		f.RecordIsBehind = f.Referenced != left.Referenced || left.Retention == ""
		f.DefaultRetention = retentionOf(left.Leftover) == volume.DefaultRetention
	} else if dir := left.dir(); dir != "" {
		f.Overlapped, f.BeingCopied = len(c.Overlapping(dir)) > 0, c.Roots.IsCloneSource(left.Volume)
		f.MayHaveRecord, f.Reused = left.Unrecorded && opened.HasPathlessRecord(), left.NeverDelete &&
			!left.Root.IsMissing(dir)
	}
	return f
}

// confirm adds what the API server says of a leftover's PV.
func (f *Facts) confirm(left Leftover, pv *volume.PV) {
	f.Confirmed, f.HasPV = true, needsTrash(pv, left.Root.Store()) || pv != nil && left.Item == ""
}

// Discard has a leftover purged now.
func (c *Catalog) Discard(ctx context.Context, name string) error {
	nothing := volume.Problemf(volume.CodeNothingToDiscard,
		"Volume %s is no longer in the trash or an orphan, so nothing was discarded.", text.Quote(name)).
		WithCure("It may have just been restored. Run `storage-provisioner volumes -A` to list the volumes.")
	found := c.Named(name)
	if len(found) == 0 {
		return nothing
	}
	root := found[0].Root
	if err := root.CheckResponsive(); err != nil {
		// Otherwise the request would wait for the lock on the root's ownership, and be carried out at some later time.
		return err
	}
	pv, err := c.ReadPV(ctx, name)
	if err != nil {
		return err
	}
	defer root.LockOwnership()()
	// A restore may have taken the data meanwhile.
	current := c.Named(name)
	if len(current) == 0 || current[0].Item != found[0].Item {
		return nothing
	}
	left := current[0]
	facts := c.observe(left, OnRequest)
	facts.confirm(left, pv)
	isYielded := func(provisioner string) bool { return !c.MayServe(provisioner) }
	facts.MayBeNew = left.Unrecorded &&
		(isYielded(volume.MinikubeProvisioner) || slices.ContainsFunc(c.Setup.AlsoServe, isYielded))
	if verdict := Decide(facts); verdict != Purge {
		return volume.Problemf(volume.CodeDataInUse, "%s cannot be discarded.", name).
			WithCure("%s", c.explain(left, verdict))
	}
	opened, err := root.Open()
	if err == nil {
		err = opened.Discard(left.Leftover)
	}
	if errors.Is(err, store.ErrGone) {
		return nothing
	} else if err == nil {
		klog.InfoS("Discarded a volume at a user's request",
			"pv", name, "namespace", left.Claim.Namespace, "claim", left.Claim.Name)
	}
	root.Sweeps.Wake()
	return root.Explain(err)
}

// explain says why a user may not discard a leftover, and what to do about that. It returns "" if nothing is in the
// way.
func (c *Catalog) explain(left Leftover, verdict Verdict) string {
	switch verdict {
	case KeepUnrestorable:
		return left.NotRestorable
	case KeepReferenced:
		return left.referrers.reason(left.Volume)
	case Purge, ReadPV:
		return ""
	}
	return string(verdict)
}
