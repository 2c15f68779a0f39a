package volumes

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// snapshot is the cluster at one moment, with each node's trash and orphans. Its methods do no I/O.
type snapshot struct {
	*cluster.State
	agents       cluster.Agents
	inventories  map[string]protocol.Inventory // by node
	skippedTrash int                           // how many trashed volumes the agents left out of their answers
	unsearched   []string                      // the nodes, or "the shared root", whose leftovers may be missing from inventories

	claims     map[string]*v1.PersistentVolumeClaim
	classes    map[string]*storagev1.StorageClass
	pvs        []*volume.PV
	pvsByClaim map[string][]*volume.PV
}

func newSnapshot(state *cluster.State, agents cluster.Agents) snapshot {
	s := snapshot{
		State: state, agents: agents, inventories: agents.Inventories(state.Volumes),
		claims: cluster.ByKey(state.Claims), classes: cluster.ByKey(state.Classes),
		pvsByClaim: map[string][]*volume.PV{},
	}
	for _, object := range state.Volumes {
		pv := state.Setup.SummarizePV(object)
		s.pvs = append(s.pvs, pv)
		s.pvsByClaim[pv.Claim.Key()] = append(s.pvsByClaim[pv.Claim.Key()], pv)
	}
	return s
}

// find returns the leftovers that match, newest first. It ignores q.SkipTrash.
func (s snapshot) find(q protocol.Query) []protocol.Located {
	return protocol.Search(s.inventories, func(left protocol.Located) bool { return q.Matches(left.Leftover) })
}

// listsPV reports whether q names the PV of a listed leftover. No unlisted or newer data can have that name,
// unless a root has been copied.
func (s snapshot) listsPV(q protocol.Query) bool {
	found := s.find(q)
	return len(found) == 1 && found[0].Volume == q.Name && found[0].CopyOf == "" && len(protocol.DuplicateRootIDs(s.inventories)) == 0
}

// hasObstacle reports whether an agent has listed a reason not to restore or discard a leftover that matches q.
func (s snapshot) hasObstacle(q protocol.Query) bool {
	return slices.ContainsFunc(s.find(q), func(left protocol.Located) bool { return left.NotRestorable+left.NotDiscardable != "" })
}

// restoreBlocker is volume.RestoreBlocker for the snapshot's PVs and claims.
func (s snapshot) restoreBlocker(q protocol.Query) (mustWait bool, why error) {
	return volume.RestoreBlocker(s.pvs, q.Namespace, q.Name, s.claimAt)
}

func (s snapshot) claimAt(key string) *volume.Claim {
	if claim := s.claims[key]; claim != nil {
		return volume.SummarizeClaim(claim)
	}
	return nil
}

// notFound returns the error for a name that matches no leftover, with the likeliest cause.
func (s snapshot) notFound(q protocol.Query) error {
	if s.LacksManager(s.agents) {
		return fmt.Errorf("no node has a volume of %s; the volume may be in the shared root, but no agent has the shared root open; run `storage-provisioner doctor` to find out why", text.Quote(q.Name))
	}
	var claimsHere, otherNamespaces []string
	var superseded []protocol.Located
	for _, left := range s.find(protocol.Query{AnyNamespace: true}) {
		switch {
		case left.Namespace == q.Namespace && left.Superseded.Claim == q.Name:
			superseded = append(superseded, left)
		case left.Namespace == q.Namespace && !left.NeedsID():
			claimsHere = append(claimsHere, left.Claim)
		case (left.Claim == q.Name || left.Volume == q.Name) && !slices.Contains(otherNamespaces, left.Namespace):
			otherNamespaces = append(otherNamespaces, left.Namespace)
		}
	}
	if superseded != nil {
		return fmt.Errorf("only superseded contents of claim %s remain; name the contents that you want by their ID: %s", q.Name, s.describeAll(superseded))
	} else if _, why := s.restoreBlocker(q); why != nil {
		return why
	}
	hint := "the volume may have been deleted permanently; run `storage-provisioner volumes -A` to list the volumes"
	switch {
	case len(otherNamespaces) > 0:
		hint = "there is one in " + text.Some(otherNamespaces, ", ") + ", so choose that namespace with -n; data cannot be restored into another namespace"
	case len(claimsHere) > 0:
		hint += "; " + text.Hint(q.Name, "the claims with such volumes", slices.Compact(slices.Sorted(slices.Values(claimsHere))))
	}
	return fmt.Errorf("namespace %s has no deleted or orphaned volume of a claim or PV named %s; %s", q.Namespace, q.Name, hint)
}

// describe returns a leftover's PV name, size, age and node.
func (s snapshot) describe(left protocol.Located) string {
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
	if left.Shared {
		return fmt.Sprintf("%s (%s, in the shared root)", left.Volume, state)
	}
	return fmt.Sprintf("%s (%s, on node %s)", left.Volume, state, left.Node)
}

func (s snapshot) describeAll(all []protocol.Located) string {
	var each []string
	for _, left := range all {
		each = append(each, s.describe(left))
	}
	return text.Some(each, ", ")
}
