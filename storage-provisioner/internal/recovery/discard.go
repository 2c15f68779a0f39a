package recovery

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/volume"
)

// unlistTimeout is how long discard waits for a discarded volume to leave the published inventory.
const unlistTimeout = 2 * (nodeapi.InventoryLag + nodeapi.RenewPeriod)

// Discard has an agent purge one volume, unless confirm returns an error for the description that it is given.
func (c *Cluster) Discard(ctx context.Context, t Target, timeout time.Duration, confirm func(what string) error) error {
	s, err := c.readComplete(ctx, t.query(), timeout)
	if err != nil {
		return err
	}
	left, err := s.pickForDiscard(t)
	if err != nil {
		return err
	}
	if err := confirm(text.OneLine(fmt.Sprintf("the data of claim %s/%s, in %s", left.Namespace, left.Claim, s.describe(left)))); err != nil {
		return err
	}
	result, err := c.ask(ctx, s.agents.On(left.Node), nodeapi.Request{Discard: &nodeapi.Discard{Volume: left.Volume}}, timeout)
	switch {
	case err != nil:
		return fmt.Errorf("%s on node %s is not known to be discarded: %w", left.Volume, left.Node, err)
	case result.Problem == nil:
		_, _ = c.waitUntilUnlisted(ctx, left) // the volume is discarded even if the list is slow to show it
		c.say("Discarded %s. Its space is freed in the background.", left.Volume)
		return nil
	case result.Problem.Code != volume.CodeNothingToDiscard:
		return fmt.Errorf("%s cannot be discarded. %w", left.Volume, *result.Problem)
	}
	if s, err = c.waitUntilUnlisted(ctx, left); err != nil {
		return *result.Problem
	}
	for _, pv := range s.Volumes {
		if pv.Annotations[volume.AnnRestoredFrom] == left.Volume {
			return fmt.Errorf("%s was restored meanwhile, as PV %s, so nothing was discarded", left.Volume, pv.Name)
		}
	}
	return fmt.Errorf("%s is no longer in the trash or an orphan, so nothing was discarded; `storage-provisioner volumes -A` lists what there is", left.Volume)
}

func (s snapshot) pickForDiscard(t Target) (nodeapi.Located, error) {
	found, err := s.candidates(t)
	if err != nil {
		return nodeapi.Located{}, err
	}
	left := found[0]
	copies := nodeapi.CopiesOf(left, found)
	switch {
	case len(copies) < len(found) && left.Volume != t.Name:
		return left, fmt.Errorf("claim %s has left %d volumes, so name one of them: %s", t.Name, len(found), s.describeAll(found))
	case slices.ContainsFunc(copies, func(other nodeapi.Located) bool { return other.Node != left.Node }):
		return left, fmt.Errorf("a root has been copied between nodes, so choose the data to discard with --node: %s", s.describeAll(copies))
	}
	if why := cmp.Or(left.NotRestorable, left.NotDiscardable); why != "" {
		return left, fmt.Errorf("%s cannot be discarded. %s", left.Volume, why)
	}
	if s.agents.On(left.Node).Away {
		return left, fmt.Errorf("the agent on node %s is not running, so nothing was discarded; `storage-provisioner doctor` says why", left.Node)
	}
	return left, nil
}

// waitUntilUnlisted returns a snapshot in which the inventory of a leftover's node no longer lists it.
func (c *Cluster) waitUntilUnlisted(ctx context.Context, left nodeapi.Located) (s snapshot, err error) {
	err = wait.PollUntilContextTimeout(ctx, pollPeriod, unlistTimeout, true, func(ctx context.Context) (bool, error) {
		s, err = c.read(ctx, left.Namespace)
		sameVolume := func(other nodeapi.Leftover) bool { return other.Volume == left.Volume }
		return err == nil && !slices.ContainsFunc(s.inventories[left.Node].Leftovers, sameVolume), nil
	})
	return s, err
}
