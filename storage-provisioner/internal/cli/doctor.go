package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/clusterstate"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/doctor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

const (
	exitFinding = 1
	exitBlind   = 2

	maxServers  = 3
	maxEvidence = 5
	maxCommands = 10
)

func bindDoctor(flags *pflag.FlagSet) action {
	var look lookFlags
	look.bind(flags)
	return func(ctx context.Context, stdout io.Writer) error {
		var f faults
		given := look.namespace
		claim := look.checkClaim(&f, flags.Arg(0))
		if look.all = look.all && look.namespace == given; look.all && claim != "" {
			f.add("a claim is in one namespace, so give -n and not -A")
		}
		if look.check(&f); f != nil {
			return f.err()
		}
		s, err := look.take(ctx)
		if err != nil {
			return exitError{exitBlind, err}
		}
		report := doctor.Examine(s, doctor.Options{Namespace: look.namespace, Claim: claim, Program: commandWords(), ClusterFlags: look.args()})
		blind := len(s.Claims) == 0 && !s.Sees(clusterstate.Claims, look.namespace)
		if claim != "" && !blind && report.Examined+len(report.Findings)+len(report.Notes) == 0 {
			return exitError{exitBlind, noSuchClaim(s, look.namespace, claim)}
		}
		p := newPage(stdout)
		if look.output == "json" {
			p.json(report)
		} else {
			printClasses(p, report.Classes, s.Sees(clusterstate.Classes, ""))
			printFindings(p, report)
			if !blind {
				look.printVerdict(p, s, report, claim)
			}
		}
		switch err := p.flush(stdout); {
		case err != nil:
			return exitError{exitBlind, err}
		case blind:
			return exitError{exitBlind, look.mayNotListClaims()}
		case len(report.Findings) > 0:
			return exitError{code: exitFinding}
		}
		return nil
	}
}

func noSuchClaim(s *clusterstate.State, namespace, name string) error {
	var here, namesakes []string
	for _, claim := range s.Claims {
		if claim.Namespace == namespace {
			here = append(here, claim.Name)
		} else if claim.Name == name {
			namesakes = append(namesakes, claim.Namespace)
		}
	}
	hint := "it has no claims, so try -n"
	if len(namesakes) > 0 {
		hint = "there is one in " + text.Some(namesakes, ", ") + ", so use -n"
	} else if len(here) > 0 {
		hint = "the nearest is " + text.Nearest(name, here)
	}
	return fmt.Errorf("there is no claim %s in namespace %s; %s", name, namespace, hint)
}

func printClasses(p *page, classes []doctor.Class, seen bool) {
	var rows [][]span
	for _, class := range classes {
		isDefault := "no"
		if class.Default {
			isDefault = "yes"
		} else if class.Outranked {
			isDefault = "outranked"
		}
		rows = append(rows, []span{{class.Name, plain}, {class.Provisioner, plain}, {isDefault, plain}, servedBy(class)})
	}
	p.table([]string{"CLASS", "PROVISIONER", "DEFAULT", "SERVED BY"}, rows)
	if !seen {
		p.line(span{"unknown", yellow})
	} else if len(rows) == 0 {
		p.line(span{"There are no classes.", plain})
	}
}

func servedBy(class doctor.Class) span {
	switch class.State {
	case doctor.Down:
		return span{"nobody", red}
	case doctor.Unknown:
		return span{"unknown", yellow}
	case doctor.HandMade:
		return span{"hand-made PVs only", plain}
	}
	var servers []string
	for _, server := range class.ServedBy[:min(len(class.ServedBy), maxServers)] {
		described := cmp.Or(server.Pod, "unknown pod") + " on " + cmp.Or(server.Node, "unknown node")
		if server.Leader && len(class.ServedBy) > 1 {
			described += " (leader)"
		} else if server.Basis == "name" {
			described += " (going by its name)"
		}
		servers = append(servers, described)
	}
	if more := len(class.ServedBy) - maxServers; more > 0 {
		servers = append(servers, fmt.Sprintf("and %d more", more))
	}
	return span{strings.Join(servers, ", "), green}
}

func printFindings(p *page, report doctor.Report) {
	for _, f := range report.Findings {
		printFinding(p, span{"Problem: ", red}, f)
	}
	for _, f := range report.Notes {
		printFinding(p, span{"Note: ", yellow}, f)
	}
	p.line()
	printGaps(p, report.Unseen)
}

func printFinding(p *page, label span, f doctor.Finding) {
	p.line()
	p.line(label, span{f.Cause, bold}, span{" [" + f.ID + "]", faint})
	section := func(heading string, style style, limit int, lines ...string) {
		for i, line := range lines {
			if i == limit {
				p.line(span{fmt.Sprintf("%12s# and %d more; -o json has them all", "", len(lines)-i), faint})
				break
			}
			if line != "" {
				p.line(span{fmt.Sprintf("  %-10s", heading), plain}, span{line, style})
			}
			heading = ""
		}
	}
	section("Claims:", plain, 1, text.Some(f.Claims, ", "))
	section("Volumes:", plain, 1, text.Some(f.Volumes, ", "))
	section("Evidence:", plain, maxEvidence, f.Evidence...)
	section("Cure:", plain, 1, f.Cure)
	section("", cyan, maxCommands, f.Commands...)
}

func (l *lookFlags) printVerdict(p *page, s *clusterstate.State, report doctor.Report, claim string) {
	looked := fmt.Sprintf(" Looked at %s %s.", text.Count(report.Examined, "claim"), l.scope())
	if claim != "" {
		looked = fmt.Sprintf(" Looked at %s/%s.", l.namespace, claim)
	}
	switch {
	case len(report.Findings) > 0:
		p.line(span{text.Count(len(report.Findings), "problem") + ".", red}, span{looked, plain})
	case len(report.Unseen) > 0:
		p.line(span{"No problem in what could be seen.", green}, span{looked, plain})
	default:
		p.line(span{"No problem found.", green}, span{looked, plain})
	}
	if report.Elsewhere > 0 {
		p.line(span{"Other namespaces have " + text.Count(report.Elsewhere, "problem") + "; use -A.", yellow})
	} else {
		l.hintAtNamespaces(p, s)
	}
}
