package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/kube"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// state gives the cluster's State the methods by which the verbs plan. They do no I/O.
type state struct {
	*cluster.State
	unsearched []string // the nodes, or "the shared root", whose leftovers may be missing from the Inventories
}

// read lists what every verb needs, and the further resources, which the user must be allowed to list.
func (c *Cluster) read(ctx context.Context, namespace string, needed ...string) (s state, err error) {
	usual := []string{cluster.Claims, cluster.Volumes, cluster.Classes, cluster.Nodes, cluster.Reports, cluster.Leases, cluster.Endpoints}
	if s.State, err = c.Read(ctx, namespace, append(usual, needed...)...); err != nil {
		return s, err
	}
	for _, gap := range s.Unseen {
		if slices.Contains(needed, gap.Resource) && !s.Sees(gap.Resource, namespace) {
			return s, fmt.Errorf("cannot list %s (%s); docs/rights.md lists the permissions that this command needs", gap.Resource, gap.Reason)
		}
	}
	return s, nil
}

// readWithPods gives an agent that has just taken over the shared root the time to list it.
func (c *Cluster) readWithPods(ctx context.Context, namespace string) (state, error) {
	needed := []string{cluster.Claims, cluster.Volumes, cluster.Classes, cluster.Pods}
	s, err := c.read(ctx, namespace, needed...)
	if err == nil && s.HasNewManager() && kube.Sleep(ctx, protocol.InventoryLag) {
		return c.read(ctx, namespace, needed...)
	}
	return s, err
}

// checkSeesAgents fails if the user may not read what the agents publish.
func (s state) checkSeesAgents() error {
	if s.Sees(cluster.Reports, "") && s.Sees(cluster.Endpoints, protocol.LockNamespace) {
		return nil
	}
	return fmt.Errorf("you do not have permission to read the agents' status, which is in the ConfigMaps of namespace %s and the Endpoints of namespace %s; "+
		"docs/rights.md lists the permissions that this command needs", s.Namespaces.Reports(), protocol.LockNamespace)
}

// boundClaim is a Bound claim whose volume is ours.
type boundClaim struct {
	*v1.PersistentVolumeClaim
	pv     *v1.PersistentVolume
	node   string // as the PV names it, if that node is gone; or "" if it is unknown
	shared bool   // it is in the shared root, and node is that of the agent that manages the root
}

func (b boundClaim) key() string { return cluster.Key(b.PersistentVolumeClaim) }

func (s state) bound(namespace, name string) (boundClaim, error) {
	key := namespace + "/" + name
	claim := s.ClaimsByKey[key]
	if claim == nil {
		return boundClaim{}, s.NoSuchClaim(namespace, name)
	}
	switch pv := s.PVsByName[claim.Spec.VolumeName]; {
	case claim.Status.Phase != v1.ClaimBound, pv == nil, pv.Spec.ClaimRef == nil, pv.Spec.ClaimRef.UID != claim.UID:
		return boundClaim{}, fmt.Errorf("claim %s is not Bound, so it has no volume; run `storage-provisioner doctor %[1]s` to find out why", key)
	case !s.Setup.ServesPV(pv):
		return boundClaim{}, fmt.Errorf("claim %s has a volume that storage-provisioner did not create", key)
	case s.Setup.IsSharedPV(pv) && s.Agents.Manager() == nil:
		return boundClaim{}, protocol.NoManager(s.Setup)
	default:
		return boundClaim{claim, pv, s.nodeOf(pv), s.Setup.IsSharedPV(pv)}, nil
	}
}

// nodeOf prefers the node that a PV names to one that has measured a copy of it.
func (s state) nodeOf(pv *v1.PersistentVolume) string {
	var location volume.Location
	if !s.Setup.IsSharedPV(pv) {
		location = volume.LocationOf(pv)
	}
	if i := slices.IndexFunc(s.Nodes, func(node *v1.Node) bool { return location.Is(volume.Node{Name: node.Name, Labels: node.Labels}) }); i >= 0 {
		return s.Nodes[i].Name
	} else if agent := s.Agents.Of(pv); location.Unknown() && agent != nil {
		return agent.Node
	}
	return location.String()
}

func (s state) noSuchNode(name string) error {
	var names []string
	for _, node := range s.Nodes {
		names = append(names, node.Name)
	}
	return fmt.Errorf("there is no node %s; %s", text.Quote(name), text.Hint(name, "the nodes", names))
}

// agentOn returns a node's running agent. The only agent may not know its node.
func (s state) agentOn(node string) (cluster.Agent, error) {
	agent := s.Agents.On(node)
	if only := s.OnlyAgent(); (agent.Node == "" || agent.Away) && only != nil && only.Node == cluster.UnknownNode {
		agent = *only
	}
	switch {
	case agent.Node != "" && !agent.Away:
		return agent, nil
	case s.checkSeesAgents() != nil:
		return agent, s.checkSeesAgents()
	case node != "" && s.Sees(cluster.Nodes, "") && s.NodesByName[node] == nil:
		return agent, fmt.Errorf("node %s is not in the cluster; if it was renamed, run `storage-provisioner move --from %[1]s`", node)
	case node == "":
		return agent, errors.New("the PV does not name a node, and no agent has found its directory yet; run `storage-provisioner doctor` for details")
	}
	return agent, fmt.Errorf("node %s has no running storage-provisioner agent; run `storage-provisioner doctor` to find out why", node)
}
