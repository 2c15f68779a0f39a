package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const discardsAtOnce = 16

// unlistTimeout is how long discard waits for a discarded volume to leave the published inventory.
const unlistTimeout = 2 * (protocol.InventoryLag + timers.LockRenewal)

// Discard has the agents purge the volumes that the targets name, unless confirm returns an error for their
// descriptions. A target with no name stands for all the trash and orphans. If a name is wrong, nothing is discarded.
func (c *Recovery) Discard(ctx context.Context, targets []Target, timeout time.Duration, confirm func(what []string) error) error {
	var s snapshot
	var chosen []protocol.Located
	var descriptions []string
	var incomplete error
	for _, t := range targets {
		var err error
		if s, err = c.readComplete(ctx, t.query(), timeout); err != nil {
			return err
		}
		found, err := c.chooseForDiscard(s, t)
		if err != nil && t.Name != "" {
			return err
		}
		incomplete = cmp.Or(incomplete, err, s.checkAllSearched(t))
		for _, left := range found {
			if description := text.OneLine(fmt.Sprintf("the data of claim %s/%s, in %s", left.Namespace, left.ClaimName(), s.describe(left))); t.Name == "" ||
				!slices.ContainsFunc(chosen, func(other protocol.Located) bool { return other.Volume == left.Volume }) {
				chosen, descriptions = append(chosen, left), append(descriptions, description)
			}
		}
	}
	if len(chosen) == 0 {
		c.Say("There is nothing to discard.")
		return incomplete
	} else if err := confirm(descriptions); err != nil {
		return err
	}
	return cmp.Or(c.discardAll(ctx, s, chosen, timeout), incomplete)
}

// chooseForDiscard returns what can be discarded, and an error if the target stands for more than that.
func (c *Recovery) chooseForDiscard(s snapshot, t Target) (chosen []protocol.Located, err error) {
	if t.Name != "" {
		left, err := s.pickForDiscard(t)
		return []protocol.Located{left}, err
	}
	for _, left := range t.onNode(s.find(t.query())) {
		if obstacle := s.checkDiscardable(left); obstacle != nil {
			c.Say("Skipped: %v", obstacle)
			err = errors.New("some volumes cannot be discarded, for the reasons above")
		} else if left.Size == "" {
			c.Say("Skipped: %q on node %s has no metadata file, so it may not be a volume. To discard it, run: storage-provisioner discard %s", left.Path, left.Node, left.Volume)
		} else {
			chosen = append(chosen, left)
		}
	}
	return chosen, err
}

func (c *Recovery) discardAll(ctx context.Context, s snapshot, chosen []protocol.Located, timeout time.Duration) error {
	// An agent takes its requests at a fixed pace, so several are sent at once.
	errs := make([]error, len(chosen))
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), discardsAtOnce, len(chosen), func(i int) {
		if errs[i] = ctx.Err(); errs[i] == nil {
			errs[i] = c.discard(ctx, s, chosen[i], timeout)
		}
	})
	if errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil }); len(chosen) == 1 || len(errs) == 0 {
		return errors.Join(errs...)
	}
	for _, err := range errs {
		c.Say("Not discarded: %v", err)
	}
	return fmt.Errorf("%d of %s were not discarded, for the reasons above", len(errs), text.Count(len(chosen), "volume"))
}

func (c *Recovery) discard(ctx context.Context, s snapshot, left protocol.Located, timeout time.Duration) error {
	result, err := c.ask(ctx, s.agents.On(left.Node), protocol.Request{Discard: &protocol.Discard{Volume: left.Volume}}, timeout)
	switch {
	case err != nil:
		return fmt.Errorf("cannot confirm that %s was discarded by the agent on node %s: %w", left.Volume, left.Node, err)
	case result.Problem == nil:
		_, _ = c.waitUntilUnlisted(ctx, left) // the volume is discarded even if the list is slow to show it
		c.Say("Discarded %s. Its space is freed in the background.", left.Volume)
		return nil
	case result.Problem.Code != volume.CodeNothingToDiscard:
		return fmt.Errorf("%s cannot be discarded. %w", left.Volume, *result.Problem)
	}
	if s, err = c.waitUntilUnlisted(ctx, left); err != nil {
		return *result.Problem
	}
	for _, pv := range s.Volumes {
		if pv.Annotations[volume.AnnRestoredFrom] == left.Volume {
			return fmt.Errorf("%s has just been restored as PV %s, so nothing was discarded", left.Volume, pv.Name)
		}
	}
	return fmt.Errorf("%s is no longer in the trash or an orphan, so nothing was discarded; run `storage-provisioner volumes -A` to list the volumes", left.Volume)
}

func (s snapshot) pickForDiscard(t Target) (protocol.Located, error) {
	found, err := s.candidates(t)
	if err != nil {
		return protocol.Located{}, err
	}
	left := found[0]
	copies := protocol.CopiesOf(left, found)
	switch {
	case len(copies) < len(found) && left.Volume != t.Name:
		return left, fmt.Errorf("claim %s has %d deleted or orphaned volumes; name the volume to discard: %s", t.Name, len(found), s.describeAll(found))
	case slices.ContainsFunc(copies, func(other protocol.Located) bool { return other.Node != left.Node }):
		return left, fmt.Errorf("a root has been copied between nodes, so several nodes have the data; choose the copy to discard with --node: %s", s.describeAll(copies))
	}
	return left, s.checkDiscardable(left)
}

func (s snapshot) checkDiscardable(left protocol.Located) error {
	if why := cmp.Or(left.NotRestorable, left.NotDiscardable); why != "" {
		return fmt.Errorf("%s cannot be discarded. %s", left.Volume, why)
	}
	if s.agents.On(left.Node).Away {
		return fmt.Errorf("the agent on node %s is not running, so nothing was discarded on that node; run `storage-provisioner doctor` to find out why", left.Node)
	}
	return nil
}

// waitUntilUnlisted returns a snapshot in which the inventory of a leftover's node no longer lists it.
func (c *Recovery) waitUntilUnlisted(ctx context.Context, left protocol.Located) (s snapshot, err error) {
	err = wait.PollUntilContextTimeout(ctx, slowPollPeriod, unlistTimeout, true, func(ctx context.Context) (bool, error) {
		s, err = c.read(ctx, left.Namespace)
		sameVolume := func(other protocol.Leftover) bool { return other.Volume == left.Volume }
		return err == nil && !slices.ContainsFunc(s.inventories[left.Node].Leftovers, sameVolume), nil
	})
	return s, err
}
