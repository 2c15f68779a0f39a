//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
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

// reporter publishes an agent's report and inventory, and tells the readiness probe whether that works.
type reporter struct {
	api       *kube.API
	node      volume.Node
	roots     *roots.Set
	inventory *monitor.Inventory
	mailbox   *protocol.Mailbox
	offers    func() map[string]protocol.Offer
	yielded   func() []string

	nodes, reports, shards kube.Informer
	wake                   chan struct{}
	ready                  atomic.Bool
	flagged                readyFlag // what was last set in the first root
}

type readyFlag struct {
	store *store.Store
	ready bool
}

func newReporter(c rightsConfig, yielded func() []string) *reporter {
	return &reporter{
		api: c.API, node: c.Node, roots: c.Roots, inventory: c.Inventory, mailbox: c.Mailbox, offers: c.Offers, yielded: yielded, wake: make(chan struct{}, 1),
		nodes:   c.Caches.Nodes,
		reports: watchConfigMaps(c.API, kube.Named(protocol.ReportName(c.Node.Name)), ""),
		shards:  watchConfigMaps(c.API, "", protocol.ShardLabel+"="+protocol.ShardOwner(c.Node.Name)),
	}
}

func watchConfigMaps(api *kube.API, fields, labels string) kube.Informer {
	return api.Informer(kube.Source{Client: api.Core.RESTClient(), Resource: "configmaps", Namespace: api.Namespaces.Reports(), Fields: fields, Labels: labels})
}

// ownNode returns nil while the Node is deleted.
func (r *reporter) ownNode() *v1.Node { return kube.Get[v1.Node](r.nodes, r.node.Name) }

func (r *reporter) notifyOfOwnNode(ctx context.Context, changed func()) {
	kube.Notify(ctx, r.nodes, func(node *v1.Node) {
		if node.Name == r.node.Name {
			changed()
		}
	})
}

func (r *reporter) loadInventory() {
	r.inventory.Edit(func(ledger *protocol.Ledger) {
		for _, object := range append(kube.All[v1.ConfigMap](r.shards), kube.All[v1.ConfigMap](r.reports)...) {
			shard, _ := protocol.DecodeInventory(object.Data[protocol.InventoryKey]) // an unreadable shard is overwritten
			ledger.Load(protocol.ShardNumber(object.Name), shard)
		}
	})
}

// run returns an error if the node's hostname changes, because the caches are indexed by the old one.
func (r *reporter) run(ctx context.Context) error {
	defer r.reportStopped(ctx)
	kube.Notify(ctx, r.reports, func(*v1.ConfigMap) { kube.Wake(r.wake) })
	r.notifyOfOwnNode(ctx, func() { kube.Wake(r.wake) })
	// This repairs a shard that somebody has changed or deleted. An unchanged shard is not written.
	kube.Notify(ctx, r.shards, func(shard *v1.ConfigMap) {
		r.inventory.Edit(func(ledger *protocol.Ledger) { ledger.MarkChanged(protocol.ShardNumber(shard.Name)) })
	})
	// The leader trusts a running agent's inventory, so the first report must list everything.
	select {
	case <-ctx.Done():
	case <-r.inventory.Ready:
	}
	var log kube.ErrorLog
	for ctx.Err() == nil {
		node := r.ownNode()
		if node != nil && node.Labels[v1.LabelHostname] != r.node.Hostname() {
			return fmt.Errorf("the node's label %s has changed from %q to %q; restart the agent to use the new value", v1.LabelHostname, r.node.Hostname(), node.Labels[v1.LabelHostname])
		}
		// A write that is cancelled might still land, after the report that the agent has stopped.
		if err := r.publish(context.WithoutCancel(ctx), node); !kube.IsStaleWrite(err) {
			log.Report(errors.Join(err, r.setReady(ctx, err == nil && !r.api.Stalled())), "Not ready")
		}
		kube.Sleep(ctx, reportPause)
		select {
		case <-ctx.Done():
		case <-r.wake:
		case <-r.mailbox.Replied:
		case <-r.inventory.Changed:
			kube.Sleep(ctx, inventoryPause-reportPause)
		case <-time.After(timers.Check):
		}
	}
	return nil
}

// publish writes the shards first, so that a report which is not Incomplete vouches for all of them.
func (r *reporter) publish(ctx context.Context, node *v1.Node) error {
	if node == nil {
		return fmt.Errorf("node %s was deleted; waiting until the node joins again", r.node.Name)
	}
	seen := kube.Get[v1.ConfigMap](r.reports, r.api.Namespaces.ReportKey(protocol.ReportName(node.Name)))
	first := r.inventory.FirstShard()
	complete, shardErr := r.publishShards(ctx, node)
	first.Incomplete = first.Incomplete || !complete
	report := protocol.Report{Node: node.Name, State: protocol.Serving, Version: protocol.Version(), Offers: r.offers(), Setup: r.node.Setup, Yielded: r.yielded(), Inventory: first.Encode()}
	for _, root := range r.roots.All {
		if !root.IsShared() {
			report.Roots = append(report.Roots, root.Status())
		}
	}
	wanted := report.ConfigMap(node)
	if wanted.Annotations = map[string]string{}; seen != nil {
		maps.Copy(wanted.Annotations, seen.Annotations)
	}
	onWritten := r.mailbox.Exchange(wanted.Annotations)
	if err := r.api.Publish(ctx, seen, wanted); err != nil {
		return err
	}
	onWritten()
	return shardErr
}

func (r *reporter) publishShards(ctx context.Context, node *v1.Node) (complete bool, err error) {
	for began := time.Now(); time.Since(began) < shardTime; {
		number, shard, found := r.inventory.TakeChangedShard()
		if !found {
			return true, nil
		}
		wanted := protocol.ShardConfigMap(node, number, shard.Encode())
		seen := kube.Get[v1.ConfigMap](r.shards, r.api.Namespaces.ReportKey(wanted.Name))
		if err = r.api.Publish(ctx, seen, wanted); err != nil {
			r.inventory.Edit(func(ledger *protocol.Ledger) { ledger.MarkChanged(number) })
			break
		}
	}
	if err == nil || kube.IsStaleWrite(err) {
		kube.Wake(r.wake)
	}
	return false, err
}

// setReady cannot set the store's flag while the first root cannot be opened, and the probe then rightly fails.
// It touches the root only to change the flag, because the report must go on if that root hangs.
func (r *reporter) setReady(ctx context.Context, ready bool) error {
	r.ready.Store(ready)
	first := r.roots.All[0]
	wanted := readyFlag{first.Store(), ready}
	if wanted.store == nil || wanted == r.flagged {
		return nil
	}
	r.flagged = readyFlag{}
	err := first.Await(ctx, func() error { return wanted.store.SetReady(ready) })
	if err == nil {
		r.flagged = wanted
	}
	return err
}

// reportStopped first publishes the last changes, since commands go on reading a stopped agent's inventory.
func (r *reporter) reportStopped(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastReportTimeout)
	defer cancel()
	if r.inventory.IsReady() {
		_ = r.publish(ctx, r.ownNode()) // commands say that a stopped agent's list may be out of date
	}
	// This names no resource version, because the state is true whatever was written last.
	report := &v1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: protocol.ReportName(r.node.Name)}}
	if err := kube.Patch(ctx, r.api.Core.ConfigMaps(r.api.Namespaces.Reports()), report, kube.Fields{"data": kube.Fields{protocol.StateKey: protocol.Stopped}}); err != nil {
		klog.V(1).InfoS("Could not tell the leader that this agent is stopping", "err", err)
	}
}
