package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// RestoreOver gives a Bound claim a copy of a leftover. With "" for the claim, that is the claim which had the data.
func (c *Cluster) RestoreOver(ctx context.Context, t Target, claim string, restartPods, dryRun bool) error {
	left, err := c.findLeftover(ctx, t)
	if err != nil {
		return err
	}
	s, err := c.readWithPods(ctx, left.Namespace)
	if err != nil {
		return err
	}
	claim = cmp.Or(claim, left.ClaimName())
	target, err := s.bound(left.Namespace, claim)
	switch existing := s.ClaimsByKey[left.Namespace+"/"+claim]; {
	case existing == nil:
		return fmt.Errorf("there is no claim %s/%s whose contents could be replaced; omit --replace, and restore creates the claim", left.Namespace, claim)
	case existing.Spec.VolumeName == "":
		return noVolumeYet(existing)
	case err != nil:
		return err
	case dryRun:
		c.Say("Would replace the contents of claim %s with those of %s.", target.key(), left.Volume)
		return checkReplaceable(target, s.users(target, ""), restartPods)
	}
	if err := c.replaceFrom(ctx, s, target, leftoverSource(left), "restore", restartPods); err != nil {
		return err
	}
	c.Say("%s was copied instead of moved, so it still uses space. To free that space now, run: storage-provisioner discard %[1]s", left.Volume)
	return nil
}

func noVolumeYet(claim *v1.PersistentVolumeClaim) error {
	return fmt.Errorf("claim %s exists, but has no volume yet; delete the claim and run this command without --replace, or start the claim's pod and use --replace", cluster.Key(claim))
}

// replaceFrom lets the agent copy a source on its own node, and carries any other through this command.
func (c *Cluster) replaceFrom(ctx context.Context, s state, target boundClaim, from source, verb string, restartPods bool) error {
	request := protocol.Replace{Verb: verb, Source: from.what}
	if from.node == target.node || from.node == cluster.UnknownNode {
		request.From = &from.Export
		return c.replace(ctx, s, target, request, restartPods, func(conn *relay.Conn) (protocol.Reply, error) {
			defer c.showBytes(conn.Progress)()
			return receive(conn)
		})
	}
	exporter, err := c.dial(ctx, s, from.node, protocol.Request{Export: &from.Export})
	if err != nil {
		return err
	}
	defer exporter.Close()
	plain, description, err := archive.Open(exporter)
	if err != nil {
		return withOutcome(err, keepsContents, target.key())
	}
	request.Size = sizeIn(description)
	return c.replace(ctx, s, target, request, restartPods, func(conn *relay.Conn) (protocol.Reply, error) {
		defer c.showBytes(exporter.Progress)()
		return send(conn, plain)
	})
}

const keepsContents = "The contents of claim %s are unchanged."

// replace takes a function that returns the agent's Reply once the new contents are ready.
func (c *Cluster) replace(ctx context.Context, s state, target boundClaim, request protocol.Replace, restartPods bool, prepare func(*relay.Conn) (protocol.Reply, error)) error {
	if err := checkReplaceable(target, s.users(target, ""), restartPods); err != nil {
		return err
	}
	request.Volume, request.Claim = target.pv.Name, target.UID
	conn, err := c.dial(ctx, s, target.node, protocol.Request{Replace: &request})
	if err != nil {
		return withOutcome(err, keepsContents, target.key())
	}
	defer conn.Close()
	reply, err := prepare(conn)
	if c.SayAll(reply.Notes); err == nil {
		err = c.fenceAndStopPods(conn, target, restartPods)
	}
	if err != nil {
		return withOutcome(err, keepsContents, target.key())
	}
	reply, err = step(conn, true)
	if _, refused := errors.AsType[volume.Problem](err); refused {
		return withOutcome(err, keepsContents, target.key())
	} else if err != nil {
		return withOutcome(err, "Claim %s has either its old contents or the new contents. If the contents were replaced, `storage-provisioner volumes` lists the old contents as superseded.", target.key())
	}
	c.SayAll(reply.Notes)
	c.Say("Claim %s now has the contents of %s.", target.key(), request.Source)
	if reply.Expires.IsZero() {
		c.Say("The old contents of %s are being deleted permanently, because its trash retention is zero.", target.key())
	} else {
		c.Say("The old contents are in the trash as %s, and are kept for %s. To undo this, run: storage-provisioner restore %[1]s --replace", reply.ID, timeUntil(reply.Expires))
	}
	return nil
}

// timeUntil rounds, since the node's clock set the time.
func timeUntil(then time.Time) string {
	return duration.HumanDuration(max(0, time.Until(then)+5*time.Second))
}

// fenceAndStopPods lists the pods only after the fence, so that every pod which can have the volume is in the list.
func (c *Cluster) fenceAndStopPods(conn *relay.Conn, target boundClaim, restartPods bool) error {
	if _, err := step(conn, true); err != nil {
		return err
	}
	ctx := conn.Context() // without the agent there is no fence, and so no use in waiting
	pods, err := c.currentUsers(ctx, target, "")
	if err == nil {
		err = checkReplaceable(target, pods, restartPods)
	}
	if err == nil {
		err = c.deletePods(ctx, target, pods)
	}
	if err != nil {
		return turnBack(conn, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}
