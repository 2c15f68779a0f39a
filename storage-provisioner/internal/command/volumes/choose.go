package volumes

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// choose returns the leftover to restore among those of one name, which are newest first. If it is
// not certain which one is meant, the error lists the candidates.
func (s snapshot) choose(found []protocol.Located, o RestoreOptions) (protocol.Located, error) {
	chosen := found[0]
	if i := slices.IndexFunc(found, func(left protocol.Located) bool { return left.LostClaim != "" }); i >= 0 {
		chosen = found[i]
	} else if err := s.checkNewest(found); err != nil && chosen.Volume != o.Name {
		return chosen, err
	}
	return s.original(chosen, found, o.Target)
}

// checkNewest fails if the newest leftover of a claim may not be the data that the user has in mind.
func (s snapshot) checkNewest(found []protocol.Located) error {
	if err := protocol.CheckNewest(found, s.pvsByClaim[found[0].Namespace+"/"+found[0].Claim], s.claimAt); err != nil {
		return fmt.Errorf("%s To choose a volume, run `restore` with one of these names: %s", volume.AsProblem(err).Cause, s.describeAll(found))
	}
	return nil
}

// isNewest reports whether a leftover is the one that its claim's name stands for.
func (s snapshot) isNewest(left protocol.Located) bool {
	found := s.find(protocol.Query{Namespace: left.Namespace, Name: left.Claim})
	return found[0].Volume == left.Volume && s.checkNewest(found) == nil
}

// original returns the leftover on the volume's own node, if a root has been copied to another node.
func (s snapshot) original(left protocol.Located, found []protocol.Located, t Target) (protocol.Located, error) {
	if t.Node != "" {
		return left, nil
	}
	copies := protocol.CopiesOf(left, found)
	original, certain := protocol.Original(copies, protocol.DuplicateRootIDs(s.inventories), func(name string) bool {
		_, reported := s.inventories[name]
		return reported || slices.ContainsFunc(s.Nodes, func(node *v1.Node) bool { return node.Name == name })
	})
	if !certain {
		return left, fmt.Errorf("a root has been copied between nodes, so several nodes have the data of %s/%s; choose a node with --node: %s", left.Namespace, left.Claim, s.describeAll(copies))
	}
	return original, nil
}

// candidates returns the leftovers that a target names, newest first, or an error if there are none.
func (s snapshot) candidates(t Target) ([]protocol.Located, error) {
	found := s.find(t.query())
	onNode := t.onNode(found)
	switch {
	case len(found) == 0:
		return nil, s.notFound(t.query())
	case len(onNode) == 0:
		return nil, fmt.Errorf("node %s has no volume of %s; set --node to a node from this list: %s", text.Quote(t.Node), t.Name, s.describeAll(found))
	}
	return onNode, nil
}

// deletionsUnderWay returns, by namespace/name, the claims of a query whose newest data has yet to reach the trash.
func (s snapshot) deletionsUnderWay(q protocol.Query) map[string]error {
	underWay := map[string]error{}
	if q.Name != "" {
		if mustWait, why := s.restoreBlocker(q); mustWait {
			underWay[q.Namespace+"/"+q.Name] = why
		}
		return underWay
	}
	for key, pvs := range s.pvsByClaim {
		claim := pvs[0].Claim
		if q.SkipTrash || !q.AnyNamespace && claim.Namespace != q.Namespace {
			continue
		}
		if mustWait, why := volume.RestoreBlocker(pvs, claim.Namespace, claim.Name, s.claimAt); mustWait {
			underWay[key] = why
		}
	}
	return underWay
}
