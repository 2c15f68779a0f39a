//go:build linux

package contents

import (
	"encoding/json"
	"time"

	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// list waits for the first full inventory, so that its answer is never incomplete.
func (t transfer) list() error {
	select {
	case <-t.ctx.Done():
		return relay.ErrLost
	case <-t.Inventory.Ready:
	}
	if err := t.Inventory.CheckListed(); err != nil {
		return err
	}
	return json.NewEncoder(t.Conn).Encode(t.Inventory.All())
}

// discard stops when the command has gone. It does not wait for a root that hangs, so that the other roots get their
// turn.
func (t transfer) discard(names []string) error {
	for _, name := range names {
		began := time.Now()
		err, finished := timers.Await(func() error { return t.Leftovers.Discard(t.ctx, name) }, t.Roots.AnyHangs)
		if !finished {
			err = volume.Problemf(volume.CodeRootUnresponsive,
				"A root on the node does not respond, and discarding %s has not finished.", text.Quote(name)).
				WithCure("The discard cannot be cancelled, and may finish when the root responds again. Run `storage-provisioner doctor` to see which root does not respond.")
		}
		var reply protocol.Reply
		if t.Operations.Count(monitor.Discard, began, err) != nil {
			klog.InfoS("Could not discard a volume", "pv", name, "reason", err)
			reply.Problem = volume.AsProblem(err)
		}
		if err := t.Send(reply); err != nil {
			return err
		}
	}
	return nil
}
