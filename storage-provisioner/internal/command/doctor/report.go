package doctor

import (
	"slices"
	"strings"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
)

// Report is what the command doctor prints.
type Report struct {
	Classes           []Class       `json:"classes"`
	Findings          []Finding     `json:"findings"`
	Notes             []Finding     `json:"notes"` // findings that are normal, or that block nothing
	Unseen            []cluster.Gap `json:"unseen"`
	ClaimsChecked     int           `json:"claimsExamined"`
	InOtherNamespaces int           `json:"findingsElsewhere"` // the number of findings in namespaces that were not selected
}

// Finding is one cause, with all the claims and PVs that it affects.
type Finding struct {
	ID       string   `json:"id"`
	Cause    string   `json:"cause"`
	Claims   []string `json:"claims"`
	Volumes  []string `json:"volumes"`
	Evidence []string `json:"evidence"`
	Cure     string   `json:"cure"`
	Commands []string `json:"commands"` // shell commands that apply the cure without editing

	isNote         bool
	advisesInstall bool   // the cure already says how to install this provisioner
	claim          string // the affected claim, before merging; empty for the cluster as a whole
}

func asList(f Finding) []Finding { return []Finding{f} }

func asNote(f Finding) []Finding {
	f.isNote = true
	return asList(f)
}

// forClaim returns copies of findings that refer to the given claim.
func forClaim(claim string, findings []Finding) (result []Finding) {
	for _, f := range findings {
		f.claim, f.Claims = claim, []string{claim}
		result = append(result, f)
	}
	return result
}

func (o Options) includes(claim string) bool {
	namespace, name, _ := strings.Cut(claim, "/")
	if o.Claim != "" {
		return namespace == o.Namespace && name == o.Claim
	}
	return claim == "" || o.Namespace == "" || namespace == o.Namespace
}

func (d *diagnosis) report(found []Finding) Report {
	r := Report{Classes: d.describeClasses(), Findings: []Finding{}, Notes: []Finding{}, Unseen: d.GapsFor(d.options.Namespace)}
	for key := range d.claims {
		if d.options.includes(key) {
			r.ClaimsChecked++
		}
	}
	var order []string
	groups, inOtherNamespaces := map[string][]Finding{}, map[string]bool{}
	for _, f := range found {
		key := f.ID + " " + f.Cause
		if !d.options.includes(f.claim) {
			inOtherNamespaces[key] = inOtherNamespaces[key] || !f.isNote
		} else if groups[key] = append(groups[key], f); len(groups[key]) == 1 {
			order = append(order, key)
		}
	}
	for _, key := range order {
		if f := merge(groups[key]); f.isNote {
			r.Notes = append(r.Notes, f)
		} else {
			r.Findings = append(r.Findings, f)
			delete(inOtherNamespaces, key)
		}
	}
	for _, isProblem := range inOtherNamespaces {
		if isProblem && d.options.Claim == "" {
			r.InOtherNamespaces++
		}
	}
	return r
}

// merge combines findings that have the same ID and cause. The result is a note only if they are all notes.
func merge(group []Finding) Finding {
	union := func(part func(Finding) []string) []string {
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
	// Prefer a finding that has commands, so that the cure describes those commands.
	merged := group[max(0, slices.IndexFunc(group, func(f Finding) bool { return len(f.Commands) > 0 }))]
	merged.isNote = !slices.ContainsFunc(group, func(f Finding) bool { return !f.isNote })
	merged.Claims = union(func(f Finding) []string { return f.Claims })
	merged.Volumes = union(func(f Finding) []string { return f.Volumes })
	merged.Evidence = union(func(f Finding) []string { return f.Evidence })
	merged.Commands = union(func(f Finding) []string { return f.Commands })
	return merged
}
