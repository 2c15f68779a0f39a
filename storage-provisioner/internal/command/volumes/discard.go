package volumes

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// unlistTimeout is how long discard waits for a discarded volume to leave the published inventory.
const unlistTimeout = 2 * (protocol.InventoryLag + timers.LockRetry)

// Discard has the agents purge the volumes that the targets name, after a question unless yes is set. A target with no
// name stands for all the trash and orphans. If a name is wrong, nothing is discarded.
func (c *Cluster) Discard(ctx context.Context, targets []Target, yes bool) (err error) {
	var s state
	var chosen []protocol.Located
	var incomplete error
	for _, t := range targets {
		if s, err = c.readComplete(ctx, t); err != nil {
			return err
		} else if t.Name == "" {
			all, err := c.allDiscardable(s, t)
			chosen, incomplete = append(chosen, all...), cmp.Or(incomplete, err, s.checkAllSearched(t))
		} else if left, err := s.pickForDiscard(t); err != nil {
			return err
		} else if placement.CopiesOf(left.Volume, chosen) == nil {
			chosen = append(chosen, left)
		}
	}
	if chosen == nil {
		c.Say("There is nothing to discard.")
		return incomplete
	}
	c.Say("This removes:")
	for _, left := range chosen {
		c.Say("  the data of claim %s/%s, in %s", left.Namespace, left.ClaimName(), s.describe(left))
	}
	if !yes {
		c.Say("Remove this data for good? [y/N]")
		if err := interruptibly(ctx, readConsent); err != nil {
			return withOutcome(err, "Nothing was discarded.")
		}
	}
	return cmp.Or(c.discardAll(ctx, s, chosen), incomplete)
}

func readConsent() error {
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n') // the end of the input is a no
	if answer = text.Fold(answer); answer != "y" && answer != "yes" {
		return errors.New("answer y, or give --yes")
	}
	return nil
}

// allDiscardable returns what can be discarded, and an error if the target stands for more than that.
func (c *Cluster) allDiscardable(s state, t Target) (chosen []protocol.Located, err error) {
	for _, left := range s.findOnNode(t) {
		if obstacle := s.checkDiscardable(left); obstacle != nil {
			c.SayOnce("Skipped: %v", obstacle)
			err = errors.New("some volumes cannot be discarded, for the reasons above")
		} else if left.Size == "" {
			c.Say(
				"Skipped: %q on node %s has no metadata file, so it may not be a volume. To discard it, run: storage-provisioner discard %s",
				left.Path, left.Node, left.Volume)
		} else {
			chosen = append(chosen, left)
		}
	}
	return chosen, err
}

func (s state) pickForDiscard(t Target) (protocol.Located, error) {
	found, err := s.candidates(t)
	if err != nil {
		return protocol.Located{}, err
	}
	left := found[0]
	copies := placement.CopiesOf(left.Volume, found)
	if len(copies) < len(found) && left.Volume != t.Name || len(placement.OnNode(copies, left.Node)) < len(copies) {
		return left, fmt.Errorf(
			"%s has %d deleted or orphaned volumes; name the volume to discard, with --node if several nodes have it: %s",
			t.Name, len(found), s.describeAll(found))
	}
	return left, s.checkDiscardable(left)
}

func (s state) checkDiscardable(left protocol.Located) error {
	if why := cmp.Or(left.NotRestorable, left.NotDiscardable); why != "" {
		return fmt.Errorf("%s cannot be discarded. %s", left.Volume, why)
	}
	if s.Agents.On(left.Node).Away {
		return fmt.Errorf(
			"the agent on node %s is not running, so nothing was discarded on that node; run `storage-provisioner doctor` to find out why",
			left.Node)
	}
	return nil
}

// discardsInRequest keeps a request within the size of one frame of the relay.
const discardsInRequest = 10_000

func (c *Cluster) discardAll(ctx context.Context, s state, chosen []protocol.Located) error {
	byNode, failures := map[string][]string{}, map[string]map[string]error{}
	for _, left := range chosen {
		byNode[left.Node] = append(byNode[left.Node], left.Volume)
	}
	for node, names := range byNode {
		failures[node] = map[string]error{}
		for part := range slices.Chunk(names, discardsInRequest) {
			c.discardOn(ctx, s, node, part, failures[node])
		}
	}
	// The volumes are discarded even if the lists are slow to show that.
	kube.Poll(ctx, slowPollPeriod, unlistTimeout, func() bool {
		after, err := c.read(ctx, chosen[0].Namespace)
		isDiscarded := func(left protocol.Located) bool {
			failure, asked := failures[left.Node][left.Volume]
			return asked && failure == nil
		}
		return err == nil && placement.Search(after.Inventories, isDiscarded) == nil
	})
	return forEach(context.WithoutCancel(ctx), c, 1, chosen, "discarded", func(left protocol.Located) error {
		err := failures[left.Node][left.Volume]
		if err == nil {
			c.Say("Discarded %s. Its space is freed in the background.", left.Volume)
		}
		return err
	})
}

// discardOn puts the result for each name in failures, which is nil for a volume that is discarded.
func (c *Cluster) discardOn(ctx context.Context, s state, node string, names []string, failures map[string]error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := time.AfterFunc(c.Timeout, func() { cancel(fmt.Errorf("the agent has not answered in %v", c.Timeout)) })
	defer timeout.Stop()
	conn, err := c.dial(ctx, s, node, protocol.Request{Discard: names})
	for _, name := range names {
		var reply protocol.Reply
		if timeout.Reset(c.Timeout); err == nil {
			reply, err = receive(conn)
		}
		if failures[name] = nil; err != nil {
			failures[name] = fmt.Errorf("cannot confirm that %s was discarded by the agent on node %s: %w",
				name, node, err)
		} else if reply.Problem.Code != "" {
			failures[name] = reply.Problem
		}
	}
}
