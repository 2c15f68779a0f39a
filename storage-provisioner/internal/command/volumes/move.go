package volumes

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Move moves a claim's volume, or all those of a node, to other nodes or to another root.
func (c *Cluster) Move(ctx context.Context, o MoveOptions) error {
	s, err := c.readSettled(ctx, o)
	switch everywhere := o.From != "" && !o.Chosen; {
	case err != nil:
		return err
	case !s.Sees(cluster.Nodes, ""), everywhere && !s.Sees(cluster.Claims, ""), everywhere && !s.Sees(cluster.Pods, ""):
		return errors.New(
			"you do not have permission to list the nodes, or the claims and pods of all namespaces; docs/security.md names the roles that this command needs")
	}
	if named, _ := s.bound(o.key()); o.ToRoot != "" {
		o.To = cmp.Or(o.To, o.From, named.node)
	}
	claims, err := s.claimsToMove(o)
	if err = cmp.Or(s.checkNode(o.To), err, s.checkRoot(o.From, o.FromRoot), s.checkRoot(o.To, o.ToRoot)); err != nil {
		return err
	}
	dataNodes, err := c.findDataNodes(ctx, s, claims)
	if err != nil {
		return err
	}
	if len(claims) == 0 {
		c.Say("No Bound claim has a volume that can be moved from %s.", place(o.From, o.FromRoot))
	}
	moves, results := s.planMoves(claims, o, dataNodes), map[string]func() error{}
	for _, m := range moves {
		results[m.key] = sync.OnceValue(func() error {
			if m.after != "" && results[m.after]() != nil && m.err == nil {
				m.err = fmt.Errorf("it stays with claim %s, since one pod needs both", m.after)
			}
			return c.runMove(ctx, s, m)
		})
	}
	err = forEach(ctx, c, volumesAtOnce, moves, "moved", func(m move) error { return results[m.key]() })
	after, readErr := c.readWithPods(ctx, o.Namespace)
	if readErr == nil {
		c.sayWhichPodsAreStuck(after, o, claims)
	}
	if o.From == "" {
		return err
	} else if readErr != nil {
		return cmp.Or(err, fmt.Errorf("cannot list what stays on node %s: %w", o.From, readErr))
	}
	if !c.DryRun {
		claims = nil
	}
	lines, needed := after.whatStays(o, claims)
	for _, line := range lines {
		c.Say("%s", line)
	}
	return cmp.Or(err, needed)
}

// readSettled waits for the agents to finish the moves that an earlier command has left past the point of no return.
func (c *Cluster) readSettled(ctx context.Context, o MoveOptions) (s state, err error) {
	// A claim that has lost its PV in a move is Bound again within a resync of the controller manager.
	lostUntil := time.Now().Add(min(c.Timeout, 20*time.Second))
	err = c.poll(ctx, func() (bool, error) {
		if s, err = c.readWithPods(ctx, o.Namespace); err != nil {
			return true, err
		}
		for _, claim := range s.Claims {
			accepted, lost := false, claim.Spec.VolumeName != "" &&
				s.Setup.Serves(claim.Annotations[volume.AnnProvisioner])
			if pv := s.pv(claim.Spec.VolumeName); pv != nil {
				accepted = pv.Move.To != "" && (o.From == "" || s.nodeOf(pv) == o.From)
				lost = claim.Status.Phase == v1.ClaimLost && pv.MovedFrom != ""
			}
			isUnsettled := accepted || lost && time.Now().Before(lostUntil)
			if key := cluster.Key(claim); isUnsettled && o.isIn(claim) {
				c.SayOnce("Waiting for claim %s to be bound to its PV.", key)
				kube.Sleep(ctx, time.Second)
				return false, fmt.Errorf(
					"an earlier move of claim %s has not finished; run `storage-provisioner doctor %[1]s` to find out why",
					key)
			}
		}
		return true, nil
	})
	return s, err
}

// findDataNodes asks every agent for the records of the volumes whose node is gone.
func (c *Cluster) findDataNodes(ctx context.Context, s state, claims []boundClaim) (map[string][]string, error) {
	var names, rootIDs []string
	for _, claim := range claims {
		if s.isGone(claim.node) {
			names, rootIDs = append(names, claim.pv.Name), append(rootIDs, claim.pv.RootID)
		}
	}
	dataNodes := map[string][]string{}
	for _, agent := range s.Agents {
		mayHaveData := !agent.Away || slices.ContainsFunc(rootIDs, agent.Inventory.HasRoot)
		if canAsk := !agent.Stock && !s.isGone(agent.Node); names == nil || !canAsk || !mayHaveData {
			continue
		}
		reply, err := c.ask(ctx, s, agent.Node, protocol.Request{HasRecords: names})
		if err != nil {
			return nil, withOutcome(err, "That node may have the data, so nothing was moved.")
		}
		for _, name := range reply.Volumes {
			dataNodes[name] = append(dataNodes[name], agent.Node)
		}
	}
	return dataNodes, nil
}

func (c *Cluster) runMove(ctx context.Context, s state, m move) error {
	to := place(m.to, m.root)
	switch {
	case m.err != nil:
		return fmt.Errorf("claim %s was not moved: %w", m.key, m.err)
	case m.to == m.node && isInRoot(m.pv.Dir, m.root):
		c.Say("Claim %s is already on %s. To move it to another disk there, name that disk's root with --to-root.",
			m.key, to)
		return nil
	case c.DryRun && m.dataNode == m.to:
		c.Say("Would point the PV of claim %s at node %s, which has its data.", m.key, m.to)
		return nil
	case c.DryRun:
		c.Say("Would move claim %s from node %s to %s.", m.key, cmp.Or(m.dataNode, m.node), to)
		return nil
	}
	if m.dataNode != "" {
		if err := c.pointAtData(ctx, s, m); err != nil || m.dataNode == m.to {
			return err
		}
		m.node = m.dataNode
	}
	c.Say("Moving claim %s from node %s to %s.", m.key, m.node, to)
	left, err := c.copyVolume(ctx, s, m)
	if err != nil {
		return err
	}
	switch err := c.waitUntilOn(ctx, m.boundClaim, m.to, m.root); {
	case errors.Is(err, errClaimDeleted):
		return err
	case err != nil:
		return withOutcome(err, "%s", m.unknownOutcome())
	case left.Expires.IsZero():
		c.Say(
			"Claim %s is Bound on %s. If node %s keeps the old copy, `storage-provisioner volumes` shows its ID.",
			m.key, to, m.node)
	default:
		c.Say("Claim %s is Bound on %s. Its old copy is in the trash of node %s as %s, and is kept for %s.",
			m.key, to, m.node, left.ID, timeUntil(left.Expires))
	}
	return nil
}

func (c *Cluster) pointAtData(ctx context.Context, s state, m move) error {
	_, err := c.ask(ctx, s, m.dataNode,
		protocol.Request{Arrive: &protocol.Arrive{Volume: m.pv.Name, ID: rand.Text(), HasData: true}})
	if err == nil {
		err = c.waitUntilOn(ctx, m.boundClaim, m.dataNode, "")
	}
	if err == nil {
		c.Say("Claim %s is Bound on node %s, which already had its data.", m.key, m.dataNode)
	}
	return withOutcome(err, "The data of claim %s is unchanged. If the claim has not moved, run this command again.",
		m.key)
}

// copyVolume returns the old node's last Reply.
func (c *Cluster) copyVolume(ctx context.Context, s state, m move) (reply protocol.Reply, err error) {
	id, outcome := rand.Text(), "This command has not moved claim "+m.key+"."
	defer func() { err = withOutcome(err, "%s", outcome) }()
	old, err := c.dial(ctx, s, m.node,
		protocol.Request{Leave: &protocol.Leave{Volume: m.pv.Name, Claim: m.UID, ID: id, To: m.to}})
	if err != nil {
		return reply, err
	}
	defer c.sayWhoMayHaveTheFence(ctx, m.boundClaim, m.node)
	defer old.Close()
	if _, err := receive(old); err != nil {
		return reply, err
	}
	// The volume is fenced, so every pod that can have it is in this list.
	pods, err := c.currentUsers(ctx, m.boundClaim, m.node)
	if err = cmp.Or(err, usedOnNode(m.boundClaim, pods)); err != nil {
		return reply, sessions{{Conn: old}}.turnBack(err)
	} else if reply, err = proceed(old); err != nil {
		return reply, err
	}
	defer c.showBytes(old.Progress)()
	in, err := openContents(old, old.Progress)
	if err != nil {
		return reply, err
	}
	fresh, err := c.dial(ctx, s, m.to,
		protocol.Request{Arrive: &protocol.Arrive{
			Volume: m.pv.Name, ID: id, Root: m.root, Image: reply.Image, Size: in.size(),
		}})
	if err != nil {
		return reply, err
	}
	defer fresh.Close()
	if err := in.sendTo(fresh); err != nil {
		return reply, err
	}
	outcome = m.unknownOutcome() // the new node may accept the move from here on
	if _, err := endData(fresh); err != nil {
		return reply, err
	}
	reply, _ = proceed(old) // the old node learns the outcome from the PV, also if it is down now
	return reply, nil
}

func (m move) unknownOutcome() string {
	return fmt.Sprintf(
		"Claim %s still has all its data, where it was or on %s. If the claim has not moved, run this command again.",
		m.key, place(m.to, m.root))
}

var errClaimDeleted = errors.New("was deleted during the move, so the PV's reclaim policy applies to the data")

func (c *Cluster) waitUntilOn(ctx context.Context, claim boundClaim, node, root string) error {
	began := time.Now()
	for current := range c.follow(ctx, claim.PersistentVolumeClaim) {
		// Nil while the API server is away, and between the old PV and the new one.
		switch pv, _ := c.ReadPV(ctx, claim.pv.Name); {
		case current.deleted:
			return fmt.Errorf("claim %s %w", claim.key, errClaimDeleted)
		case pv != nil && (pv.Location.Name != node || !isInRoot(pv.Dir, root)):
			return errors.New(
				"the move was cancelled, because an agent stopped, the new node or root is gone, or the PV was changed")
		case pv != nil && current.Status.Phase == v1.ClaimBound:
			return nil
		case time.Since(began) > c.Timeout:
			return fmt.Errorf(
				"the claim is not Bound yet; run `storage-provisioner doctor %s` to find out why", claim.key)
		}
	}
	return context.Cause(ctx)
}

// sayWhichPodsAreStuck names the pods that cannot start where their volumes are after the moves. A pod that
// waits for a volume in another root of its own node does start, because the kubelet reads the PV again at each sync.
func (c *Cluster) sayWhichPodsAreStuck(s state, o MoveOptions, asked []boundClaim) {
	for _, b := range s.movable() {
		if from := b.pv.MovedFrom; from == "" || from == b.node || from != o.From && !hasVolume(asked, b.pv.Name) {
			continue
		}
		group := []demand{{claim: b.PersistentVolumeClaim}}
		pods := s.podsOf(group)
		for _, pod := range pods {
			if cmp.Or(pod.Spec.NodeName, b.node) != b.node {
				c.SayOnce(
					"Pod %s/%s is bound to node %s, and cannot start there. To delete the pod, run: kubectl -n %[1]s delete pod %[2]s",
					pod.Namespace, pod.Name, pod.Spec.NodeName)
			}
		}
		if node := s.NodesByName[b.node]; node != nil {
			if why := s.newPlacer().whyNoPod(node, pods, group); why != "" {
				c.Say("Warning: node %s %s. To undo the move, run: storage-provisioner move %s --to %s",
					b.node, why, b.key, b.pv.MovedFrom)
			}
		}
	}
}
