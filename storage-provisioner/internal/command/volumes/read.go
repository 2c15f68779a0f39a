package volumes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const (
	// findTimeout is how long an agent is given for each page of its answer.
	findTimeout = 20 * time.Second
)

var resources = []string{cluster.Claims, cluster.Volumes, cluster.Classes, cluster.Nodes, cluster.Reports, cluster.Leases, cluster.Endpoints}

func (c *Recovery) read(ctx context.Context, namespace string) (snapshot, error) {
	state, err := cluster.Read(ctx, c.config, namespace, resources...)
	if err != nil {
		return snapshot{}, err
	}
	s := newSnapshot(state, state.Agents())
	if len(s.agents) == 0 && (!s.Sees(cluster.Reports, "") || !s.Sees(cluster.Endpoints, protocol.LockNamespace)) {
		return s, fmt.Errorf("you do not have permission to read the agents' status, which is in the ConfigMaps of namespace %s and the Endpoints of namespace %s; "+
			"to restore without that permission, create the claim with the annotation %s", s.Namespaces.Reports(), protocol.LockNamespace, volume.AnnRestoreFrom)
	}
	return s, nil
}

// readComplete returns a snapshot that has every leftover which matches q, or else an error.
func (c *Recovery) readComplete(ctx context.Context, q protocol.Query, timeout time.Duration) (snapshot, error) {
	s, err := c.readAfterDeletions(ctx, q, timeout)
	if err != nil || s.listsPV(q) {
		return s, err
	}
	ask := func(agent cluster.Agent, request protocol.Request) (protocol.Result, error) {
		return c.ask(ctx, agent, request, findTimeout)
	}
	// The DaemonSet may leave some nodes out.
	expectsAgent := func(node string) bool {
		agents := metav1.ListOptions{LabelSelector: protocol.NameLabel + "=" + protocol.Name, FieldSelector: "spec.nodeName=" + node}
		pods, err := c.api.Core.Pods(s.Namespaces.Agents()).List(ctx, agents)
		return err != nil || len(pods.Items) > 0
	}
	return c.completeLists(s, q, ask, expectsAgent)
}

// readAfterDeletions waits until the inventories show all that was deleted before the command began.
// Otherwise a restore straight after a deletion would find an older volume of the same name, or be
// refused because of a claim or a PV that is gone.
func (c *Recovery) readAfterDeletions(ctx context.Context, q protocol.Query, timeout time.Duration) (s snapshot, err error) {
	began := time.Now()
	lastBlocked, blockedBefore := began, 0
	err = wait.PollUntilContextCancel(ctx, slowPollPeriod, true, func(ctx context.Context) (bool, error) {
		readAt := time.Now()
		if s, err = c.read(ctx, q.Namespace); err != nil || s.listsPV(q) && !s.hasObstacle(q) {
			return true, err
		}
		lag, starting := protocol.InventoryLag, len(s.agents) == 0 || s.HasNewManager(s.agents)
		for _, agent := range s.agents {
			if starting = starting || agent.InventoryErr != nil && !agent.Away; agent.Stock {
				lag = protocol.InventoryLag + timers.LockRenewal
			}
		}
		elapsed := readAt.Sub(began)
		blocked, timedOut := s.deletionsUnderWay(q), elapsed > max(lag, timeout)
		// With --all, the other claims are restored after the timeout, once the last deletion that ended is listed.
		if len(blocked) != blockedBefore || len(blocked) > 0 && !timedOut {
			lastBlocked, blockedBefore = time.Now(), len(blocked)
		}
		for _, key := range slices.Sorted(maps.Keys(blocked)) {
			if timedOut && q.Name != "" {
				return true, blocked[key]
			} else if elapsed > lag {
				c.Say("Waiting. %v", blocked[key])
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
func (s snapshot) checkAllSearched(t Target) error {
	if t.Name != "" || len(s.unsearched) == 0 || t.Node != "" && !slices.Contains(s.unsearched, t.Node) {
		return nil
	}
	return fmt.Errorf("the volumes of %s may not all be known; run `storage-provisioner doctor` to find out why, and then run this command again",
		text.Some(s.unsearched, " and "))
}

type askFunc func(cluster.Agent, protocol.Request) (protocol.Result, error)

// completeLists asks each agent whose inventory is incomplete for the leftovers that match q. It fails
// if it cannot get a whole list, and prints a notice about each node whose list may be old or absent.
func (c *Recovery) completeLists(s snapshot, q protocol.Query, ask askFunc, expectsAgent func(node string) bool) (snapshot, error) {
	if len(s.agents) == 0 {
		return s, errors.New("no agent has reported its status, so the contents of the disks are unknown; " +
			"run `storage-provisioner install` with the --root that has the data, or run `storage-provisioner doctor`")
	}
	for _, node := range s.Nodes {
		if _, reported := s.inventories[node.Name]; !reported && !s.agents[0].Stock {
			c.Say("Node %s has no agent, so the volumes on its disk are unknown.", node.Name)
			if expectsAgent(node.Name) {
				s.unsearched = append(s.unsearched, node.Name)
			}
		}
	}
	if s.LacksManager(s.agents) {
		c.Say("No agent has the shared root open, so the volumes in the shared root are unknown.")
		s.unsearched = append(s.unsearched, "the shared root")
	}
	var agents cluster.Agents
	for _, node := range slices.Sorted(maps.Keys(s.inventories)) {
		agent := s.agents.On(node)
		switch {
		case agent.InventoryErr != nil && !agent.Away:
			return s, fmt.Errorf("the list of deleted and orphaned volumes on node %s cannot be read, so no volume was chosen: %w", node, agent.InventoryErr)
		case agent.InventoryErr != nil:
			c.Say("The volumes on node %s are unknown: %v.", node, agent.InventoryErr)
		case agent.Inventory.Incomplete:
			found, skipped, err := c.findAll(agent, q, ask)
			if err != nil {
				return s, fmt.Errorf("the list of deleted and orphaned volumes on node %s is incomplete, so no volume was chosen: %w", node, err)
			}
			// The listed leftovers that do not match stay, for the hints of notFound.
			agent.Inventory.Leftovers = append(slices.DeleteFunc(slices.Clone(agent.Inventory.Leftovers), q.Matches), found...)
			s.skippedTrash += skipped
		case agent.Away:
			c.Say("The agent on node %s is not running, so its list of volumes may be out of date.", node)
		}
		complete := !agent.Away
		for _, disk := range agent.Inventory.Disks {
			if !slices.Contains([]volume.Code{"", volume.CodeRootFull, volume.CodeRootVanishes}, disk.Problem.Code) {
				complete = false
				c.Say("The list of volumes on node %s may be missing the volumes of one root. %s", node, disk.Problem.Cause)
			}
		}
		if agents = append(agents, agent); !complete {
			s.unsearched = append(s.unsearched, node)
		}
	}
	s.inventories = agents.Inventories(s.Volumes)
	return s, nil
}

// findAll gets every page of an agent's answer to q.
func (c *Recovery) findAll(agent cluster.Agent, q protocol.Query, ask askFunc) (found []protocol.Leftover, skippedTrash int, err error) {
	if agent.Away {
		return nil, 0, errors.New("the node's agent is not running; run `storage-provisioner doctor` to find out why")
	}
	c.Say("Asking the agent on node %s for its volumes, because its published list is incomplete.", agent.Node)
	for {
		page, err := ask(agent, protocol.Request{Find: &q})
		found = append(found, page.Leftovers...)
		switch {
		case err != nil:
			return nil, 0, err
		case page.Problem != nil:
			return nil, 0, *page.Problem
		case page.Remaining == 0:
			return found, page.SkippedTrash, nil
		case len(page.Leftovers) == 0:
			return nil, 0, errors.New("the node's agent sent an empty page before the end of the list")
		}
		q.After = &found[len(found)-1]
	}
}
