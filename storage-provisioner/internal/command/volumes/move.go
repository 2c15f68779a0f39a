package volumes

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Move moves a claim's volume, or all those of a node, to other nodes.
func (c *Cluster) Move(ctx context.Context, o MoveOptions) error {
	s, err := c.readSettled(ctx, o)
	switch everywhere := o.From != "" && !o.Chosen; {
	case err != nil:
		return err
	case !s.Sees(cluster.Nodes, ""), everywhere && !s.Sees(cluster.Claims, ""), everywhere && !s.Sees(cluster.Pods, ""):
		return errors.New("you do not have permission to list the nodes, or the claims and pods of all namespaces; docs/rights.md lists the permissions that this command needs")
	case o.To != "" && s.NodesByName[o.To] == nil:
		return s.noSuchNode(o.To)
	}
	workloads, err := c.Read(ctx, o.Namespace, cluster.StatefulSets) // there are none if the user may not list them
	if err != nil {
		return err
	}
	s = s.withFuturePods(workloads.StatefulSets)
	claims, err := s.claimsToMove(o)
	if err != nil {
		return err
	}
	holders, err := c.findHolders(ctx, s, claims)
	if err != nil {
		return err
	}
	if len(claims) == 0 {
		c.Say("No Bound claim has a volume that can be moved from node %s.", o.From)
	}
	failed := map[string]bool{}
	err = forEach(ctx, c, s.planMoves(claims, o.To, holders), "moved", func(m move) error {
		if failed[m.after] && m.err == nil {
			m.err = fmt.Errorf("it stays with claim %s, since one pod needs both", m.after)
		}
		err := c.runMove(ctx, s, m, o.DryRun)
		failed[m.key()] = err != nil
		return err
	})
	after, readErr := c.readWithPods(ctx, o.Namespace)
	if readErr == nil {
		c.sayWhichPodsAreStuck(after.withFuturePods(workloads.StatefulSets), o, claims)
	}
	if o.From == "" {
		return err
	} else if readErr != nil {
		return cmp.Or(err, fmt.Errorf("cannot list what stays on node %s: %w", o.From, readErr))
	}
	lines, needed := after.whatStays(o, claims)
	c.SayAll(lines)
	return cmp.Or(err, needed)
}

// readSettled waits for the agents to finish the moves that an earlier command has left past the point of no return.
func (c *Cluster) readSettled(ctx context.Context, o MoveOptions) (s state, err error) {
	var waiting string
	// A claim that has lost its PV in a move is Bound again within a resync of the controller manager.
	lostUntil := time.Now().Add(min(c.Timeout, 20*time.Second))
	late := func() error {
		return fmt.Errorf("an earlier move of claim %s has not finished; run `storage-provisioner doctor %[1]s` to find out why", waiting)
	}
	err = c.poll(ctx, late, func() (_ bool, err error) {
		if s, err = c.readWithPods(ctx, o.Namespace); err != nil {
			return true, err
		}
		for _, claim := range s.Claims {
			pv := s.PVsByName[claim.Spec.VolumeName]
			accepted := pv != nil && volume.MoveOf(pv).To != "" && (o.From == "" || s.nodeOf(pv) == o.From)
			lost := claim.Spec.VolumeName != "" && time.Now().Before(lostUntil) &&
				(pv == nil && s.Setup.Serves(claim.Annotations[volume.AnnProvisioner]) || pv != nil && claim.Status.Phase == v1.ClaimLost && pv.Annotations[volume.AnnMovedFrom] != "")
			if waiting = cluster.Key(claim); o.isIn(claim.Namespace, claim.Name) && (accepted || lost) {
				c.SayOnce("Waiting for claim %s to be bound to its PV.", waiting)
				kube.Sleep(ctx, time.Second)
				return false, nil
			}
		}
		return true, nil
	})
	return s, err
}

// findHolders asks every agent for the records of the volumes whose node is gone.
func (c *Cluster) findHolders(ctx context.Context, s state, claims []boundClaim) (map[string][]string, error) {
	var names, rootIDs []string
	for _, claim := range claims {
		if claim.node != "" && s.NodesByName[claim.node] == nil {
			names, rootIDs = append(names, claim.pv.Name), append(rootIDs, volume.RootID(claim.pv))
		}
	}
	holders := map[string][]string{}
	for _, agent := range s.Agents {
		if names == nil || agent.Stock || s.NodesByName[agent.Node] == nil || agent.Away && !slices.ContainsFunc(rootIDs, agent.Inventory.HasRoot) {
			continue
		}
		reply, err := c.ask(ctx, s, agent.Node, protocol.Request{HasRecords: names})
		if err != nil {
			return nil, withOutcome(err, "That node may have the data, so nothing was moved.")
		}
		for _, name := range reply.Volumes {
			holders[name] = append(holders[name], agent.Node)
		}
	}
	return holders, nil
}

func (c *Cluster) runMove(ctx context.Context, s state, m move, dryRun bool) error {
	switch {
	case m.err != nil:
		return fmt.Errorf("claim %s was not moved: %w", m.key(), m.err)
	case m.to == m.node:
		c.Say("Claim %s is already on node %s.", m.key(), m.to)
		return nil
	case dryRun && m.holder == m.to:
		c.Say("Would point the PV of claim %s at node %s, which has its data.", m.key(), m.to)
		return nil
	case dryRun:
		c.Say("Would move claim %s from node %s to node %s.", m.key(), cmp.Or(m.holder, m.node), m.to)
		return nil
	}
	if m.holder != "" {
		if err := c.pointAtHolder(ctx, s, m); err != nil || m.holder == m.to {
			return err
		}
		m.node = m.holder
	}
	c.Say("Moving claim %s from node %s to node %s.", m.key(), m.node, m.to)
	left, err := c.copyVolume(ctx, s, m)
	if err != nil {
		return err
	}
	switch err := c.waitUntilOn(ctx, m.boundClaim, m.to); {
	case errors.Is(err, errClaimDeleted):
		return err
	case err != nil:
		return m.unknownOutcome(err)
	case left.Expires.IsZero():
		c.Say("Claim %s is Bound on node %s.", m.key(), m.to)
	default:
		c.Say("Claim %s is Bound on node %s. Its old copy is in the trash of node %s as %s, and is kept for %s.", m.key(), m.to, m.node, left.ID, timeUntil(left.Expires))
	}
	return nil
}

func (c *Cluster) pointAtHolder(ctx context.Context, s state, m move) error {
	_, err := c.ask(ctx, s, m.holder, protocol.Request{Arrive: &protocol.Arrive{Volume: m.pv.Name, ID: rand.Text(), HasData: true}})
	if err == nil {
		err = c.waitUntilOn(ctx, m.boundClaim, m.holder)
	}
	if err == nil {
		c.Say("Claim %s is Bound on node %s, which already had its data.", m.key(), m.holder)
	}
	return withOutcome(err, "The data of claim %s is unchanged. If the claim has not moved, run this command again.", m.key())
}

// copyVolume returns the old node's last Reply.
func (c *Cluster) copyVolume(ctx context.Context, s state, m move) (reply protocol.Reply, err error) {
	id, maybeAccepted := rand.Text(), false
	defer func() {
		if maybeAccepted {
			err = m.unknownOutcome(err)
		} else {
			err = withOutcome(err, "This command has not moved claim %s.", m.key())
		}
	}()
	old, err := c.dial(ctx, s, m.node, protocol.Request{Leave: &protocol.Leave{Volume: m.pv.Name, Claim: m.UID, ID: id, To: m.to}})
	if err != nil {
		return reply, err
	}
	defer old.Close()
	if _, err := receive(old); err != nil {
		return reply, err
	}
	// The volume is fenced, so every pod that can have it is in this list.
	pods, err := c.currentUsers(ctx, m.boundClaim, m.node)
	if err = cmp.Or(err, usedOnNode(m.boundClaim, pods)); err != nil {
		return reply, turnBack(old, err)
	} else if reply, err = step(old, true); err != nil {
		return reply, err
	}
	defer c.showBytes(old.Progress)()
	plain, description, err := archive.Open(old)
	if err != nil {
		return reply, err
	}
	fresh, err := c.dial(ctx, s, m.to, protocol.Request{Arrive: &protocol.Arrive{Volume: m.pv.Name, ID: id, Image: reply.Image, Size: sizeIn(description)}})
	if err != nil {
		return reply, err
	}
	defer fresh.Close()
	if err := sendData(fresh, plain); err != nil {
		return reply, err
	}
	maybeAccepted = true
	if _, err := endData(fresh); err != nil {
		return reply, err
	}
	reply, _ = step(old, true) // the old node learns the outcome from the PV, also if it is down now
	return reply, nil
}

func (m move) unknownOutcome(err error) error {
	return withOutcome(err, "Claim %s still has all its data, on node %s or node %s. If the claim has not moved, run this command again.", m.key(), m.node, m.to)
}

var errClaimDeleted = errors.New("was deleted during the move, so the PV's reclaim policy applies to the data")

func (c *Cluster) waitUntilOn(ctx context.Context, claim boundClaim, node string) error {
	late := func() error {
		return fmt.Errorf("the claim is not Bound yet; run `storage-provisioner doctor %s` to find out why", claim.key())
	}
	return c.poll(ctx, late, func() (bool, error) {
		pv, err := c.ReadWholePV(ctx, claim.pv.Name)
		current, claimErr := c.Core.PersistentVolumeClaims(claim.Namespace).Get(ctx, claim.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(claimErr) || claimErr == nil && current.UID != claim.UID {
			return true, fmt.Errorf("claim %s %w", claim.key(), errClaimDeleted)
		} else if err == nil && pv != nil && volume.LocationOf(pv).Name != node {
			return true, errors.New("the move was cancelled, because an agent stopped, the new node was deleted or the PV was changed")
		}
		return pv != nil && claimErr == nil && current.Status.Phase == v1.ClaimBound, nil
	})
}

// sayWhichPodsAreStuck names the pods that cannot start where their volumes are after the moves.
func (c *Cluster) sayWhichPodsAreStuck(s state, o MoveOptions, asked []boundClaim) {
	var moved []boundClaim
	for _, claim := range s.Claims {
		b, err := s.bound(claim.Namespace, claim.Name)
		if err != nil {
			continue
		}
		from := b.pv.Annotations[volume.AnnMovedFrom]
		if from != "" && (from == o.From || slices.ContainsFunc(asked, func(other boundClaim) bool { return other.UID == b.UID })) {
			moved = append(moved, b)
		}
	}
	for _, pod := range s.strandedPods(moved) {
		c.Say("Pod %s is bound to node %s, and cannot start there. To delete the pod, run: kubectl -n %s delete pod %s", cluster.Key(pod), pod.Spec.NodeName, pod.Namespace, pod.Name)
	}
	for _, b := range moved {
		group := []demand{{claim: b.PersistentVolumeClaim}}
		if node := s.NodesByName[b.node]; node != nil {
			if why := s.newPlacer().whyNoPod(node, s.podsOf(group), group); why != "" {
				c.Say("Warning: node %s %s. To undo the move, run: storage-provisioner move %s --to %s", b.node, why, b.key(), b.pv.Annotations[volume.AnnMovedFrom])
			}
		}
	}
}
