package doctor

import (
	"slices"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
)

// Report is what the verb doctor prints.
type Report struct {
	Classes   []Class            `json:"classes"`
	Findings  []Finding          `json:"findings"`
	Notes     []Finding          `json:"notes"` // what is normal, or holds nothing up
	Unseen    []clusterstate.Gap `json:"unseen"`
	Examined  int                `json:"claimsExamined"`
	Elsewhere int                `json:"findingsElsewhere"` // in namespaces that were not asked for
}

// Finding is one cause, with all that it holds up.
type Finding struct {
	ID       string   `json:"id"`
	Cause    string   `json:"cause"`
	Claims   []string `json:"claims"`
	Volumes  []string `json:"volumes"`
	Evidence []string `json:"evidence"`
	Cure     string   `json:"cure"`
	Commands []string `json:"commands"` // that carry the cure out as they stand

	note  bool
	claim string // the one that it is about, before grouping; empty for the cluster as a whole
}

func one(f Finding) []Finding { return []Finding{f} }

func note(f Finding) []Finding {
	f.note = true
	return one(f)
}

// about ties findings to a claim, and leaves the given ones as they are.
func about(claim string, findings []Finding) (tied []Finding) {
	for _, f := range findings {
		f.claim, f.Claims = claim, []string{claim}
		tied = append(tied, f)
	}
	return tied
}

func (o Options) covers(claim string) bool {
	namespace, name, _ := strings.Cut(claim, "/")
	if o.Claim != "" {
		return namespace == o.Namespace && name == o.Claim
	}
	return claim == "" || o.Namespace == "" || namespace == o.Namespace
}

func (e *exam) report(found []Finding) Report {
	r := Report{Classes: e.describeClasses(), Findings: []Finding{}, Notes: []Finding{}, Unseen: e.GapsFor(e.options.Namespace)}
	for key := range e.claims {
		if e.options.covers(key) {
			r.Examined++
		}
	}
	var order []string
	groups, elsewhere := map[string][]Finding{}, map[string]bool{}
	for _, f := range found {
		key := f.ID + " " + f.Cause
		if !e.options.covers(f.claim) {
			elsewhere[key] = elsewhere[key] || !f.note
		} else if groups[key] = append(groups[key], f); len(groups[key]) == 1 {
			order = append(order, key)
		}
	}
	for _, key := range order {
		if f := merge(groups[key]); f.note {
			r.Notes = append(r.Notes, f)
		} else {
			r.Findings = append(r.Findings, f)
			delete(elsewhere, key)
		}
	}
	for _, serious := range elsewhere {
		if serious && e.options.Claim == "" {
			r.Elsewhere++
		}
	}
	return r
}

func merge(group []Finding) Finding {
	gather := func(part func(Finding) []string) []string {
		all, seen := []string{}, map[string]bool{}
		for _, f := range group {
			for _, item := range part(f) {
				if !seen[item] {
					all, seen[item] = append(all, item), true
				}
			}
		}
		return all
	}
	// The cure's words must be those that go with the commands.
	merged := group[max(0, slices.IndexFunc(group, func(f Finding) bool { return len(f.Commands) > 0 }))]
	merged.note = !slices.ContainsFunc(group, func(f Finding) bool { return !f.note })
	merged.Claims = gather(func(f Finding) []string { return f.Claims })
	merged.Volumes = gather(func(f Finding) []string { return f.Volumes })
	merged.Evidence = gather(func(f Finding) []string { return f.Evidence })
	merged.Commands = gather(func(f Finding) []string { return f.Commands })
	return merged
}
