package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/cluster"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/report"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

func newStatusCommand() *cobra.Command {
	return newQuery(runStatus, outputFormats, &cobra.Command{
		Use: "status", Short: "Show the installation, and each node's agent and free space", Args: noArgs, Example: `
		# See whether every node has a working agent.
		$0 status
		# Get the same for a script.
		$0 status -o json`}).Command
}

func runStatus(q *query) error {
	if err := q.read(report.StatusResources...); err != nil {
		return err
	}
	status := report.StatusOf(q.state)
	return q.print(status, func() {
		q.printInstallation(status)
		q.printNodes(status)
		q.printStatusAdvice(status)
	})
}

func (q *query) printInstallation(status report.Status) {
	field := func(name, value, resource string) {
		if value == "" && !q.state.Sees(resource, "") {
			value = unknown
		}
		q.hanging(span{fmt.Sprintf("%-15s", name+":"), bold}, cmp.Or(value, "none"))
	}
	field("Command", status.Version, "")
	field("Image", status.Image, cluster.Pods)
	field("Namespace", status.Namespace, cluster.Pods)
	field("Options", strings.Join(status.Options, " "), cluster.Pods)
	field("Default class", status.DefaultClass, cluster.Classes)
	field("Leader", status.Leader, cluster.Leases)
	field("Home node", status.HomeNode, cluster.Reports)
}

// printNodes prints a row for each root of each node.
func (q *query) printNodes(status report.Status) {
	t := newTable("NODE", "AGENT", "VERSION", "ROOT", "SIZE", "FREE", "STATE")
	for _, node := range status.Nodes {
		agent := span{node.Agent, red}
		switch node.Agent {
		case report.Serving:
			agent.style = green
		case "":
			agent = span{unknown, yellow}
		}
		if len(node.Roots) == 0 {
			t.add(node.Name, agent, node.Version, "", "", "", "")
		}
		for _, disk := range node.Roots {
			if disk.Shared {
				disk.Root += " (shared)"
			}
			size, free, _ := q.spaceCells(disk)
			state := stateCell(disk)
			if state.style == green && slices.ContainsFunc(status.OutsideRoots, func(pv string) bool {
				own := q.state.Agents.Of(q.state.PVsByName[pv])
				return own == nil || own.Node == node.Name
			}) {
				state = span{"some PVs outside the roots", yellow}
			}
			t.add(node.Name, agent, node.Version, disk.Root, size, free, state)
		}
	}
	if q.printTable(t, "SIZE"); q.shortened {
		q.paragraph(span{"Some columns or names were too wide. Add -o yaml to see everything.", faint})
	}
	if status.OutsideRoots != nil {
		q.line()
		q.paragraph(span{"These PVs lie outside every root: ", red}, text.Some(status.OutsideRoots, ", "),
			". No agent measures them or deletes their data. ", q.state.ForInstaller(cluster.AddRoot))
	}
}

func (q *query) printStatusAdvice(status report.Status) {
	anyNode := map[string]bool{} // by the state of its agent
	for _, node := range status.Nodes {
		anyNode[node.Agent] = true
	}
	var advice string
	switch {
	case len(status.Unseen) > 0: // any advice would be a guess
	case status.Image == "" && !anyNode[report.Serving]:
		advice = "storage-provisioner is not installed. `" + commandName() + " install --help` shows how to install it."
	case status.Stock && anyNode[report.Serving]:
		advice = "The agent has only the permissions of minikube's built-in addon, so it serves one node."
	case anyNode[report.Stopped], anyNode[report.Missing]:
		advice = "Some nodes have no working agent. `" + commandName() +
			" doctor -A` says whether that affects a claim."
	default:
		return
	}
	q.line()
	if q.printGaps(status.Unseen); advice != "" {
		q.paragraph(advice)
	}
}
