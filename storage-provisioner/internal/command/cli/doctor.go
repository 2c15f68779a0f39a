package cli

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/doctor"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

const (
	exitProblemFound = 1
	exitCannotCheck  = 2

	maxEvidence = 5
	maxCommands = 10
)

func newDoctorCommand() *cobra.Command {
	q := newQuery(runDoctor, outputFormats, &cobra.Command{
		Use: "doctor [CLAIM]", Short: "Explain why a claim is stuck, and how to fix it", Args: atMostOneClaim,
		Example: `
		# Check every claim in the current namespace.
		$0 doctor
		# Check one claim, or the whole cluster.
		$0 doctor data -n shop
		$0 doctor -A`})
	q.addNamespaceFlags()
	return q.Command
}

func runDoctor(q *query) error {
	namespace, claim := q.parseClaim(q.Flags().Arg(0))
	if q.namespace == "" && namespace != "" {
		q.all = false // NAMESPACE/CLAIM overrides -A
	}
	q.namespace = namespace
	q.refuseIf(q.all && claim != "", "a claim is in one namespace, so use -n and not -A")
	if err := q.read(); err != nil {
		return exitError{exitCannotCheck, err}
	}
	report := doctor.Diagnose(q.state, doctor.Options{
		Namespace: q.namespace, Claim: claim, Program: commandArgs(), ClusterFlags: q.args(),
	})
	forbidden, foundNothing := q.checkSeesClaims(), report.ClaimsChecked+len(report.Findings)+len(report.Notes) == 0
	if claim != "" && forbidden == nil && foundNothing {
		return exitError{exitCannotCheck, q.state.NoSuchClaim(q.namespace, claim)}
	}
	err := q.print(report, func() {
		q.printFindings(span{"Problem: ", red}, report.Findings)
		q.printFindings(span{"Note: ", yellow}, report.Notes)
		if q.state.Sees(cluster.Classes, "") {
			q.printClasses(report.Classes)
		}
		q.printUnchecked(report.Unseen)
		if forbidden == nil {
			q.printVerdict(report, claim)
		}
	})
	if err = cmp.Or(err, forbidden); err != nil {
		return exitError{exitCannotCheck, err}
	} else if len(report.Findings) > 0 {
		return exitError{code: exitProblemFound}
	}
	return nil
}

func (q *query) printClasses(classes []doctor.Class) {
	t := newTable("CLASS", "PROVISIONER", "DEFAULT", "SERVED BY")
	for _, class := range classes {
		isDefault := "no"
		if class.Default {
			isDefault = "yes"
		} else if class.Outranked {
			isDefault = "outranked"
		}
		t.add(class.Name, class.Provisioner, isDefault, servedByCell(class))
	}
	if q.printTable(t); !t.hasRows() {
		q.line("There are no classes.")
	}
	q.line()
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
	for _, server := range class.ServedBy {
		described := cmp.Or(server.Pod, "unknown pod") + " on " + cmp.Or(server.Node, "unknown node")
		if server.Leader && len(class.ServedBy) > 1 {
			described += " (leader)"
		} else if server.Basis == doctor.ByName {
			described += " (guessed from the pod's name)"
		}
		servers = append(servers, described)
	}
	return span{text.Some(servers, ", "), green}
}

func (p *printer) printFindings(label span, findings []doctor.Finding) {
	const indent = "            "
	section := func(heading string, lines ...string) {
		for _, line := range lines {
			if line != "" {
				p.hanging(span{text: fmt.Sprintf("  %-10s", heading)}, line)
			}
			heading = ""
		}
	}
	first := func(limit int, lines []string) []string {
		if more := len(lines) - limit; more > 0 {
			return append(lines[:limit:limit], fmt.Sprintf("# and %d more; use -o json to see all of them", more))
		}
		return lines
	}
	for _, f := range findings {
		p.hanging(label, span{f.Cause, bold}, span{" [" + f.ID + "]", faint})
		section("Claims:", text.Some(f.Claims, ", "))
		section("Volumes:", text.Some(f.Volumes, ", "))
		section("Evidence:", first(maxEvidence, f.Evidence)...)
		section("Cure:", f.Cure)
		for _, command := range first(maxCommands, f.Commands) {
			p.command(indent, command)
		}
		p.line()
	}
}

// printUnchecked says what could not be read. For a user who is confined to a namespace that is nearly every resource,
// so one sentence replaces the list.
func (q *query) printUnchecked(gaps []cluster.Gap) {
	forbidden := func(resource, except string) bool {
		return slices.Contains(gaps, cluster.Gap{Resource: resource, Except: except, Reason: cluster.Forbidden})
	}
	namespace := q.orDefaultNamespace(q.namespace)
	noVolumes, noClasses, noNodes := forbidden(cluster.Volumes, ""), forbidden(cluster.Classes, ""),
		forbidden(cluster.Nodes, "")
	confined := forbidden(cluster.Pods, namespace) && forbidden(cluster.Events, namespace)
	if seesNone := noVolumes && noClasses && noNodes; confined && seesNone {
		q.paragraph(span{"Not checked: ", yellow},
			"PVs, StorageClasses, nodes and provisioners, because you may read only namespace "+namespace+".")
	} else {
		q.printGaps(gaps)
	}
	if missesSome := noVolumes || noClasses || noNodes; missesSome || forbidden(cluster.Reports, "") {
		q.paragraph(
			"Doctor shows more if an administrator binds the ClusterRole and the Role named " + protocol.ViewRole +
				" to you.")
	}
}

func (q *query) printVerdict(report doctor.Report, claim string) {
	verdict := span{"No problem found.", green}
	if len(report.Findings) > 0 {
		verdict = span{text.Count(len(report.Findings), "problem") + ".", red}
	} else if len(report.Unseen) > 0 {
		verdict.text = "No problem found in the objects that doctor could read."
	}
	checked := q.namespace + "/" + claim
	if claim == "" {
		checked = text.Count(report.ClaimsChecked, "claim") + " " + q.scope()
	}
	q.paragraph(verdict, " Checked "+checked+".")
	if report.InOtherNamespaces > 0 {
		q.paragraph(
			span{
				"Other namespaces have " + text.Count(report.InOtherNamespaces, "problem") +
					". Add -A to check all namespaces.", yellow,
			})
	} else {
		q.suggestNamespaces()
	}
}
