package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/volume"
)

// Report is what the command doctor prints.
type Report struct {
	// The entries that are described below. A finding is a problem, and a note is normal or blocks nothing.
	Classes  []Class       `json:"classes"`
	Findings []Finding     `json:"findings"`
	Notes    []Finding     `json:"notes"`
	Unseen   []cluster.Gap `json:"unseen"`
	// The number of claims that were checked, and of problems in other namespaces.
	ClaimsChecked     int `json:"claimsExamined"`
	InOtherNamespaces int `json:"findingsElsewhere"`
}

// Class is a row of the table of classes.
type Class struct {
	// The class, and whether it is the default.
	Name        string `json:"name"`
	Provisioner string `json:"provisioner"`
	Default     bool   `json:"default"`
	// The class is marked as the default, but a newer class is marked too.
	Outranked bool `json:"outranked,omitempty"`
	// `serving`, `down`, `unknown`, or `hand-made` if the class has only manually created PVs.
	State    string   `json:"state"`
	ServedBy []Server `json:"servedBy"` // the pods that run its provisioner
}

// Finding is one cause, with all the claims and PVs that it affects.
type Finding struct {
	ID string `json:"id"` // the kind of finding; match this in scripts, because the wording may change
	// What is wrong, what it affects, and how doctor knows.
	Cause    string   `json:"cause"`
	Claims   []string `json:"claims"`
	Volumes  []string `json:"volumes"`
	Evidence []string `json:"evidence"`
	// What to do, and shell commands that do it without editing.
	Cure     string   `json:"cure"`
	Commands []string `json:"commands"`

	isNote bool
	claim  string // the affected claim, before merging; empty for the cluster as a whole
	node   string // the only node whose claims a provisioner's fault blocks; empty for all nodes
}

// findings is what every check returns, and is nil if the check finds nothing. A check starts with problem, note or
// reported, and adds the other parts with the methods. Those return a changed copy of each finding, and leave nil as it
// is.
type findings []Finding

func problem(id, cause string, args ...any) findings {
	return findings{{ID: id, Cause: sprintf(cause, args...)}}
}

func note(id, cause string, args ...any) findings { return problem(id, cause, args...).noteIf(true) }

// genericCure is for an error that has no cure of its own.
const genericCure = "Fix that cause. The agent retries automatically."

// reported takes the cause and the cure from a Problem.
func reported(id string, p volume.Problem) findings {
	return findings{{ID: id, Cause: p.Cause, Cure: cmp.Or(p.Cure, genericCure)}}
}

// sprintf is fmt.Sprintf, except that it prints a Kubernetes object as namespace/name.
func sprintf(format string, args ...any) string {
	for i, arg := range args {
		if object, ok := arg.(metav1.Object); ok {
			args[i] = cluster.Key(object)
		}
	}
	return fmt.Sprintf(format, args...)
}

func (all findings) with(change func(*Finding)) findings {
	all = slices.Clone(all)
	for i := range all {
		change(&all[i])
	}
	return all
}

func (all findings) evidence(format string, args ...any) findings {
	return all.evidenceLines(sprintf(format, args...))
}

func (all findings) evidenceLines(lines ...string) findings {
	return all.with(func(f *Finding) { f.Evidence = slices.Concat(f.Evidence, lines) })
}

// citing adds the causes and the evidence of other findings as evidence.
func (all findings) citing(others findings) findings {
	for _, f := range others {
		all = all.evidenceLines(f.Cause).evidenceLines(f.Evidence...)
	}
	return all
}

// cure adds sentences to the cure, unless the cure has them already.
func (all findings) cure(format string, args ...any) findings {
	return all.with(func(f *Finding) {
		if more := sprintf(format, args...); !strings.Contains(f.Cure, more) {
			f.Cure = strings.TrimSpace(f.Cure + " " + more)
		}
	})
}

// orElse adds an alternative to the cure, which may be empty.
func (all findings) orElse(other string, args ...any) findings {
	if all != nil && all[0].Cure != "" {
		other = "Or " + strings.ToLower(other[:1]) + other[1:]
	}
	return all.cure(other, args...)
}

func (all findings) run(commands ...string) findings {
	return all.with(func(f *Finding) { f.Commands = slices.Concat(f.Commands, commands) })
}

// prefixed puts text in front of the cause.
func (all findings) prefixed(lead string) findings {
	return all.with(func(f *Finding) { f.Cause = lead + f.Cause })
}

func (all findings) noteIf(isNote bool) findings {
	return all.with(func(f *Finding) { f.isNote = isNote })
}

func (all findings) forClaim(key string) findings {
	return all.with(func(f *Finding) { f.claim, f.Claims = key, []string{key} })
}

func (all findings) forClaims(claims []*claimCheck) findings {
	return each(claims, func(c *claimCheck) findings { return all.forClaim(c.key) })
}

// forPV names a PV. The findings appear in a report that includes the claim, or in any report on a namespace if claim
// is empty.
func (all findings) forPV(name, claim string) findings {
	return all.with(func(f *Finding) { f.claim, f.Volumes = claim, []string{name} })
}

func (all findings) is(id string) bool { return all != nil && all[0].ID == id }

func (all *findings) add(more ...findings) { *all = append(*all, slices.Concat(more...)...) }

// first returns the result of the first check that has found something.
func first(results ...findings) findings {
	return find(results, func(found findings) bool { return found != nil })
}

// each returns what a check finds for all the items.
func each[T any](items []T, check func(T) findings) (found findings) {
	for _, item := range items {
		found.add(check(item))
	}
	return found
}

func (o Options) includes(claim string) bool {
	namespace, name, _ := strings.Cut(claim, "/")
	if o.Claim != "" {
		return namespace == o.Namespace && name == o.Claim
	}
	return claim == "" || o.Namespace == "" || namespace == o.Namespace
}

func (d *diagnosis) report(found findings) Report {
	r := Report{
		Classes: []Class{}, Findings: findings{}, Notes: findings{}, Unseen: d.GapsFor(d.options.Namespace),
		ClaimsChecked: len(filter(slices.Collect(maps.Keys(d.ClaimsByKey)), d.options.includes)),
	}
	for _, class := range d.Classes {
		p, isDefault := d.provisioner(class.Provisioner), class == d.defaultClass
		r.Classes = append(r.Classes, Class{
			Name: class.Name, Provisioner: p.name, Default: isDefault, Outranked: !isDefault && volume.IsDefault(class),
			State: p.state, ServedBy: append([]Server{}, p.servers...),
		})
	}
	isProblem := func(f Finding) bool { return !f.isNote }
	keyOf := func(f Finding) string { return f.ID + " " + f.Cause }
	found = found.with(d.nameInstaller)
	groups := indexBy(found, keyOf)
	for _, f := range found {
		group := groups[keyOf(f)]
		delete(groups, keyOf(f)) // each group is reported in the place of its first finding
		selected := filter(group, func(f Finding) bool { return d.options.includes(f.claim) })
		if slices.ContainsFunc(selected, isProblem) {
			r.Findings = append(r.Findings, merge(selected))
			continue
		}
		if selected != nil {
			r.Notes = append(r.Notes, merge(selected))
		}
		if d.options.Claim == "" && slices.ContainsFunc(group, isProblem) {
			r.InOtherNamespaces++
		}
	}
	return r
}

// nameInstaller fits a finding to a Helm release. A Helm command is not ready to paste, because only the user knows
// where the chart is.
func (d *diagnosis) nameInstaller(f *Finding) {
	if f.Cure = d.ForInstaller(f.Cure); strings.HasPrefix(cmp.Or(f.Commands...), "helm ") {
		f.Cure, f.Commands = f.Cure+" Use `"+f.Commands[0]+"`.", f.Commands[1:]
	}
}

// merge combines findings that have the same ID and cause.
func merge(group findings) Finding {
	union := func(part func(Finding) []string) []string {
		all, seen := []string{}, map[string]bool{}
		for _, f := range group {
			for _, item := range part(f) {
				if item != "" && !seen[item] {
					all, seen[item] = append(all, item), true
				}
			}
		}
		return all
	}
	return Finding{
		ID: group[0].ID, Cause: group[0].Cause,
		// The cure of a finding that has commands describes those commands.
		Cure:     cmp.Or(find(group, func(f Finding) bool { return f.Commands != nil }).Cure, group[0].Cure),
		Claims:   union(func(f Finding) []string { return f.Claims }),
		Volumes:  union(func(f Finding) []string { return f.Volumes }),
		Evidence: union(func(f Finding) []string { return f.Evidence }),
		Commands: union(func(f Finding) []string { return f.Commands }),
	}
}
