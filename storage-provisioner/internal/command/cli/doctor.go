package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/doctor"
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
	q.ValidArgsFunction = completeWith(claimNames)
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
		q.printGaps(report.Unseen)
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
	q.printTable(t)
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
		if server.Basis == doctor.ByName {
			described += " (guessed from the pod's name)"
		}
		servers = append(servers, described)
	}
	return span{text.Some(servers, ", "), green}
}

func (p *printer) printFindings(label span, findings []doctor.Finding) {
	section := func(heading string, lines ...string) {
		for _, line := range lines {
			if line != "" {
				p.hanging(span{text: fmt.Sprintf("  %-10s", heading)}, line)
			}
			heading = ""
		}
	}
	const more = "# and %d more; use -o json to see all of them"
	for _, f := range findings {
		p.hanging(label, span{f.Cause, bold}, span{" [" + f.ID + "]", faint})
		section("Claims:", text.Some(f.Claims, ", "))
		section("Volumes:", text.Some(f.Volumes, ", "))
		section("Evidence:", text.First(f.Evidence, maxEvidence, more)...)
		section("Cure:", f.Cure)
		for _, command := range text.First(f.Commands, maxCommands, more) {
			p.line("            ", span{command, cyan}) // a command is not wrapped, so that it can be pasted
		}
		p.line()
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
	}
}
