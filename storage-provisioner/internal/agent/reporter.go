//go:build linux

package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const (
	// reportPause limits the writes, even if two agents are given the same node name.
	reportPause = 100 * time.Millisecond
	// inventoryPause lets changes to the inventory share a write. It is well within protocol.InventoryLag.
	inventoryPause = 500 * time.Millisecond
	// shardTime is how long the agent writes shards before it reports that the inventory is incomplete.
	// With inventoryPause, it must be within protocol.InventoryLag, after which readers trust the inventory.
	shardTime         = 300 * time.Millisecond
	lastReportTimeout = 2 * time.Second
)

// This file publishes the report and the inventory of an agent of the addon, and tells the readiness probe whether that
// works.

type readyFlag struct {
	store *store.Store
	ready bool
}

func (a *addon) LoadInventory() {
	for _, object := range append(kube.All[v1.ConfigMap](a.shards), kube.All[v1.ConfigMap](a.reports)...) {
		// An unreadable shard is overwritten.
		shard, _ := protocol.DecodeInventory(object.Data[protocol.InventoryKey])
		a.Inventory.Load(protocol.ShardNumber(object.Name), shard)
	}
}

// keepPublishing returns an error if the node's hostname changes, because the caches are indexed by the old one.
func (a *addon) keepPublishing(ctx context.Context) error {
	defer a.reportStopped(ctx)
	kube.Notify(ctx, a.reports, func(*v1.ConfigMap) { a.reportDue.Wake() })

	// This repairs a shard that somebody has changed or deleted. An unchanged shard is not written.
	kube.Notify(ctx, a.shards, func(shard *v1.ConfigMap) { a.Inventory.Republish(protocol.ShardNumber(shard.Name)) })
	// The leader trusts a running agent's inventory, so the first report must list everything.
	select {
	case <-ctx.Done():
	case <-a.Inventory.Ready:
	}
	var log kube.ErrorLog

	for ctx.Err() == nil {
		node := a.NodeObject()
		if node != nil && node.Labels[v1.LabelHostname] != a.ThisNode.Hostname() {
			return fmt.Errorf("the node's label %s has changed from %q to %q; restart the agent to use the new value",
				v1.LabelHostname, a.ThisNode.Hostname(), node.Labels[v1.LabelHostname])
		}
		// A write that is cancelled might still land, after the report that the agent has stopped.
		if err := a.publish(context.WithoutCancel(ctx), node); !kube.IsStaleWrite(err) {
			log.Report(errors.Join(err, a.setReady(ctx, err == nil && !a.API.Stalled())), "Not ready")
		}
		kube.Sleep(ctx, reportPause)
		select {
		case <-ctx.Done():
		case <-a.reportDue:

		case <-a.Inventory.Changed:
			kube.Sleep(ctx, inventoryPause-reportPause)
		case <-time.After(timers.NextCheck(!a.flagged.ready || !a.ready.Load())):
		}
	}
	return nil
}

// publish writes the shards first, so that a report which is not Incomplete vouches for all of them.
func (a *addon) publish(ctx context.Context, node *v1.Node) error {
	if node == nil {
		return fmt.Errorf("node %s was deleted; waiting until the node joins again", a.ThisNode.Name)
	}
	seen := a.cached(a.reports, protocol.ReportName(node.Name))
	first := a.Inventory.FirstShard()
	complete, shardErr := a.publishShards(ctx, node)
	first.Incomplete = first.Incomplete || !complete
	report := protocol.Report{
		Node: node.Name, State: protocol.Serving, Version: protocol.Version(), Offers: a.capacity.Offers(),
		Setup: a.Setup, Yielded: placement.Filter(a.Setup.AlsoServe, a.yields), Inventory: first.Encode(),
	}
	for _, root := range a.Roots.OnNode() {
		report.Roots = append(report.Roots, protocol.Root{Path: root.Path, Problem: root.Problem()})
	}
	return cmp.Or(a.API.Publish(ctx, seen, report.ConfigMap(node)), shardErr)
}

func (a *addon) publishShards(ctx context.Context, node *v1.Node) (complete bool, err error) {
	for began := time.Now(); time.Since(began) < shardTime; {
		number, shard, found := a.Inventory.TakeChangedShard()
		if !found {
			return true, nil
		}
		wanted := protocol.ShardConfigMap(node, number, shard.Encode())
		seen := a.cached(a.shards, wanted.Name)
		if err = a.API.Publish(ctx, seen, wanted); err != nil {
			a.Inventory.Republish(number)
			break
		}
	}
	if err == nil || kube.IsStaleWrite(err) {
		a.reportDue.Wake()
	}
	return false, err
}

// setReady cannot set the store's flag while the first root cannot be opened, and the probe then rightly fails.
// It touches the root only to change the flag, because the report must go on if that root hangs.
func (a *addon) setReady(ctx context.Context, ready bool) error {
	a.ready.Store(ready)
	first := a.Roots.All[0]
	wanted := readyFlag{first.Store(), ready}
	if wanted.store == nil || wanted == a.flagged {
		return nil
	}
	a.flagged = readyFlag{}
	err := first.Await(ctx, func() error { return wanted.store.SetReady(ready) })
	if err == nil {
		a.flagged = wanted
	}
	return err
}

// reportStopped first publishes the last changes, since commands go on reading a stopped agent's inventory.
func (a *addon) reportStopped(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastReportTimeout)
	defer cancel()
	if a.Inventory.IsReady() {
		_ = a.publish(ctx, a.NodeObject()) // commands say that a stopped agent's list may be out of date
	}
	// This names no resource version, because the state is true whatever was written last.
	report := &volume.Meta{Name: protocol.ReportName(a.ThisNode.Name)}
	if err := kube.Patch(ctx, a.API.Core.ConfigMaps(a.API.Namespaces.Reports()), report,
		kube.Fields{"data": kube.Fields{protocol.StateKey: protocol.Stopped}}); err != nil {
		klog.V(1).InfoS("Could not tell the leader that this agent is stopping", "err", err)
	}
}
