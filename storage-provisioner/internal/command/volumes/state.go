package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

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

	// These are known after readWithPods.
	claimsOf map[Target][]string  // the keys of the claims that each pod or workload keeps its data in
	units    map[string]*[]string // by a claim's key, the claims that share a pod with it or with each other
}

// read lists what every verb needs, and the further resources.
func (c *Cluster) read(ctx context.Context, namespace string, further ...string) (s state, err error) {
	s.State, err = c.Read(ctx, namespace, append(further,
		cluster.Claims, cluster.Volumes, cluster.Classes, cluster.Nodes, cluster.Reports, cluster.Leases,
		cluster.Endpoints)...)
	return s, err
}

// readWithPods is read for the verbs that act on a live volume. It gives an agent that has just taken over the shared
// root the time to list that root. The user need not be allowed to list the workloads.
func (c *Cluster) readWithPods(ctx context.Context, namespace string) (state, error) {
	further := []string{cluster.Pods, cluster.StatefulSets, cluster.Deployments}
	s, err := c.read(ctx, namespace, further...)
	if err == nil && s.HasNewManager() && kube.Sleep(ctx, protocol.InventoryLag) {
		s, err = c.read(ctx, namespace, further...)
	}
	if err != nil {
		return s, err
	}
	needed := []string{cluster.Claims, cluster.Volumes, cluster.Classes, cluster.Pods}
	for _, gap := range s.Unseen {
		hasFailed := slices.Contains(further, gap.Resource) && gap.Reason != cluster.Forbidden
		if hasFailed || slices.Contains(needed, gap.Resource) && !s.Sees(gap.Resource, namespace) {
			return s, fmt.Errorf("cannot list %s (%s); docs/security.md names the roles that this command needs",
				gap.Resource, gap.Reason)
		}
	}
	s.addWorkloads()
	return s, nil
}

// checkSeesAgents fails if the user may not read what the agents publish.
func (s state) checkSeesAgents() error {
	if s.Sees(cluster.Reports, "") && s.Sees(cluster.Endpoints, protocol.LockNamespace) {
		return nil
	}
	return fmt.Errorf(
		"you do not have permission to read the agents' status, which is in the ConfigMaps of namespace %s and the Endpoints of namespace %s; "+
			"docs/security.md names the roles that this command needs",
		s.Namespaces.Reports(), protocol.LockNamespace)
}

// boundClaim is a Bound claim whose volume is ours.
type boundClaim struct {
	*v1.PersistentVolumeClaim
	key string // namespace/name
	pv  *volume.PV
	// node is as the PV names it if that node is gone, and "" if it is unknown. For the shared root, it is the node of
	// the agent that manages that root.
	node string
}

// pv returns nil if there is no PV with that name.
func (s state) pv(name string) *volume.PV {
	if pv := s.PVsByName[name]; pv != nil {
		return s.Setup.SummarizePV(pv)
	}
	return nil
}

func (s state) bound(key string) (b boundClaim, err error) {
	claim := s.ClaimsByKey[key]
	if claim == nil {
		namespace, name, _ := strings.Cut(key, "/")
		return b, s.NoSuchClaim(namespace, name)
	}
	switch pv := s.pv(claim.Spec.VolumeName); {
	case claim.Status.Phase != v1.ClaimBound, pv == nil, pv.Claim.UID != claim.UID:
		return b, fmt.Errorf(
			"claim %s is not Bound, so it has no volume; run `storage-provisioner doctor %[1]s` to find out why", key)
	case !pv.Served():
		return b, fmt.Errorf("claim %s has a volume that storage-provisioner did not create", key)
	case pv.Shared && s.Agents.Manager() == nil:
		return b, protocol.NoManager(s.Setup)
	default:
		return boundClaim{claim, key, pv, s.nodeOf(pv)}, nil
	}
}

// movable returns the Bound claims whose volumes are ours and belong to a node.
func (s state) movable() (claims []boundClaim) {
	for _, claim := range s.Claims {
		if b, err := s.bound(cluster.Key(claim)); err == nil && !b.pv.Shared {
			claims = append(claims, b)
		}
	}
	return claims
}

// nodeOf prefers the node that a PV names to one that has measured a copy of it.
func (s state) nodeOf(pv *volume.PV) string {
	for _, node := range s.Nodes {
		if pv.Location.Is(volume.Node{Name: node.Name, Labels: node.Labels}) {
			return node.Name
		}
	}
	if agent := s.Agents.Of(s.PVsByName[pv.Name]); pv.Location.Unknown() && agent != nil {
		return agent.Node
	}
	return pv.Location.String()
}

// isGone reports whether a node is known by name, and is not in the cluster.
func (s state) isGone(node string) bool { return node != "" && s.NodesByName[node] == nil }

// checkNode fails if the user has named a node that is not in the cluster.
func (s state) checkNode(name string) error {
	if !s.isGone(name) {
		return nil
	}
	return fmt.Errorf("there is no node %s; %s", text.Quote(name), text.Hint(name, "the nodes", cluster.Names(s.Nodes)))
}

// agentOn returns a node's running agent. The only agent may not know its node.
func (s state) agentOn(node string) (cluster.Agent, error) {
	agent := s.Agents.On(node)
	if only := s.OnlyAgent(); (agent.Node == "" || agent.Away) && only != nil && only.Node == cluster.UnknownNode {
		agent = *only
	}
	switch unseen := s.checkSeesAgents(); {
	case agent.Node != "" && !agent.Away:
		return agent, nil
	case unseen != nil:
		return agent, unseen
	case s.isGone(node) && s.Sees(cluster.Nodes, ""):
		return agent, fmt.Errorf(
			"node %s is not in the cluster; if it was renamed, run `storage-provisioner move --from %[1]s`", node)
	case node == "":
		return agent, errors.New(
			"the PV does not name a node, and no agent has found its directory yet; run `storage-provisioner doctor` for details")
	}
	return agent, fmt.Errorf(
		"node %s has no running storage-provisioner agent; run `storage-provisioner doctor` to find out why", node)
}

// serves reports whether a class, which may be nil, is one of ours.
func (s state) serves(class *storagev1.StorageClass) bool {
	return class != nil && s.Setup.Serves(class.Provisioner)
}
