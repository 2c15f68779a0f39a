package volumes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// copyTries is how often the copies of a set may catch up with their volumes before the command gives up.
const copyTries = 8

// session is the connection for one volume of a set.
type session struct {
	*relay.Conn
	source // which needs a claim if the volume is to be fenced
}

// sessions go through their steps together.
type sessions []session

func (all *sessions) close() {
	for _, one := range *all {
		one.Close()
	}
}

func (all sessions) send(step protocol.Step) {
	for _, one := range all {
		_ = one.Send(step) // as in dial
	}
}

// each acts on all sessions at once, because a WebSocket that is not read times out. It waits for all even after a
// failure, so that those which are left wait for the same step. Its error says which volume of several it is about.
func (all sessions) each(act func(int, session) error) error {
	var acting errgroup.Group
	for i, one := range all {
		acting.Go(func() (err error) {
			if err = act(i, one); err != nil && len(all) > 1 {
				return fmt.Errorf("%s: %w", one.what, err)
			}
			return err
		})
	}
	return acting.Wait()
}

func (all sessions) receive() ([]protocol.Reply, error) {
	replies := make([]protocol.Reply, len(all))
	return replies, all.each(func(i int, one session) (err error) {
		if replies[i], err = receive(one.Conn); replies[i].Problem.Code != "" {
			return replies[i].Problem
		}
		return err
	})
}

func (all sessions) step(task string) ([]protocol.Reply, error) {
	all.send(protocol.Step{Proceed: true, Task: task})
	return all.receive()
}

// turnBack returns the reason once the agents have undone their work. An agent that does not hear the step undoes it
// too.
func (all sessions) turnBack(reason error) error {
	all.send(protocol.Step{})
	_, _ = all.receive()
	return reason
}

func (all sessions) progress() (sum relay.Progress) {
	for _, one := range all {
		sum.Done, sum.Total = sum.Done+one.Progress().Done, sum.Total+one.Progress().Total
	}
	return sum
}

func isChanging(err error) bool {
	return err != nil && volume.AsProblem(err).Code == volume.CodeSourceChanging
}

// reachOneInstant lets the copies of a set catch up until they are all of one instant, which it returns. Every copy is
// complete before any is checked, so there was a moment at which each was what its volume held. With restart, the
// claims' pods are down only for the last passes.
func (c *Cluster) reachOneInstant(ctx context.Context, all sessions, restart bool) (time.Time, error) {
	stopProgress := c.showBytes(all.progress)
	replies, err := all.receive()
	if stopProgress(); err == nil && restart {
		c.sayNotes(all[0].what, replies[0])
		if _, err = all.step(protocol.CatchUp); err == nil {
			err = c.fenceAndStopPods(ctx, all, true)
		}
		if err == nil {
			_, err = all.step(protocol.CatchUp)
		}
	}
	for try := 1; err == nil; try++ {
		if replies, err = all.step(protocol.Check); err == nil {
			all.send(protocol.Step{Proceed: true})
			return replies[0].Time, nil
		} else if isChanging(err) && try < copyTries {
			_, err = all.step(protocol.CatchUp)
		}
	}
	return time.Time{}, all.turnBack(err)
}

// offerRestart adds the cures that commands have to the problem of a volume that is being written.
func offerRestart(err error) error {
	if isChanging(err) {
		return fmt.Errorf("%w Otherwise add --restart-pods, or add --live to accept a copy that may be inconsistent",
			err)
	}
	return err
}

// fenceAndStopPods lists the pods only after the fences, so that every pod which can have a volume is in the list.
func (c *Cluster) fenceAndStopPods(ctx context.Context, all sessions, restartPods bool) error {
	if _, err := all.step(protocol.Fence); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	pods := map[string]*v1.Pod{}
	for _, one := range all {
		// Without an agent there is no fence, and so no use in waiting.
		defer context.AfterFunc(one.Context(), func() { cancel(context.Cause(one.Context())) })()
		users, err := c.currentUsers(ctx, *one.claim, "")
		if err = cmp.Or(context.Cause(ctx), err, checkReplaceable(*one.claim, users, restartPods)); err != nil {
			return err
		}
		maps.Copy(pods, cluster.ByKey(users))
	}
	err := c.deletePods(ctx, slices.Collect(maps.Values(pods)))
	return cmp.Or(context.Cause(ctx), err)
}

// reading returns the request to read a source, which must be a claim's if its pods are to be restarted. A restart
// outranks live. Live copies have no instant to agree on.
func (s state) reading(from source, several, live, restart bool) *protocol.Export {
	request := &protocol.Export{
		Namespace: from.namespace, Volume: from.volume, Live: live && !restart, InUse: s.isInUse(from.volume),
		InSteps: several && !live || restart,
	}
	if restart {
		request.FenceFor = from.claim.UID
	}
	return request
}

// needsRestart reports whether --restart-pods has any pods to restart, and fails if it may not.
func (s state) needsRestart(sources []source, restartPods bool) (needed bool, err error) {
	for _, from := range sources {
		if !restartPods || from.claim == nil {
			return false, nil
		}
		pods := s.users(from.claim.key, "")
		needed, err = needed || len(pods) > 0, cmp.Or(err, checkReplaceable(*from.claim, pods, true))
	}
	return needed, err
}

// open adds the session of a request that reads a source.
func (c *Cluster) open(ctx context.Context, s state, all *sessions, from source, request protocol.Request) error {
	conn, err := c.dial(ctx, s, from.node, request)
	if err == nil {
		*all = append(*all, session{conn, from})
	}
	return err
}
