package volumes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// MoveOptions names either a claim or, in From, a node. To is "" if the command is to choose.
type MoveOptions struct {
	Target
	From, To string
	FromRoot string // "" for all roots
	ToRoot   string // "" for the root of each volume's class

}

// isInRoot takes "" for any root.
func isInRoot(dir, root string) bool { return root == "" || strings.HasPrefix(dir+"/", root+"/") }

// place names a node, or one of its roots, in a message.
func place(node, root string) string {
	if root == "" {
		return "node " + node
	}
	return "the root " + root + " of node " + node
}

// checkRoot fails if the user has named a root that the agent of a node does not have.
func (s state) checkRoot(node, root string) error {
	if roots := s.Agents.On(node).Paths(); root != "" && !slices.Contains(roots, root) {
		return fmt.Errorf("the agent on node %s has no root %q; its roots are %q", node, root, roots)
	}
	return nil
}

// move is the plan for one claim.
type move struct {
	boundClaim
	dataNode string // the node that has the data, if the PV's node is gone
	to       string // after the PV has been given to dataNode, this may be that node itself
	root     string // as in MoveOptions.ToRoot
	err      error  // why the claim stays
	after    string // the claim before it among those that share a pod
}

// isIn reports whether a claim is among those that the options ask to move.
func (o MoveOptions) isIn(claim metav1.Object) bool {
	if o.From == "" {
		return cluster.Key(claim) == o.key()
	}
	return !o.Chosen || claim.GetNamespace() == o.Namespace
}

func hasVolume(claims []boundClaim, pvName string) bool {
	return slices.ContainsFunc(claims, func(b boundClaim) bool { return b.pv.Name == pvName })
}

// claimsToMove returns the claims on the node in From, or else the named claim's group.
func (s state) claimsToMove(o MoveOptions) ([]boundClaim, error) {
	if o.From != "" {
		if claims := placement.Filter(s.movable(), func(b boundClaim) bool {
			return b.node == o.From && isInRoot(b.pv.Dir, o.FromRoot) && o.isIn(b)
		}); claims != nil {
			return claims, nil
		}
		return nil, s.checkNode(o.From)
	}
	return s.groupOf(o.key(), o.To)
}

// groupOf returns a claim and the claims on its node that share a pod with it or with each other. A pod whose volumes
// are on two nodes could never start. So a claim that is on the node in to already moves alone.
func (s state) groupOf(key, to string) ([]boundClaim, error) {
	named, err := s.bound(key)
	if err != nil {
		return nil, err
	} else if named.pv.Shared {
		return nil, fmt.Errorf(
			"claim %s is in the shared root, so pods on every node can use it, and there is nothing to move", key)
	}
	group := []boundClaim{named}
	for i := 0; i < len(group) && named.node != to; i++ {
		for _, pod := range s.PodsByClaim[group[i].key] {
			for _, key := range placement.Claims(pod) {
				b, err := s.bound(key)
				if err == nil && !b.pv.Shared && b.node == named.node && !hasVolume(group, b.pv.Name) {
					group = append(group, b)
				}
			}
		}
	}
	return group, nil
}

// CheckMove returns why a claim could not be moved to a node, or with "" to any node. With podsStop it looks ahead to
// when the claim's pods have stopped.
func CheckMove(current *cluster.State, key, to string, podsStop bool) error {
	p := state{State: current}.newPlacer()
	group, err := p.groupOf(key, to)
	if err != nil {
		return err
	} else if _, err := p.planGroup(group, to, "", podsStop); err != nil || to == "" {
		return err
	}
	// The plan leaves it to the agent of a named node to judge whether there is room.
	if _, why := p.shortfall(p.NodesByName[to], p.demandsOf(group[0].node, group...)); why != "" {
		return fmt.Errorf("node %s %s", to, why)
	}
	return nil
}

// planMoves takes, by PV name, the nodes that have the record of a volume whose node is gone.
func (s state) planMoves(claims []boundClaim, o MoveOptions, dataNodes map[string][]string) (moves []move) {
	p := s.newPlacer()
	p.root = o.ToRoot
	// A waiting pod that has a volume which stays, as after a move that was cut short, will have to run on that
	// volume's node.
	for _, b := range s.movable() {
		for _, pod := range s.PodsByClaim[b.key] {
			if !hasVolume(claims, b.pv.Name) {
				p.planned[pod] = cmp.Or(pod.Spec.NodeName, b.node)
			}
		}
	}
	// Claims with no pod may belong to a Deployment that is scaled to zero, so those of one namespace go to one node if
	// they fit.
	lastChoice, grouped := map[string]string{}, map[string]bool{}
	for _, first := range claims {
		if grouped[first.key] {
			continue
		}
		group, _ := s.groupOf(first.key, o.To) // the claim is known to be movable
		for _, claim := range group {
			grouped[claim.key] = true
		}
		if s.isGone(first.node) && o.ToRoot == "" {
			for _, claim := range group {
				moves = append(moves, p.planFromGoneNode(claim, o.To, dataNodes[claim.pv.Name]))
			}
			continue
		}
		chosen, err := p.planGroup(group, o.To, lastChoice[first.Namespace], false)
		if err == nil &&
			!slices.ContainsFunc(group, func(claim boundClaim) bool { return len(s.PodsByClaim[claim.key]) > 0 }) {
			lastChoice[first.Namespace] = chosen
		}
		var after string
		for _, claim := range group {
			moves, after = append(moves, move{boundClaim: claim, to: chosen, root: o.ToRoot, err: err, after: after}),
				claim.key
		}
	}
	return moves
}

func (p *placer) planGroup(group []boundClaim, to, lastChoice string, podsStop bool) (string, error) {
	from := group[0].node
	if from == to && to != "" && isInRoot(group[0].pv.Dir, p.root) {
		return to, nil
	}
	if _, err := p.agentOn(from); err != nil {
		return "", err
	} else if p.OnlyAgent() != nil {
		return "", errors.New(
			"moving a volume requires the full addon, which runs on every node; run `minikube addons disable storage-provisioner` and `storage-provisioner install`")
	}
	for _, claim := range group {
		if err := usedOnNode(claim, p.users(claim.key, from)); err != nil && !podsStop {
			return "", err
		} else if mount := p.Agents.On(from).Inventory.Volumes[claim.pv.Name].Mount; mount != "" {
			return "", volume.Problemf(volume.CodeDataInUse,
				"The volume of claim %s is at or under the mount point %q.",
				claim.key, mount).WithCure(protocol.MountCure)
		}
	}
	demands := p.demandsOf(from, group...)
	if to != "" {
		return to, p.checkChosen(to, demands...)
	} else if len(p.podsOf(demands)) > 0 {
		lastChoice = ""
	}
	return p.choose(demands, from, placement.Preference{lastChoice: -1})
}

func usedOnNode(claim boundClaim, pods []*v1.Pod) error {
	return inUse(claim, pods, "run `kubectl drain "+claim.node+" --ignore-daemonsets`")
}

// demandsOf goes by what the agent of a node has measured.
func (s state) demandsOf(node string, claims ...boundClaim) (demands []demand) {
	for _, claim := range claims {
		usage, class := s.Agents.On(node).Inventory.Volumes[claim.pv.Name], s.Class(claim.pv.Class)
		if !s.serves(class) {
			class = &storagev1.StorageClass{}
		}
		demands = append(demands,
			demand{claim.PersistentVolumeClaim, class, max(usage.Bytes, usage.OnDisk), claim.pv.IsSized()})
	}
	return demands
}

func (p *placer) planFromGoneNode(claim boundClaim, to string, dataNodes []string) move {
	m := move{boundClaim: claim}
	switch {
	case slices.Contains(dataNodes, to):
		m.dataNode, m.to = to, to
	case len(dataNodes) == 0:
		m.err = fmt.Errorf(
			"claim %s is on node %s, which is not in the cluster, and no running agent has the volume's metadata file; "+
				"add that node to the cluster again, or attach its disk to another node at the same root",
			claim.key, claim.node)
	case len(dataNodes) > 1:
		m.err = fmt.Errorf(
			"claim %s is on node %s, which is not in the cluster, and its root has been copied to %s; choose one of those nodes with --to",
			claim.key, claim.node, text.Some(dataNodes, " and "))
	default:
		if m.dataNode, m.to = dataNodes[0], cmp.Or(to, dataNodes[0]); m.to != m.dataNode {
			m.err = p.checkChosen(to, p.demandsOf(m.dataNode, claim)...)
		}
	}
	return m
}
