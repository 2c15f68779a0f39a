package volumes

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// replacement is a claim and its new contents: those of a source, or else an archive.
type replacement struct {
	boundClaim
	from            source // only its what is set for an archive
	in              contents
	stripComponents int
}

// toReplace is bound, with the cure for a claim that has no contents to replace.
func (s state) toReplace(key string) (boundClaim, error) {
	if claim := s.ClaimsByKey[key]; claim != nil && claim.Spec.VolumeName == "" {
		return boundClaim{}, fmt.Errorf(
			"claim %s exists, but has no volume yet; delete the claim and run this command without --replace, or start the claim's pod and use --replace",
			key)
	}
	return s.bound(key)
}

// replace gives all the claims their new contents, or none. The pods are stopped once, when all the contents are ready.
func (c *Cluster) replace(ctx context.Context, s state, set Set, verb string, all []replacement) error {
	var keys, sources []string
	var blocked error
	for _, r := range all {
		keys, sources = append(keys, r.key), append(sources, r.from.what)
		blocked = cmp.Or(blocked, checkReplaceable(r.boundClaim, s.users(r.key, ""), set.RestartPods))
	}
	claims := describeClaims(keys)
	if err := cmp.Or(s.checkWhole(set, keys, func(names []string) []string {
		if verb == "import" {
			return []string{"--all -f DIRECTORY-WITH-ALL-ARCHIVES/"}
		}
		// The old contents of a set have IDs that begin alike.
		stem, _, _ := strings.Cut(all[0].from.volume, ".")
		for _, left := range s.find(Target{}) {
			if i := slices.Index(names, left.Superseded.Claim); i >= 0 && strings.HasPrefix(left.Volume, stem) {
				names[i] = left.Volume
			}
		}
		return names
	}), blocked); err != nil {
		return err
	} else if c.DryRun {
		c.Say("Would replace the contents of %s with those of %s.", claims, text.Some(sources, ", "))
		return nil
	}

	const unchanged = "The contents of %s are unchanged."
	id := strings.ToLower(rand.Text()[:10])
	plan := protocol.Replacement{ID: "old-" + id, By: verb}
	var open sessions
	defer func() {
		open.close()
		for _, one := range open {
			c.sayWhoMayHaveTheFence(ctx, *one.claim, "")
		}
	}()
	for i, r := range all {
		if plan.Source = r.from.what; len(all) > 1 {
			plan.ID = fmt.Sprintf("old-%s.%d", id, i+1)
			plan.Namespace, plan.Claim, plan.Annotation = all[0].Namespace, all[0].Name, volume.AnnDecision+id
		}
		if err := c.stage(ctx, s, &open, r, plan); err != nil {
			return withOutcome(err, unchanged, claims)
		}
	}
	err := c.fenceAndStopPods(ctx, open, set.RestartPods)
	if err == nil {
		_, err = open.step("")
	}
	if err != nil {
		return withOutcome(open.turnBack(err), unchanged, claims)
	}
	if len(all) > 1 {
		// Ctrl-C does not cancel this call, so that its outcome is known.
		replaced, failure := c.Decide(context.WithoutCancel(ctx), plan, true)
		if !replaced && !kube.MayHaveWritten(failure) {
			err = open.turnBack(fmt.Errorf("the decision cannot be written on claim %s: %w",
				keys[0], cmp.Or(failure, errors.New("an agent has cancelled the replacement"))))
			return withOutcome(err, unchanged, claims)
		}
		err = failure
	}
	var replies []protocol.Reply
	if err == nil {
		replies, err = open.step("")
	}
	if _, refused := errors.AsType[volume.Problem](err); refused && len(all) == 1 {
		return withOutcome(err, unchanged, claims)
	} else if err != nil {
		return withOutcome(err,
			"The agents leave %s with either the old contents or the new contents, and never with a mixture. If the contents were replaced, `storage-provisioner volumes` lists the old contents as superseded.",
			claims)
	}
	if len(all) > 1 { // every agent has acted, so none will ask for the decision
		_ = kube.Patch(ctx, c.Core.PersistentVolumeClaims(plan.Namespace), &volume.Meta{Name: plan.Claim},
			kube.Annotation(plan.Annotation, nil))
	}
	c.sayReplaced(set, all, replies)
	return nil
}

// stage adds the session of an agent that has a claim's new contents ready. That agent copies a source on its own node,
// and any other passes through this command.
func (c *Cluster) stage(ctx context.Context, s state, open *sessions, r replacement, plan protocol.Replacement) error {
	request := protocol.Replace{Volume: r.pv.Name, Claim: r.UID, Plan: plan, StripComponents: r.stripComponents}
	export := &protocol.Export{Namespace: r.from.namespace, Volume: r.from.volume, Compression: archive.Zstd}
	switch {
	case r.in.whole != nil:
	case r.from.node == r.node, r.from.node == cluster.UnknownNode:
		request.From = export
	default:
		exporter, err := c.dial(ctx, s, r.from.node, protocol.Request{Export: export})
		if err != nil {
			return err
		}
		defer exporter.Close()
		if r.in, err = openContents(exporter, exporter.Progress); err != nil {
			return err
		}
	}
	request.Size = r.in.size()
	conn, err := c.dial(ctx, s, r.node, protocol.Request{Replace: &request})
	if err != nil {
		return err
	}
	*open = append(*open, session{conn, r.asSource("claim")})
	reply, err := c.upload(conn, r.in)
	if c.sayNotes(r.from.what, reply); err != nil && plan.Claim != "" {
		return fmt.Errorf("claim %s: %w", r.key, err)
	}
	return err
}

func (c *Cluster) sayReplaced(set Set, all []replacement, replies []protocol.Reply) {
	undo, canUndo := "storage-provisioner restore", true
	for i, reply := range replies {
		c.sayNotes(all[i].from.what, reply)
		c.Say("Claim %s now has the contents of %s.", all[i].key, all[i].from.what)
		if undo += " " + reply.ID; reply.Expires.IsZero() {
			canUndo = false
			c.Say("The old contents of %s are being deleted permanently, because its trash retention is zero.",
				all[i].key)
		} else {
			c.Say("The old contents are in the trash as %s, and are kept for %s.", reply.ID, timeUntil(reply.Expires))
		}
	}
	if undo += " --replace"; set.RestartPods {
		undo += " --restart-pods"
	}
	if set.Partial {
		undo += " --partial"
	}
	if canUndo {
		c.Say("To undo this, run: %s", strings.TrimSpace(undo+" "+set.ClusterFlags))
	}
}

// timeUntil rounds, since the node's clock set the time.
func timeUntil(then time.Time) string {
	return duration.HumanDuration(max(0, time.Until(then)+5*time.Second))
}
