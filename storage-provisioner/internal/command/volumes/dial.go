package volumes

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/archive"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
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
	} else if agent.InventoryErr != nil {
		return nil, fmt.Errorf("node %s: %w", agent.Node, agent.InventoryErr)
	}
	var roots []string
	for _, disk := range agent.Inventory.Disks {
		if disk.RootID != "" && !disk.Hangs() && slices.Contains(agent.Paths(), disk.Root) {
			roots = append(roots, disk.Root)
		}
	}
	pod, err := c.podOf(ctx, s, agent.Node)
	if err != nil {
		return nil, err
	} else if pod == nil || roots == nil {
		return nil, fmt.Errorf(
			"the agent on node %s has no pod to reach it through, or has not reported a working root; if the agent has just started, try again; otherwise run `storage-provisioner doctor`",
			agent.Node)
	}
	conn := c.Dial(ctx, c.Config, c.API, pod, roots)
	request.Protocol = protocol.Revision
	_ = conn.Send(request) // a failure ends the connection, and its next use returns the reason
	return conn, nil
}

// podOf returns nil if no pod of a node's agent is running or about to run.
func (c *Cluster) podOf(ctx context.Context, s state, node string) (*v1.Pod, error) {
	namespace, options := s.Namespaces.Agents(),
		metav1.ListOptions{LabelSelector: protocol.Selector, FieldSelector: "spec.nodeName=" + node}
	if s.Agents.On(node).Stock {
		namespace, options = metav1.NamespaceSystem, metav1.ListOptions{FieldSelector: kube.Named(protocol.Name)}
	}
	pods, err := c.Core.Pods(namespace).List(ctx, options)
	if err != nil {
		return nil, fmt.Errorf(
			"cannot find the agent's pod: %w; this command needs permission to list pods and to create pods/exec in namespace %s",
			err, namespace)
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

// proceed lets an agent go on, and waits for its answer.
func proceed(conn *relay.Conn) (protocol.Reply, error) {
	_ = conn.Send(protocol.Step{Proceed: true}) // as in dial
	return receive(conn)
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

const copyBuffer = 256 << 10

// contents is an archive that is being read, from a file or from an agent.
type contents struct {
	whole               io.Reader // with any compression, which only agents apply and remove
	archive.Description           // empty unless we wrote the archive
	progress            func() relay.Progress
}

func openContents(from io.Reader, progress func() relay.Progress) (contents, error) {
	whole, description, err := archive.Open(from)
	return contents{whole, *cmp.Or(description, &archive.Description{}), progress}, err
}

func (in contents) size() protocol.Size { return protocol.Size{Bytes: in.Bytes, Inodes: in.Inodes} }

// sendTo sends the data and not yet its end.
func (in contents) sendTo(conn *relay.Conn) error {
	return interruptibly(conn.Context(), func() error {
		// Hiding WriteTo keeps the frames large.
		_, err := io.CopyBuffer(conn, struct{ io.Reader }{in.whole}, make([]byte, copyBuffer))
		return err
	})
}

// upload sends contents to an agent, and returns its answer. With no contents, the agent copies a source of its own.
func (c *Cluster) upload(conn *relay.Conn, in contents) (reply protocol.Reply, err error) {
	if in.whole == nil {
		defer c.showBytes(conn.Progress)()
		return receive(conn)
	}
	defer c.showBytes(in.progress)()
	if err := in.sendTo(conn); err != nil {
		return reply, err
	}
	return endData(conn)
}

func endData(conn *relay.Conn) (protocol.Reply, error) {
	_ = conn.EndData() // as in dial
	return receive(conn)
}
