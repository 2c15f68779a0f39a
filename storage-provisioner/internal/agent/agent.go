//go:build linux

// Package agent builds the parts that serve one node, and runs them with the rights that it finds. The parts are in its
// subpackages, and lifecycle is the place to start reading.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/lifecycle"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// Program is what the verbs run and relay call.
type Program struct{}

// DefaultRoots returns the roots of an agent that is given none.
func (Program) DefaultRoots() []string { return roots.Defaults() }

// Run serves until ctx ends. Once started, it outlasts any trouble with the API server or a disk.
func (Program) Run(ctx context.Context, config kube.AgentConfig) error {
	// Without the content type, events would be sent as JSON, which takes both ends more work.
	config.API.Timeout, config.API.ContentType = kube.RequestTimeout, runtime.ContentTypeProtobuf
	api, err := kube.NewAPI(config.API)
	if err != nil {
		return err
	}
	api.Setup, api.Namespaces = config.Setup, protocol.AgentsIn(config.Namespace)
	changes := workqueue.NewTypedDelayingQueue[string]()
	defer changes.ShutDown()
	// The roots stay locked until the process ends, because an operation that hangs may yet resume.
	host := image.Host{Root: config.HostRoot, Links: volume.DeviceFolder}
	all := roots.NewSet(config.Roots, config.NodeName, host, config.TrashRetention, changes.Add)
	all.Share(api, identity(config.NodeName, config.Roots[0]))

	// Health and metrics are served from the start, so that they can say why the agent is not ready.
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(monitor.RootGauges(all))
	operations := monitor.NewOperations(metrics)
	var started atomic.Pointer[parts]
	if config.Listen != "" {
		server, err := monitor.Listen(config.Listen, metrics, func() error { return started.Load().checkReady() })
		if err != nil {
			return err
		}
		defer func() { _ = server.Close() }()
	}

	all.AwaitLock(ctx)
	if ctx.Err() != nil {
		return nil
	}
	if config.SizedVolumes {
		go lifecycle.CheckDevices(ctx)
	}
	// No volume is reconciled before the records of all roots that respond are known.
	all.CheckAll(ctx)
	node, addon, err := detectRights(ctx, api, config.NodeName, config.SizedVolumes)
	if err != nil {
		return nil // detectRights fails only when the agent is told to stop
	}
	if !addon && (config.Setup.SharedRoot != "" || len(config.Setup.AlsoServe) > 0 || config.Setup.VolumeSnapshots) {
		return errors.New(
			"--shared-root, --also-serve and --volume-snapshots need the full addon's permissions and the node's name; pass these flags to `storage-provisioner install`, or set --node-name")
	}
	node.Roots, node.DirectoriesOnly, node.Setup = config.Roots, !config.SizedVolumes || !addon, config.Setup
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	v, err := view.New(api, kube.NewEvents(kube.NewRecorder(ctx, api.Core, node.Name)), node, !addon, all)
	if err != nil {
		return err
	}
	p := newParts(v, changes, operations)
	p.reconciler.ConnectLibrary(ctx)
	informers := slices.Concat(p.informers, all.NewInformers(),
		[]kube.Informer{p.Claims, p.Volumes, p.Classes})
	caching, stopCaching := context.WithCancel(context.Background()) // the last report needs the caches too
	defer stopCaching()
	keepCaching := context.AfterFunc(ctx, stopCaching)
	if !kube.Start(caching, informers...) || !keepCaching() {
		return nil
	}
	klog.InfoS("Watching claims", "node", cmp.Or(node.Name, "unknown"), "roots", node.Roots)
	metrics.MustRegister(p.tracker.Gauges(p.rights.Leads))
	started.Store(p)
	defer klog.InfoS("Stopped")
	return p.run(ctx, stop)
}

// checkReady is for /readyz. p is nil until the caches are full.
func (p *parts) checkReady() error {
	if p == nil {
		return errors.New("still starting; the agent's log says what the agent is waiting for")
	} else if p.API.Stalled() {
		return errors.New("the API server cannot be reached, or rejects the agent's requests")
	} else if first := p.Roots.All[0]; first.Store() == nil && first.Problem().Code != "" {
		return first.Problem()
	}
	return p.rights.CheckReady()
}

// CheckReady is the readiness probe of the addon's pod. It takes the agent's first root. It waits a little, because
// the kubelet probes as soon as the container has started, and then only rarely.
func (Program) CheckReady(root string) (err error) {
	if kube.Poll(context.Background(), startPause, timers.ProbeWait, func() (ready bool) {
		ready, err = store.IsReady(root)
		return ready
	}) {
		return nil
	}
	return cmp.Or(err,
		fmt.Errorf("no agent is serving %q with the addon's permissions; the agent's log says why", root))
}

const (
	// startTimeout is how long an agent that has just started is given to listen.
	startTimeout = 5 * time.Second
	// startPause lies between two looks at such an agent.
	startPause = 100 * time.Millisecond
)

// Relay is the verb relay. It connects to the socket in one of an agent's roots, and copies bytes until either end
// closes.
func (Program) Relay(ctx context.Context, roots []string, stdin io.Reader, stdout io.Writer) error {
	var agent net.Conn
	var err error
	connects := func(root string) bool {
		agent, err = store.Connect(root)
		return err == nil
	}
	if !kube.Poll(ctx, startPause, startTimeout, func() bool { return slices.ContainsFunc(roots, connects) }) {
		return fmt.Errorf("no agent listens in %q (%w); its log may say why", roots, err)
	}
	// containerd keeps the output open after the command has gone, so a write may block for good. Only the end of the
	// input tells. If the agent stops reading first, its last words must still get out.
	ctx, end := context.WithCancel(ctx)
	go func() {
		defer end()
		_, _ = io.Copy(agent, stdin)
		_, _ = io.Copy(io.Discard, stdin)
	}()
	go func() {
		defer end()
		_, _ = io.Copy(stdout, agent) // the frames tell the command whether it has got everything
	}()
	<-ctx.Done()
	return agent.Close()
}
