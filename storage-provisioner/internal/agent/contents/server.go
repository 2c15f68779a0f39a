//go:build linux

// Package contents answers the commands that connect over the relay. It reads and replaces the contents of volumes, lists
// the inventory, and discards. Each connection carries one protocol.Request.
package contents

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/monitor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/roots"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/trash"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/agent/view"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/image"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/safefs"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

const (
	pollPeriod = 20 * time.Millisecond
	// settleTimeout is how long a transfer waits for an earlier one to be undone, or for a device to be released.
	settleTimeout = 15 * time.Second
)

// Volumes is the part of lifecycle.Reconciler that changes a volume for a command.
type Volumes interface {
	Reserve(name string) (release func(), ok bool)
	Fence(*volume.PV) error
	Permit(protocol.Permit)
}

// Server answers the commands that connect to an agent.
type Server struct {
	*view.View
	Reconciler Volumes
	Leftovers  *trash.Catalog
	Inventory  *monitor.Inventory
	Operations *monitor.Operations
}

// Listen serves the socket of one root until ctx ends and its transfers have stopped. Each socket serves the volumes of all roots.
func (s *Server) Listen(ctx context.Context, root *roots.Root) {
	var serving sync.WaitGroup
	defer serving.Wait()
	var log kube.ErrorLog
	for pause := time.Duration(0); kube.Sleep(ctx, pause); pause = timers.Check {
		opened := root.Store()
		if opened == nil {
			continue
		}
		listener, err := opened.Listen()
		if log.Report(err, "Cannot open the agent's socket in this root, so commands cannot connect through the root"); err != nil {
			continue
		}
		serving.Go(func() {
			for stream, err := listener.Accept(); !errors.Is(err, net.ErrClosed); stream, err = listener.Accept() {
				if err == nil {
					serving.Go(func() { s.serve(relay.NewConn(ctx, stream)) })
				} else {
					kube.Sleep(ctx, time.Second)
				}
			}
		})
		for root.Store() == opened && kube.Sleep(ctx, timers.Check) {
			continue
		}
		_ = listener.Close()
	}
}

// transfer is one connection.
type transfer struct {
	*Server
	*relay.Conn
	ctx      context.Context
	progress *safefs.Progress
}

func (s *Server) serve(conn *relay.Conn) {
	t := transfer{s, conn, conn.Context(), &safefs.Progress{}}
	conn.ReportProgress(func() relay.Progress {
		return relay.Progress{Done: t.progress.Bytes.Load(), Total: cmp.Or(t.progress.Total.Load(), &safefs.Usage{}).Bytes}
	})
	reply, err := t.answer()
	if err == nil {
		err = conn.Send(reply)
	} else if !errors.Is(err, relay.ErrLost) {
		klog.InfoS("The request of a command has failed", "reason", err)
	}
	conn.Finish(err)
}

// answer returns the last Reply of the exchange.
func (t transfer) answer() (reply protocol.Reply, err error) {
	var request protocol.Request
	switch err = t.Receive(&request); {
	case request.Protocol != protocol.Revision && request.Protocol != 0:
		return reply, volume.Problemf(volume.CodeUnknown, "The command uses version %d of the protocol, but the agent uses version %d.", request.Protocol, protocol.Revision).
			WithCure("Use the command from the same release as the agent, or upgrade the agents with `storage-provisioner install --image NEWER_IMAGE`.")
	case err != nil:
		return reply, err
	case request.Export != nil:
		defer t.count(monitor.Export, time.Now(), &err)
		return reply, t.export(*request.Export)
	case request.Import != nil && request.Import.Claim != nil:
		defer t.count(monitor.Import, time.Now(), &err)
		return t.importArchive(*request.Import)
	case request.Replace != nil:
		defer t.count(monitor.Replace, time.Now(), &err)
		return t.replace(*request.Replace)
	case request.Leave != nil:
		defer t.count(monitor.Move, time.Now(), &err)
		return t.leave(*request.Leave)
	case request.Arrive != nil:
		defer t.count(monitor.Move, time.Now(), &err)
		return reply, t.arrive(*request.Arrive)
	case request.List:
		return reply, t.list()
	case request.Discard != nil:
		return reply, t.discard(request.Discard)
	case request.Permit != nil:
		t.Reconciler.Permit(*request.Permit)
		return reply, nil
	case request.HasRecords != nil:
		reply.Volumes = slices.DeleteFunc(request.HasRecords, func(name string) bool { return t.Roots.WithRecord(name, store.Committed) == nil })
		return reply, t.Roots.CheckListed(t.ctx)
	}
	return reply, errors.New("the request is empty")
}

// count is to be deferred. A lost connection is not the agent's failure: the user has interrupted the command,
// or the other node of a move has failed and has counted that failure.
func (t transfer) count(operation monitor.Operation, began time.Time, result *error) {
	err := *result
	if errors.Is(err, relay.ErrLost) {
		err = nil
	}
	_ = t.Operations.Count(operation, began, err)
}

// askToProceed sends a Reply, and waits for the command's next Step.
func (t transfer) askToProceed(reply protocol.Reply) (proceed bool, err error) {
	var step protocol.Step
	if err = t.Send(reply); err == nil {
		err = t.Receive(&step)
	}
	return step.Proceed, err
}

// await reports whether done became true within settleTimeout.
func (t transfer) await(done func() bool) bool {
	for deadline := time.Now().Add(settleTimeout); !done(); {
		if time.Now().After(deadline) || !kube.Sleep(t.ctx, pollPeriod) {
			return false
		}
	}
	return true
}

// retryInUse repeats an operation while a sized volume is still held, as it is for a moment after its pod has gone.
func (t transfer) retryInUse(operation func() error) (err error) {
	t.await(func() bool {
		err = operation()
		return !errors.Is(err, image.ErrInUse)
	})
	return err
}
