package volumes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube/relay"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

// dial sends a request to the agent of a node. The caller must close the connection.
func (c *Cluster) dial(ctx context.Context, s state, node string, request protocol.Request) (*relay.Conn, error) {
	// This check matters: minikube's own provisioner ignores its arguments, and would start a second time.
	agent, err := s.agentOn(node)
	if err != nil {
		return nil, err
	}
	if agent.InventoryErr != nil {
		return nil, fmt.Errorf("node %s: %w", agent.Node, agent.InventoryErr)
	}
	var roots []string
	for _, disk := range agent.Inventory.Disks {
		if disk.RootID != "" && !disk.Hangs() && slices.Contains(agent.Paths(), disk.Root) {
			roots = append(roots, disk.Root)
		}
	}
	if roots == nil {
		return nil, fmt.Errorf("the agent on node %s has not reported a working root; if the agent has just started, try again; otherwise run `storage-provisioner doctor`", agent.Node)
	}
	pod, err := c.podOf(ctx, s, agent.Node)
	if err != nil {
		return nil, err
	} else if pod == nil {
		return nil, fmt.Errorf("the agent on node %s has no pod, and commands reach an agent only through its pod; run `storage-provisioner doctor` for details", agent.Node)
	}
	conn := c.Dial(ctx, c.Config, c.API, pod, roots)
	request.Protocol = protocol.Revision
	if err := conn.Send(request); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// podOf returns nil if no pod of a node's agent is running or about to run.
func (c *Cluster) podOf(ctx context.Context, s state, node string) (*v1.Pod, error) {
	namespace, options := s.PodOf(node)
	pods, err := c.Core.Pods(namespace).List(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("cannot find the agent's pod: %w; this command needs permission to list pods and to create pods/exec in namespace %s", err, namespace)
	}
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp == nil && !placement.Finished(&pod) {
			return &pod, nil
		}
	}
	return nil, nil
}

func receive(conn *relay.Conn) (reply protocol.Reply, err error) {
	err = conn.Receive(&reply)
	return reply, err
}

// step lets an agent go on or turn back, and waits for its answer.
func step(conn *relay.Conn, proceed bool) (protocol.Reply, error) {
	if err := conn.Send(protocol.Step{Proceed: proceed}); err != nil {
		return protocol.Reply{}, err
	}
	return receive(conn)
}

// turnBack returns the reason once the agent has undone its work. An agent that does not hear the step undoes it too.
func turnBack(conn *relay.Conn, reason error) error {
	_, _ = step(conn, false)
	return reason
}

// send sends a plain archive, and returns the agent's answer.
func send(conn *relay.Conn, plain io.Reader) (protocol.Reply, error) {
	if err := sendData(conn, plain); err != nil {
		return protocol.Reply{}, err
	}
	return endData(conn)
}

// sendData does not wait for an input that stalls after the connection has ended.
func sendData(conn *relay.Conn, plain io.Reader) error {
	sent := make(chan error, 1)
	go func() {
		// Hiding WriteTo keeps the frames large.
		_, err := io.CopyBuffer(conn, struct{ io.Reader }{plain}, make([]byte, copyBuffer))
		sent <- err
	}()
	select {
	case err := <-sent:
		return explainArchive(err)
	case <-conn.Context().Done():
		return context.Cause(conn.Context())
	}
}

func endData(conn *relay.Conn) (protocol.Reply, error) {
	if err := conn.EndData(); err != nil {
		return protocol.Reply{}, err
	}
	return receive(conn)
}

const copyBuffer = 256 << 10

func explainArchive(err error) error {
	if invalid, ok := errors.AsType[archive.InvalidError](err); ok {
		return fmt.Errorf("the archive cannot be used: %w", invalid)
	}
	return err
}

func sizeIn(description *archive.Description) protocol.Size {
	if description == nil {
		return protocol.Size{}
	}
	return protocol.Size{Bytes: description.Bytes, Inodes: description.Inodes}
}

// ask is dial for a request that has one Reply.
func (c *Cluster) ask(ctx context.Context, s state, node string, request protocol.Request) (protocol.Reply, error) {
	conn, err := c.dial(ctx, s, node, request)
	if err != nil {
		return protocol.Reply{}, err
	}
	defer conn.Close()
	return receive(conn)
}
