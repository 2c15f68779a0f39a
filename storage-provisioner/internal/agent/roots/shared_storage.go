//go:build linux

package roots

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/disk/store"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/timers"
)

// startGrace is how long an agent waits for the agents of other nodes, before it reports that only it has seen its
// folder.
const startGrace = 10 * time.Second

const mountCure = "Mount the storage on that node, at that path and not behind a symbolic link. If the problem continues, restart the node's agent. " +
	"If the node should not have the shared root, run `kubectl label node %s " + volume.LabelNoSharedRoot + "=true`."

// These keep the agent out of the election, and are no fault.
var (
	errLabelled = errors.New("the node is labelled as not having the shared root")
	errTooEarly = errors.New("the other agents may still be starting, or this agent's cache is out of date")
)

// checkStorage returns nil if this agent may manage the shared root. It does not wait for storage that hangs.
func (m *manager) checkStorage(ctx context.Context, node volume.Node) error {
	if _, labelled := node.Labels[volume.LabelNoSharedRoot]; labelled {
		return errLabelled
	}
	remembered := m.rememberedID()
	err, finished := timers.Await(func() error {
		return m.watchdog.Run(func() error { return m.checkFolder(ctx, remembered) })
	}, func() bool { return ctx.Err() != nil || m.watchdog.Check() != nil })
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case !finished, errors.Is(err, timers.ErrUnresponsive):
		err = volume.Problemf(volume.CodeRootUnresponsive, "The shared root %q does not respond on node %s.",
			m.path, m.node).
			WithCure("Check the file server, that node's network and its kernel log.")
	}
	m.mayRemember.Store(err == nil && remembered == "")
	return err
}

func (m *manager) checkFolder(ctx context.Context, remembered string) error {
	found, err := store.ReadID(m.path)
	if err == nil && remembered+found != "" && !m.markerRemoved {
		m.markerRemoved = store.SetMarker(m.path, protocol.ShardOwner(m.node), false) == nil
	}
	switch {
	case err != nil:
		return m.unusable(err)
	case remembered != "" && found != remembered:
		return volume.Problemf(volume.CodeSharedRootNotMounted,
			"The shared root %q is not mounted on node %s, has been emptied, or is not the storage that the rest of the cluster uses. Pods on that node cannot mount shared volumes.",
			m.path, m.node).
			WithCure(mountCure, m.node).
			WithCure("If you have replaced the storage permanently, run `kubectl -n %s patch configmap %s -p '%s'`.",
				m.api.Namespaces.Reports(), protocol.SharedRootName, `{"data":{"id":""}}`)
	}
	// The kubelet creates only the directory that the pod mounts, which may be a parent of the root.
	if err := cmp.Or(os.MkdirAll(m.path, 0o755), unix.Access(m.path, unix.W_OK)); err != nil {
		return m.unusable(err)
	} else if found == "" {
		return m.checkIsShared(ctx)
	}
	return nil
}

func (m *manager) unusable(err error) error {
	return volume.Problemf(volume.CodeRootFailed, "The shared root %q cannot be used on node %s (%v).",
		m.path, m.node, err).
		WithCure("The user root must be able to write there, also with root_squash. "+mountCure, m.node)
}

// checkIsShared is for a cluster that has no shared root yet. Nothing but another node can tell new
// storage from the empty folder that it should be mounted on, so each agent leaves a marker for the others.
func (m *manager) checkIsShared(ctx context.Context) error {
	m.markerRemoved = false
	if err := store.SetMarker(m.path, protocol.ShardOwner(m.node), true); err != nil {
		return m.unusable(err)
	}
	nodes, err := m.api.Core.Nodes().List(ctx, metav1.ListOptions{
		LabelSelector: "!" + volume.LabelNoSharedRoot + "," + v1.LabelOSStable + "!=windows",
	})
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(nodes.Items, func(node v1.Node) bool { return node.Name == m.node })
	if len(others) == 0 ||
		slices.ContainsFunc(others, func(node v1.Node) bool {
			return store.HasMarker(m.path, protocol.ShardOwner(node.Name))
		}) {
		return nil
	} else if m.aloneSince = cmp.Or(m.aloneSince, time.Now()); time.Since(m.aloneSince) < startGrace {
		return errTooEarly
	}
	return volume.Problemf(volume.CodeSharedRootNotMounted,
		"The shared root %q has not been set up by node %s, because no agent on another node sees the same directory at that path.",
		m.path, m.node).
		WithCure("Mount the same storage at that path on every node, and start the agents. If a node should not have the shared root, give that node the label %s=true.",
			volume.LabelNoSharedRoot)
}
