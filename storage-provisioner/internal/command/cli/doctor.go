package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/doctor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

const (
	exitProblemFound = 1
	exitCannotCheck  = 2

	maxServers  = 3
	maxEvidence = 5
	maxCommands = 10
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "doctor [CLAIM]", Short: "Explain why a claim is stuck, and how to fix it", Args: atMostOneClaim, Example: `
		# Check every claim in the current namespace.
		$0 doctor
		# Check one claim, or the whole cluster.
		$0 doctor data -n shop
		$0 doctor -A`}
	var query queryFlags
	query.addTo(cmd.Flags(), outputFormats)
	cmd.RunE = func(*cobra.Command, []string) error {
		var f flagErrors
		namespaceFlag := query.namespace
		claim := query.parseClaimName(&f, cmd.Flags().Arg(0))
		if query.namespace != namespaceFlag {
			query.all = false // NAMESPACE/CLAIM overrides -A
		} else if query.all && claim != "" {
			f.add("a claim is in one namespace, so use -n and not -A")
		}
		if query.validate(&f); f != nil {
			return f.err()
		}
		s, err := query.readCluster(cmd.Context())
		if err != nil {
			return exitError{exitCannotCheck, err}
		}
		report := doctor.Diagnose(s, doctor.Options{Namespace: query.namespace, Claim: claim, Program: commandArgs(), ClusterFlags: query.args()})
		claimsForbidden := len(s.Claims) == 0 && !s.Sees(cluster.Claims, query.namespace)
		if claim != "" && !claimsForbidden && report.ClaimsChecked+len(report.Findings)+len(report.Notes) == 0 {
			return exitError{exitCannotCheck, s.NoSuchClaim(query.namespace, claim)}
		}
		p := newPrinter(cmd.OutOrStdout())
		if query.isData() {
			p.data(query.output, report)
		} else {
			if s.Sees(cluster.Classes, "") {
				printClasses(p, report.Classes)
			}
			printFindings(p, report)
			printUnchecked(p, report.Unseen)
			if !claimsForbidden {
				query.printSummary(p, s, report, claim)
			}
		}
		switch err := p.flush(); {
		case err != nil:
			return exitError{exitCannotCheck, err}
		case claimsForbidden:
			return exitError{exitCannotCheck, query.errClaimsForbidden()}
		case len(report.Findings) > 0:
			return exitError{code: exitProblemFound}
		}
		return nil
	}
	return cmd
}

func printClasses(p *printer, classes []doctor.Class) {
	var rows [][]span
	for _, class := range classes {
		isDefault := "no"
		if class.Default {
			isDefault = "yes"
		} else if class.Outranked {
			isDefault = "outranked"
		}
		rows = append(rows, []span{{class.Name, plain}, {class.Provisioner, plain}, {isDefault, plain}, servedByCell(class)})
	}
	p.table([]string{"CLASS", "PROVISIONER", "DEFAULT", "SERVED BY"}, rows)
	if len(rows) == 0 {
		p.line(span{"There are no classes.", plain})
	}
	p.line()
}

func servedByCell(class doctor.Class) span {
	switch class.State {
	case doctor.Down:
		return span{"nobody", red}
	case doctor.Unknown:
		return span{"unknown", yellow}
	case doctor.Static:
		return span{"manually created PVs only", plain}
	}
	var servers []string
	for _, server := range class.ServedBy[:min(len(class.ServedBy), maxServers)] {
		described := cmp.Or(server.Pod, "unknown pod") + " on " + cmp.Or(server.Node, "unknown node")
		if server.Leader && len(class.ServedBy) > 1 {
			described += " (leader)"
		} else if server.Basis == doctor.ByName {
			described += " (guessed from the pod's name)"
		}
		servers = append(servers, described)
	}
	if more := len(class.ServedBy) - maxServers; more > 0 {
		servers = append(servers, fmt.Sprintf("and %d more", more))
	}
	return span{strings.Join(servers, ", "), green}
}

func printFindings(p *printer, report doctor.Report) {
	for _, f := range report.Findings {
		printFinding(p, span{"Problem: ", red}, f)
	}
	for _, f := range report.Notes {
		printFinding(p, span{"Note: ", yellow}, f)
	}
}

// printUnchecked says what could not be read. For a user who is confined to a namespace that is nearly every resource,
// so one sentence replaces the list.
func printUnchecked(p *printer, gaps []cluster.Gap) {
	forbidden := func(resource, except string) bool {
		return slices.Contains(gaps, cluster.Gap{Resource: resource, Except: except, Reason: cluster.Forbidden})
	}
	var namespace string
	if i := slices.IndexFunc(gaps, func(gap cluster.Gap) bool { return gap.Resource == cluster.Pods }); i >= 0 {
		namespace = gaps[i].Except
	}
	noVolumes, noClasses, noNodes := forbidden(cluster.Volumes, ""), forbidden(cluster.Classes, ""), forbidden(cluster.Nodes, "")
	if namespace != "" && noVolumes && noClasses && noNodes && forbidden(cluster.Events, namespace) {
		p.line(span{"Not checked: ", yellow}, span{"PVs, StorageClasses, nodes and provisioners, because you may read only namespace " + namespace + ".", plain})
	} else {
		printGaps(p, gaps)
	}
	if noVolumes || noClasses || noNodes || forbidden(cluster.Reports, "") {
		p.line(span{"Doctor shows more if an administrator binds the ClusterRole and the Role named " + protocol.ViewRole + " to you.", plain})
	}
}

func printFinding(p *printer, label span, f doctor.Finding) {
	p.line(label, span{f.Cause, bold}, span{" [" + f.ID + "]", faint})
	section := func(heading string, style style, limit int, lines ...string) {
		for i, line := range lines {
			if i == limit {
				p.line(span{fmt.Sprintf("%12s# and %d more; use -o json to see all of them", "", len(lines)-i), faint})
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
	p.line()
}

func (q *queryFlags) printSummary(p *printer, s *cluster.State, report doctor.Report, claim string) {
	scope := fmt.Sprintf(" Checked %s %s.", text.Count(report.ClaimsChecked, "claim"), q.scope())
	if claim != "" {
		scope = fmt.Sprintf(" Checked %s/%s.", q.namespace, claim)
	}
	switch {
	case len(report.Findings) > 0:
		p.line(span{text.Count(len(report.Findings), "problem") + ".", red}, span{scope, plain})
	case len(report.Unseen) > 0:
		p.line(span{"No problem found in the objects that doctor could read.", green}, span{scope, plain})
	default:
		p.line(span{"No problem found.", green}, span{scope, plain})
	}
	if report.InOtherNamespaces > 0 {
		p.line(span{"Other namespaces have " + text.Count(report.InOtherNamespaces, "problem") + ". Add -A to check all namespaces.", yellow})
	} else {
		q.suggestNamespaces(p, s)
	}
}
