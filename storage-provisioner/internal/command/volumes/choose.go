package volumes

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/placement"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

func (s state) restoreOf(t Target) placement.Restore {
	return placement.Restore{
		Name: t.Name, Claim: s.claimAt, PVsOfClaim: func(key string) []*volume.PV { return s.PVsByClaim[key] },
		NodeIsChosen: t.Node != "", Inventories: s.Inventories,
		NodeExists: func(name string) bool { return s.NodesByName[name] != nil || s.Agents.On(name).Node != "" },
	}
}

// choose returns the leftover to restore among those of one name, which are newest first. The data of a Lost claim
// comes before any other. If it is not certain which leftover is meant, the error lists the candidates.
func (s state) choose(found []protocol.Located, t Target) (protocol.Located, error) {
	if i := slices.IndexFunc(found, func(left protocol.Located) bool { return left.LostClaim != "" }); i >= 0 {
		t.Name, found = found[i].Volume, placement.CopiesOf(found[i].Volume, found)
	}
	left, err := s.restoreOf(t).Choose(found)
	if err != nil {
		err = fmt.Errorf("%s Name one of these volumes, with --node if several nodes have it: %s",
			volume.AsProblem(err).Cause, s.describeAll(found))
	}
	return left, err
}

// isNewest reports whether a leftover is the one that its claim's name stands for.
func (s state) isNewest(left protocol.Located) bool {
	t := Target{Name: left.Claim, Namespace: left.Namespace, Chosen: true, Node: left.Node}
	newest, err := s.restoreOf(t).Choose(s.find(t))
	return err == nil && newest.Volume == left.Volume
}

// candidates returns the leftovers that a target names, newest first, or an error if there are none.
func (s state) candidates(t Target) ([]protocol.Located, error) {
	found, onNode := s.find(t), s.findOnNode(t)
	switch {
	case len(found) == 0:
		return nil, s.notFound(t)
	case len(onNode) == 0:
		return nil, fmt.Errorf("node %s has no volume of %s; set --node to a node from this list: %s",
			text.Quote(t.Node), t.Name, s.describeAll(found))
	}
	return onNode, nil
}

// deletionsUnderWay returns, by namespace/name, the claims of a target whose newest data has yet to reach the trash.
func (s state) deletionsUnderWay(t Target) map[string]error {
	underWay := map[string]error{}
	for key, pvs := range s.PVsByClaim {
		for _, pv := range pvs {
			isMeant := pv.Claim.Namespace == t.Namespace && (t.Name == pv.Claim.Name || t.Name == pv.Name) ||
				t.Name == "" && !t.OrphansOnly && (!t.Chosen || pv.Claim.Namespace == t.Namespace)
			if !isMeant {
				continue
			}
			mustWait, why := volume.RestoreBlocker([]*volume.PV{pv}, pv.Claim.Namespace, pv.Name, s.claimAt)
			if mustWait {
				underWay[key] = why
			}
		}
	}
	return underWay
}

// find returns the leftovers of any node that a target names, newest first.
func (s state) find(t Target) []protocol.Located {
	query := placement.Query{Namespace: t.Namespace, Name: t.Name, AnyNamespace: !t.Chosen}
	return placement.Search(s.Inventories, func(left protocol.Located) bool { return query.Matches(left.Leftover) })
}

func (s state) findOnNode(t Target) []protocol.Located { return placement.OnNode(s.find(t), t.Node) }

func (s state) claimAt(key string) *volume.Claim {
	if claim := s.ClaimsByKey[key]; claim != nil {
		return volume.SummarizeClaim(claim)
	}
	return nil
}

// notFound returns the error for a name that matches no leftover, with the likeliest cause.
func (s state) notFound(t Target) error {
	var otherNamespaces []string
	var superseded []protocol.Located
	for _, left := range s.find(Target{}) {
		switch {
		case left.Namespace == t.Namespace && left.Superseded.Claim == t.Name:
			superseded = append(superseded, left)
		case (left.Claim == t.Name || left.Volume == t.Name) && !slices.Contains(otherNamespaces, left.Namespace):
			otherNamespaces = append(otherNamespaces, left.Namespace)
		}
	}
	if superseded != nil {
		return fmt.Errorf(
			"only superseded contents of claim %s remain; name the contents that you want by their ID: %s",
			t.Name, s.describeAll(superseded))
	} else if _, why := volume.RestoreBlocker(slices.Concat(slices.Collect(maps.Values(s.PVsByClaim))...), t.Namespace,
		t.Name, s.claimAt); why != nil {
		return why
	}
	hint := "the volume may have been deleted permanently; run `storage-provisioner volumes -A` to list the volumes"
	if otherNamespaces != nil {
		hint = "there is one in " + text.Some(otherNamespaces, ", ") +
			", so choose that namespace with -n; data cannot be restored into another namespace"
	}
	return fmt.Errorf("namespace %s has no deleted or orphaned volume of a claim or PV named %s; %s",
		t.Namespace, t.Name, hint)
}

// describe returns a leftover's PV name, size, age and node.
func (s state) describe(left protocol.Located) string {
	state := "orphaned"
	if left.Superseded.By != "" {
		state = "superseded by " + left.Superseded.By + " " + s.Age(left.Deleted) + " ago"
	} else if left.Trashed() {
		state = "deleted " + s.Age(left.Deleted) + " ago"
	}
	if left.Empty {
		state = "empty, " + state
	} else if left.Usage != nil && left.Usage.Known() {
		state = text.Bytes(left.Usage.Bytes) + ", " + state
	}
	if left.CopyOf != "" {
		state += ", a copy from node " + left.CopyOf
	}
	return fmt.Sprintf("%s (%s, %s)", left.Volume, state, where(left))
}

func where(left protocol.Located) string {
	if left.Shared {
		return "in the shared root"
	}
	return "on node " + left.Node
}

func (s state) describeAll(all []protocol.Located) string {
	var each []string
	for _, left := range all {
		each = append(each, s.describe(left))
	}
	return text.Some(each, ", ")
}

// findLeftover returns the leftover that restore would choose, and prints which one that is.
func (c *Cluster) findLeftover(ctx context.Context, t Target) (left protocol.Located, err error) {
	s, err := c.readComplete(ctx, t)
	if err != nil {
		return left, err
	} else if left, err = c.pick(s, t); err == nil {
		c.Say("The data to copy is in %s, and stays there.", s.describe(left))
	}
	return left, err
}

// pick returns the leftover that a name stands for, and prints the others of that name.
func (c *Cluster) pick(s state, t Target) (chosen protocol.Located, err error) {
	found, err := s.candidates(t)
	if err != nil {
		return chosen, err
	}
	chosen, err = s.choose(found, t)
	others := slices.DeleteFunc(found, func(left protocol.Located) bool { return left.Volume == chosen.Volume })
	if err == nil && len(others) > 0 && chosen.LostClaim == "" {
		c.Say("%s is the newest of %d volumes. To use another volume, give its name: %s.",
			chosen.Volume, len(others)+1, s.describeAll(others))
	}
	return chosen, err
}
