package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// unlistTimeout is how long discard waits for a discarded volume to leave the published inventory.
const unlistTimeout = 2 * (protocol.InventoryLag + timers.LockRenewal)

// Discard has the agents purge the volumes that the targets name, unless confirm returns an error for their
// descriptions. A target with no name stands for all the trash and orphans. If a name is wrong, nothing is discarded.
func (c *Cluster) Discard(ctx context.Context, targets []Target, confirm func(what []string) error) (err error) {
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
	var descriptions []string
	for _, left := range chosen {
		descriptions = append(descriptions,
			text.OneLine(
				fmt.Sprintf("the data of claim %s/%s, in %s", left.Namespace, left.ClaimName(), s.describe(left))))
	}
	if chosen == nil {
		c.Say("There is nothing to discard.")
		return incomplete
	} else if err := confirm(descriptions); err != nil {
		return err
	}
	return cmp.Or(c.discardAll(ctx, s, chosen), incomplete)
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
	switch {
	case len(copies) < len(found) && left.Volume != t.Name:
		return left, fmt.Errorf("claim %s has %d deleted or orphaned volumes; name the volume to discard: %s",
			t.Name, len(found), s.describeAll(found))
	case len(placement.OnNode(copies, left.Node)) < len(copies):
		return left, fmt.Errorf(
			"a root has been copied between nodes, so several nodes have the data; choose the copy to discard with --node: %s",
			s.describeAll(copies))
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
	_ = wait.PollUntilContextTimeout(ctx, slowPollPeriod, unlistTimeout, true, func(ctx context.Context) (bool, error) {
		after, err := c.read(ctx, chosen[0].Namespace)
		isDiscarded := func(left protocol.Located) bool {
			failure, asked := failures[left.Node][left.Volume]
			return asked && failure == nil
		}
		return err == nil && placement.Search(after.Inventories, isDiscarded) == nil, nil
	})
	return forEach(context.WithoutCancel(ctx), c, chosen, "discarded", func(left protocol.Located) error {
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
