package volumes

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// MoveOptions names either a claim or, in From, a node. To is "" if the command is to choose.
type MoveOptions struct {
	Target
	From, To string
	DryRun   bool
}

// move is the plan for one claim.
type move struct {
	boundClaim
	holder string // the node that has the data, if the PV's node is gone
	to     string // after the PV has been given to the holder, this may be the holder itself
	err    error  // why the claim stays
	after  string // the claim before it among those that share a pod
}

// isIn reports whether a claim is among those that the options ask to move.
func (o MoveOptions) isIn(namespace, name string) bool {
	if o.From == "" {
		return namespace == o.Namespace && name == o.Name
	}
	return !o.Chosen || namespace == o.Namespace
}

// claimsToMove returns the claims on the node in From, or else the named claim together with
// the claims on its node that share a pod with it. A pod whose volumes are on two nodes could never start.
func (s state) claimsToMove(o MoveOptions) ([]boundClaim, error) {
	from := o.From
	var named boundClaim
	if from == "" {
		var err error
		if named, err = s.bound(o.Namespace, o.Name); named.shared {
			return nil, fmt.Errorf("claim %s is in the shared root, so pods on every node can use it, and there is nothing to move", named.key())
		} else if err != nil {
			return nil, err
		}
		from = named.node
	}
	var onNode []boundClaim
	for _, claim := range s.Claims {
		if b, err := s.bound(claim.Namespace, claim.Name); err == nil && !b.shared && b.node == from && (o.From == "" || o.isIn(b.Namespace, b.Name)) {
			onNode = append(onNode, b)
		}
	}
	if o.From != "" && onNode == nil && s.NodesByName[from] == nil {
		return nil, s.noSuchNode(from)
	} else if o.From != "" {
		return onNode, nil
	}
	return s.groupByPod(append([]boundClaim{named}, onNode...))[0], nil
}

// groupByPod puts the claims that one pod uses in one group.
func (s state) groupByPod(claims []boundClaim) (groups [][]boundClaim) {
	ungrouped := map[string]boundClaim{}
	for _, claim := range claims {
		ungrouped[claim.key()] = claim
	}
	for _, claim := range claims {
		var group []boundClaim
		for keys := []string{claim.key()}; len(keys) > 0; keys = keys[1:] {
			if next, found := ungrouped[keys[0]]; found {
				delete(ungrouped, keys[0])
				group = append(group, next)
				for _, pod := range s.PodsByClaim[keys[0]] {
					keys = append(keys, placement.Claims(pod)...)
				}
			}
		}
		if group != nil {
			groups = append(groups, group)
		}
	}
	return groups
}

// planMoves takes, by PV name, the nodes that have the record of a volume whose node is gone.
func (s state) planMoves(claims []boundClaim, to string, holders map[string][]string) (moves []move) {
	p := s.newPlacer()
	p.pinWaitingPods(claims)
	// Claims with no pod may belong to a Deployment that is scaled to zero, so those of one namespace go to one node if they fit.
	lastChoice := map[string]string{}
	for _, group := range s.groupByPod(claims) {
		if first := group[0]; first.node != "" && s.NodesByName[first.node] == nil {
			for _, claim := range group {
				moves = append(moves, p.planFromGoneNode(claim, to, holders[claim.pv.Name]))
			}
			continue
		}
		chosen, err := p.planGroup(group, to, lastChoice[group[0].Namespace])
		if err == nil && !slices.ContainsFunc(group, func(claim boundClaim) bool { return len(s.PodsByClaim[claim.key()]) > 0 }) {
			lastChoice[group[0].Namespace] = chosen
		}
		var after string
		for _, claim := range group {
			moves, after = append(moves, move{boundClaim: claim, to: chosen, err: err, after: after}), claim.key()
		}
	}
	return moves
}

// pinWaitingPods notes the node of each waiting pod that has a volume which stays, as after a move that was cut short.
func (p *placer) pinWaitingPods(moving []boundClaim) {
	for _, claim := range p.Claims {
		b, err := p.bound(claim.Namespace, claim.Name)
		if pods := p.PodsByClaim[cluster.Key(claim)]; err == nil && !b.shared && len(pods) > 0 && !slices.Contains(moving, b) {
			for _, pod := range pods {
				p.planned[pod] = cmp.Or(pod.Spec.NodeName, b.node)
			}
		}
	}
}

func (p *placer) planGroup(group []boundClaim, to, lastChoice string) (string, error) {
	from := group[0].node
	if from == to && to != "" {
		return to, nil
	}
	agent, err := p.agentOn(from)
	if err != nil {
		return "", err
	} else if p.OnlyAgent() != nil {
		return "", errors.New("moving a volume requires the full addon, which runs on every node; run `minikube addons disable storage-provisioner` and `storage-provisioner install`")
	}
	var demands []demand
	for _, claim := range group {
		if err := usedOnNode(claim, p.users(claim, from)); err != nil {
			return "", err
		}
		demands = append(demands, p.demandOf(claim, agent))
	}
	if to != "" {
		return to, p.checkChosen(to, demands)
	} else if len(p.podsOf(demands)) > 0 {
		lastChoice = ""
	}
	return p.choose(demands, from, map[string]int{lastChoice: -1})
}

func usedOnNode(claim boundClaim, pods []*v1.Pod) error {
	return inUse(claim, pods, "run `kubectl drain "+claim.node+" --ignore-daemonsets`")
}

func (s state) demandOf(claim boundClaim, agent cluster.Agent) demand {
	usage := agent.Inventory.Volumes[claim.pv.Name]
	d := demand{claim: claim.PersistentVolumeClaim, bytes: max(usage.Bytes, usage.OnDisk), sized: volume.Provisioner(claim.pv) == volume.SizedProvisioner}
	if class := s.Class(claim.pv.Spec.StorageClassName); class != nil && s.Setup.Serves(class.Provisioner) {
		d.class = class
	}
	return d
}

func (p *placer) planFromGoneNode(claim boundClaim, to string, holders []string) move {
	m := move{boundClaim: claim}
	switch {
	case slices.Contains(holders, to):
		m.holder, m.to = to, to
	case len(holders) == 0:
		m.err = fmt.Errorf("claim %s is on node %s, which is not in the cluster, and no running agent has the volume's metadata file; "+
			"add that node to the cluster again, or attach its disk to another node at the same root", claim.key(), claim.node)
	case len(holders) > 1:
		m.err = fmt.Errorf("claim %s is on node %s, which is not in the cluster, and its root has been copied to %s; choose one of those nodes with --to", claim.key(), claim.node, text.Some(holders, " and "))
	default:
		if m.holder, m.to = holders[0], cmp.Or(to, holders[0]); m.to != m.holder {
			m.err = p.checkChosen(to, []demand{p.demandOf(claim, p.Agents.On(m.holder))})
		}
	}
	return m
}

// strandedPods returns the pods that are bound to another node than a volume that has been moved, and so can never start.
func (s state) strandedPods(claims []boundClaim) (stranded []*v1.Pod) {
	for _, claim := range claims {
		for _, pod := range s.users(claim, "") {
			if pod.Spec.NodeName != claim.node && pod.DeletionTimestamp == nil && !slices.Contains(stranded, pod) {
				stranded = append(stranded, pod)
			}
		}
	}
	return stranded
}
