package volumes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// readComplete returns a state that has every leftover of a target, or else an error.
func (c *Cluster) readComplete(ctx context.Context, t Target) (state, error) {
	s, err := c.readAfterDeletions(ctx, t)
	if err != nil || s.isCertain(t) {
		return s, err
	}
	return c.completeLists(s, func(node string) (whole protocol.Inventory, err error) {
		conn, err := c.dial(ctx, s, node, protocol.Request{List: true})
		if err != nil {
			return whole, err
		}
		defer conn.Close()
		err = json.NewDecoder(conn).Decode(&whole)
		return whole, err
	}, func(node string) bool {
		// The DaemonSet may leave some nodes out.
		pod, err := c.podOf(ctx, s, node)
		return err != nil || pod != nil
	})
}

// isCertain reports whether a target is the PV of a listed leftover, so that no later list can change the choice.
func (s state) isCertain(t Target) bool {
	t.Node = "" // the chosen node may not have listed its copy yet
	return s.restoreOf(t).IsCertain(s.find(t))
}

// readAfterDeletions waits until the inventories show all that was deleted before the command began.
// Otherwise a restore straight after a deletion would find an older volume of the same name, or be
// refused because of a claim or a PV that is gone.
func (c *Cluster) readAfterDeletions(ctx context.Context, t Target) (s state, err error) {
	began := time.Now()
	lastBlocked, blockedBefore := began, 0
	err = wait.PollUntilContextCancel(ctx, slowPollPeriod, true, func(ctx context.Context) (bool, error) {
		readAt := time.Now()
		if s, err = c.read(ctx, t.Namespace); err != nil {
			return true, err
		} else if unseen := s.checkSeesAgents(); unseen != nil && s.Agents == nil {
			return true, fmt.Errorf("%w; to restore without them, create the claim with the annotation %s",
				unseen, volume.AnnRestoreFrom)
		} else if found := s.find(t); s.isCertain(t) && found[0].NotRestorable+found[0].NotDiscardable == "" {
			return true, nil
		}
		lag, starting := s.InventoryLag(), len(s.Agents) == 0 || s.HasNewManager() ||
			slices.ContainsFunc(s.Agents, func(agent cluster.Agent) bool {
				return agent.InventoryErr != nil && !agent.Away
			})
		elapsed := readAt.Sub(began)
		blocked, timedOut := s.deletionsUnderWay(t), elapsed > max(lag, c.Timeout)
		// With --all, the other claims are restored after the timeout, once the last deletion that ended is listed.
		if len(blocked) != blockedBefore || len(blocked) > 0 && !timedOut {
			lastBlocked, blockedBefore = time.Now(), len(blocked)
		}
		for _, why := range text.InOrder(blocked) {
			if timedOut && t.Name != "" {
				return true, why
			} else if elapsed > lag {
				c.SayOnce("Waiting. %v", why)
			}
		}
		return readAt.Sub(lastBlocked) >= lag && (!starting || elapsed > timers.FirstReport), nil
	})
	if ctx.Err() != nil {
		err = errors.New("interrupted; nothing was changed")
	}
	return s, err
}

// checkAllSearched fails if a target that stands for all volumes may have missed some.
func (s state) checkAllSearched(t Target) error {
	if s.unsearched == nil || t.Node != "" && !slices.Contains(s.unsearched, t.Node) {
		return nil
	}
	return fmt.Errorf(
		"the volumes of %s may not all be known; run `storage-provisioner doctor` to find out why, and then run this command again",
		text.Some(s.unsearched, " and "))
}

// completeLists asks each agent whose inventory is incomplete for the whole list. It fails
// if it cannot get a whole list, and prints a notice about each node whose list may be old or absent.
func (c *Cluster) completeLists(
	s state, ask func(node string) (protocol.Inventory, error), expectsAgent func(node string) bool,
) (state, error) {
	if len(s.Agents) == 0 {
		return s, errors.New("no agent has reported its status, so the contents of the disks are unknown; " +
			"run `storage-provisioner install` with the --root that has the data, or run `storage-provisioner doctor`")
	}
	for _, node := range s.Nodes {
		if _, reported := s.Inventories[node.Name]; !reported && !s.Agents[0].Stock {
			c.SayOnce("Node %s has no agent, so the volumes on its disk are unknown.", node.Name)
			if expectsAgent(node.Name) {
				s.unsearched = append(s.unsearched, node.Name)
			}
		}
	}
	if s.LacksManager() {
		c.SayOnce(
			"No agent has the shared root open, so the volumes in the shared root are unknown. `storage-provisioner doctor` says why.")
		s.unsearched = append(s.unsearched, "the shared root")
	}
	var agents cluster.Agents
	for node := range text.InOrder(s.Inventories) {
		agent := s.Agents.On(node)
		var err error
		switch {
		case agent.InventoryErr != nil && (!agent.Away || agent.Report.Inventory != ""):
			err = agent.InventoryErr
		case agent.Inventory.Incomplete:
			c.SayOnce("Asking the agent on node %s for its volumes, because its published list is incomplete.", node)
			agent.Inventory, err = ask(node)
		case agent.Away:
			c.SayOnce("The agent on node %s is not running, so its list of volumes may be missing or out of date.",
				node)
		}
		if err != nil {
			return s, fmt.Errorf(
				"the list of deleted and orphaned volumes on node %s cannot be read in full, so no volume was chosen: %w",
				node, err)
		}
		complete := !agent.Away
		for _, disk := range agent.Inventory.Disks {
			if !slices.Contains([]volume.Code{"", volume.CodeRootFull, volume.CodeRootVanishes}, disk.Problem.Code) {
				complete = false
				c.SayOnce("The list of volumes on node %s may be missing the volumes of one root. %s",
					node, disk.Problem.Cause)
			}
		}
		if agents = append(agents, agent); !complete {
			s.unsearched = append(s.unsearched, node)
		}
	}
	s.Inventories = agents.Inventories(s.Volumes)
	return s, nil
}
