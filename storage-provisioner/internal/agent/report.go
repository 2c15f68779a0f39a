//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/nodeapi"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/store"
)

const (
	// reportPause bounds the writes, even if two agents are given one node's name.
	reportPause    = 100 * time.Millisecond
	signOffTimeout = 2 * time.Second
)

// errRenamed ends the agent, whose caches are indexed by the hostname that it started with.
var errRenamed = errors.New("start the agent again to use the new one")

// reporter tells the leader, and the readiness probe, how the agent is.
type reporter struct {
	agent           *agent
	node, published kube.Informer
	wake            chan struct{}
	quit            context.CancelCauseFunc
	inventory       atomic.Pointer[string] // encoded; until there is one, the last run's stays
	ready           atomic.Bool
}

func newReporter(a *agent, node string, quit context.CancelCauseFunc) *reporter {
	return &reporter{
		agent: a, quit: quit, wake: make(chan struct{}, 1),
		published: watchConfigMap(a.api, nodeapi.ReportName(node)),
		node: a.api.Informer(kube.Source{
			Client: a.api.Core.RESTClient(), Resource: "nodes", Example: &v1.Node{}, Fields: kube.Named(node), Trim: nodeapi.TrimNode,
		}),
	}
}

func watchConfigMap(api *kube.API, name string) kube.Informer {
	return api.Informer(kube.Source{
		Client: api.Core.RESTClient(), Resource: "configmaps", Example: &v1.ConfigMap{}, Namespace: nodeapi.Namespace, Fields: kube.Named(name),
	})
}

// ownNode returns nil while the Node is deleted.
func (r *reporter) ownNode() *v1.Node { return kube.Get[v1.Node](r.node, r.agent.node.Name) }

func (r *reporter) soon() { kube.Wake(r.wake) }

func (r *reporter) run(ctx context.Context) {
	kube.Notify(ctx, r.published, func(*v1.ConfigMap) { r.soon() })
	kube.Notify(ctx, r.node, func(*v1.Node) { r.soon() })
	var fault faultLog
	for ctx.Err() == nil {
		// A write that is cut short might land after the last one.
		if err := r.publish(context.WithoutCancel(ctx)); !kube.IsStaleWrite(err) {
			fault.report(errors.Join(err, r.setReady(err == nil && !r.agent.api.Stalled())), "Not ready")
		}
		time.Sleep(reportPause)
		select {
		case <-ctx.Done():
		case <-r.wake:
		case <-time.After(rootCheckPeriod):
		}
	}
	r.signOff(ctx)
}

func (r *reporter) publish(ctx context.Context) error {
	a, node := r.agent, r.ownNode()
	if node == nil {
		return fmt.Errorf("node %s was deleted; waiting until it is back", a.node.Name)
	}
	if hostname := node.Labels[v1.LabelHostname]; hostname != a.node.Hostname() {
		r.quit(fmt.Errorf("the node's label %s has changed from %q to %q; %w", v1.LabelHostname, a.node.Hostname(), hostname, errRenamed))
	}
	if seen := r.lastPublished(); seen != nil && seen.Data[nodeapi.DiscardKey] != "" {
		err := kube.Patch(ctx, a.api.Core.ConfigMaps(nodeapi.Namespace), seen, kube.Fields{"data": kube.Fields{nodeapi.DiscardKey: nil}})
		if err == nil {
			a.askDiscard(seen.Data[nodeapi.DiscardKey])
		}
		return err // the change brings us round again
	}
	report := nodeapi.Report{Node: node.Name, State: nodeapi.Serving, Inventory: ptr.Deref(r.inventory.Load(), "")}
	for _, d := range a.disks {
		report.Roots = append(report.Roots, nodeapi.Root{Path: d.root, Fault: d.lastFault(), NeedsPurge: d.cramped.Load()})
	}
	return a.api.Publish(ctx, r.lastPublished(), report.ConfigMap(node))
}

func (r *reporter) lastPublished() *v1.ConfigMap {
	return kube.Get[v1.ConfigMap](r.published, nodeapi.CacheKey(nodeapi.ReportName(r.agent.node.Name)))
}

// setReady has nowhere to raise its flag while the first root cannot be opened, which is as it should be.
func (r *reporter) setReady(ready bool) error {
	r.ready.Store(ready)
	if disk := r.agent.disks[0].last(); disk != nil {
		return disk.SetReady(ready)
	}
	return nil
}

func (r *reporter) signOff(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), signOffTimeout)
	defer cancel()
	// This names no version: the cache has stopped, and the news is true whatever was written last.
	report := &v1.ConfigMap{}
	report.Name = nodeapi.ReportName(r.agent.node.Name)
	err := kube.Patch(ctx, r.agent.api.Core.ConfigMaps(nodeapi.Namespace), report, kube.Fields{"data": kube.Fields{nodeapi.StateKey: nodeapi.Stopped}})
	if err != nil {
		klog.V(1).InfoS("Could not tell the leader of the stop", "err", err)
	}
}

// CheckReady is the readiness probe. It takes the first root of an agent that has the addon's rights.
func CheckReady(root string) error {
	ready, err := store.IsReady(root)
	if err == nil && !ready {
		err = fmt.Errorf("no agent is serving %q with the addon's rights; its log says why", root)
	}
	return err
}
