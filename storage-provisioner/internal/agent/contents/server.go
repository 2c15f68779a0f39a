//go:build linux

// Package contents answers the commands that connect over the relay. It reads and replaces the contents of volumes,
// lists the inventory, and discards. Each connection carries one protocol.Request.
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
	Reserve(name string, arriving bool) (release func(), ok bool)
	Fence(pv *volume.PV, checked *store.Store) error
	Exchange(name string, opened *store.Store, plan store.Replacement) error
	Permit(protocol.Permit)
}

// Server answers the commands that connect to an agent.
type Server struct {
	monitor.Common
	Reconciler Volumes
}

// Listen serves the socket of one root until ctx ends and its transfers have stopped. Each socket serves the volumes of
// all roots.
func (s *Server) Listen(ctx context.Context, root *roots.Root) {
	var serving sync.WaitGroup
	defer serving.Wait()
	var log kube.ErrorLog
	for pause := time.Duration(0); kube.Sleep(ctx, pause); pause = timers.QuickCheck {
		opened := root.Store()
		if opened == nil {
			continue
		}
		listener, err := opened.Listen()
		if log.Report(err,
			"Cannot open the agent's socket in this root, so commands cannot connect through the root"); err != nil {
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
		select {
		case <-ctx.Done():
		case <-opened.Lifetime.Done():
		}
		_ = listener.Close()
	}
}

// transfer is one connection.
type transfer struct {
	*Server
	*relay.Conn
	ctx       context.Context
	progress  *safefs.Progress
	reply     *protocol.Reply // the last of the exchange, which is sent if there is no error
	onlyReads bool            // its fence leaves the contents as they are, so others may read them too
}

func (s *Server) serve(conn *relay.Conn) {
	t := transfer{s, conn, conn.Context(), &safefs.Progress{}, &protocol.Reply{}, false}
	conn.ReportProgress(func() relay.Progress {
		return relay.Progress{
			Done: t.progress.Bytes.Load(), Total: cmp.Or(t.progress.Total.Load(), &safefs.Usage{}).Bytes,
		}
	})
	s.Roots.AwaitOpen(t.ctx)
	began := time.Now()
	operation, err := t.answer()
	// A lost connection is not the agent's failure: the user has interrupted the command, or the other node of a move
	// has failed and has counted that failure.
	var failure error
	if err != nil && !errors.Is(err, relay.ErrLost) {
		failure = err
		klog.InfoS("The request of a command has failed", "reason", err)
	}
	if operation != "" {
		_ = t.Operations.Count(operation, began, failure)
		for _, root := range s.Roots.All {
			root.Sweeps.Wake() // a transfer leaves what it has staged or superseded in the trash
		}
	}
	if err == nil {
		err = conn.Send(t.reply)
	}
	conn.Finish(err)
}

// answer carries out the request, and returns the operation that it counts as, or "".
func (t transfer) answer() (monitor.Operation, error) {
	var request protocol.Request
	switch err := t.Receive(&request); {
	case request.Protocol != protocol.Revision && request.Protocol != 0:
		return "", volume.Problemf(volume.CodeUnknown,
			"The command uses version %d of the protocol, but the agent uses version %d.",
			request.Protocol, protocol.Revision).
			WithCure("Use the command from the same release as the agent, or upgrade the agents with `storage-provisioner install --image NEWER_IMAGE`.")
	case err != nil:
		return "", err
	case request.Export != nil:
		return monitor.Export, t.export(*request.Export)
	case request.Import != nil && request.Import.Claim != nil:
		return monitor.Import, t.importArchive(*request.Import)
	case request.Replace != nil:
		return monitor.Replace, t.replace(*request.Replace)
	case request.Leave != nil:
		return monitor.Move, t.leave(*request.Leave)
	case request.Arrive != nil:
		return monitor.Move, t.arrive(*request.Arrive)
	case request.List:
		return "", t.list()
	case request.Discard != nil:
		return "", t.discard(request.Discard)
	case request.Permit != nil:
		t.Reconciler.Permit(*request.Permit)
		return "", nil
	case request.HasRecords != nil:
		t.reply.Volumes = slices.DeleteFunc(request.HasRecords, func(name string) bool {
			return t.Roots.WithRecord(name, store.Committed) == nil
		})
		return "", t.Roots.CheckListed(t.ctx)
	}
	return "", errors.New("the request is empty")
}

// ask sends a Reply, and waits for the command's next Step.
func (t transfer) ask(reply protocol.Reply) (step protocol.Step, err error) {
	if err = t.Send(reply); err == nil {
		err = t.Receive(&step)
	}
	return step, err
}

func (t transfer) askToProceed(reply protocol.Reply) (proceed bool, err error) {
	step, err := t.ask(reply)
	return step.Proceed, err
}

// await reports whether done became true within settleTimeout.
func (t transfer) await(done func() bool) bool {
	return kube.Poll(t.ctx, pollPeriod, settleTimeout, done)
}

// retryInUse repeats an operation while a sized volume is still held, as it is for a moment after its pod has gone.
func (t transfer) retryInUse(operation func() error) (err error) {
	t.await(func() bool {
		err = operation()
		return !errors.Is(err, image.ErrInUse)
	})
	return err
}
