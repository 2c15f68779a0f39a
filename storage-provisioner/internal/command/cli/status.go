package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/report"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the installation, and each node's agent and free space", Args: noArgs, Example: `
		# See whether every node has a working agent.
		$0 status
		# Get the same for a script.
		$0 status -o json`}
	var query queryFlags
	query.clusterFlags.addTo(cmd.Flags())
	query.outputFlag.addTo(cmd.Flags(), outputFormats)
	cmd.RunE = func(*cobra.Command, []string) error {
		var f flagErrors
		if query.validate(&f); f != nil {
			return f.err()
		}
		s, err := query.readCluster(cmd.Context(), report.StatusResources...)
		if err != nil {
			return err
		}
		p, summary := newPrinter(cmd.OutOrStdout()), report.StatusOf(s, protocol.Version())
		if query.isData() {
			p.data(query.output, summary)
		} else {
			printSummary(p, s, summary)
			printNodes(p, summary.Nodes)
			printStatusAdvice(p, summary)
		}
		return p.flush()
	}
	return cmd
}

func printSummary(p *printer, s *cluster.State, summary report.Status) {
	field := func(name, value, resource string) {
		if value == "" && !s.Sees(resource, "") {
			value = unknown
		}
		p.line(span{fmt.Sprintf("%-15s", name+":"), bold}, span{cmp.Or(value, "none"), plain})
	}
	field("Command", summary.Version, "")
	field("Image", summary.Image, cluster.Pods)
	field("Namespace", summary.Namespace, cluster.Pods)
	field("Options", strings.Join(summary.Options, " "), cluster.Pods)
	field("Default class", summary.DefaultClass, cluster.Classes)
	field("Leader", summary.Leader, cluster.Leases)
	field("Home node", summary.HomeNode, cluster.Reports)
}

// printNodes prints a row for each root of each node.
func printNodes(p *printer, nodes []report.Node) {
	t, none := table{headings: []string{"NODE", "AGENT", "VERSION", "ROOT", "SIZE", "FREE", "STATE"}}, span{"-", plain}
	for _, node := range nodes {
		name, agent, version := span{node.Name, plain}, span{cmp.Or(node.Agent, unknown), red}, span{cmp.Or(node.Version, "-"), plain}
		switch node.Agent {
		case report.Serving:
			agent.style = green
		case "":
			agent.style = yellow
		}
		if len(node.Roots) == 0 {
			t.add(name, agent, version, none, none, none, none)
		}
		for _, disk := range node.Roots {
			if disk.Shared {
				disk.Root += " (shared)"
			}
			size, free, _, state := diskCells(p, disk)
			t.add(name, agent, version, span{disk.Root, plain}, size, free, state)
		}
	}
	if t.rows == nil {
		return
	}
	shortened := p.terminal && t.fit("SIZE")
	p.line()
	p.table(t.headings, t.rows)
	if shortened {
		p.paragraph(span{"Some columns or names were too wide. Add -o yaml to see everything.", faint})
	}
}

func printStatusAdvice(p *printer, summary report.Status) {
	anyNode := func(states ...string) bool {
		return slices.ContainsFunc(summary.Nodes, func(node report.Node) bool { return slices.Contains(states, node.Agent) })
	}
	advise := func(advice string) {
		p.line()
		p.paragraph(span{advice, plain})
	}
	switch {
	case len(summary.Unseen) > 0:
		p.line()
		printGaps(p, summary.Unseen)
		if slices.ContainsFunc(summary.Unseen, func(gap cluster.Gap) bool { return gap.Reason == cluster.Forbidden }) {
			p.paragraph(span{"To see more, ask an administrator for the roles named " + protocol.ViewRole + ".", plain})
		}
	case summary.Image == "" && !anyNode(report.Serving):
		advise("storage-provisioner is not installed. `" + commandName() + " install --help` shows how to install it.")
	case summary.Stock && anyNode(report.Serving):
		advise("The agent has only the permissions of minikube's built-in addon, so it serves one node.")
	case anyNode(report.Stopped, report.NotReady, report.Missing):
		advise("Some nodes have no working agent. `" + commandName() + " doctor -A` says whether that affects a claim.")
	}
}
