package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"
)

func newDiscardCommand() *cobra.Command {
	a, flags := newAction(copiedNodeUsage, "how long to wait for the agent", &cobra.Command{
		Use: "discard [CLAIM...]", Short: "Delete trash or orphans for good", Example: `
		# Free the space of the deleted claim data now.
		$0 discard data
		# Delete all trash and orphans of a namespace, without a question.
		$0 discard --all -n shop --yes`})
	a.ValidArgsFunction = completeWith(leftoverNames)
	yes := flags.BoolP("yes", "y", false, "do not ask before the data is removed for good")
	all := flags.Bool("all", false,
		"discard all the trash and orphans of the namespace that -n gives, or with -A of the cluster")
	everywhere := flags.BoolP("all-namespaces", "A", false, "with --all, discard in every namespace")
	a.check = func() {
		if names := flags.Args(); *all {
			a.refuseIf(len(names) > 0, "--all takes no names")
			a.refuseIf(*everywhere == a.target.Chosen, "--all needs either -n or -A")
		} else {
			a.refuseIf(len(names) == 0 || slices.Contains(names, ""), nameALeftover, commandName())
			a.refuseIf(*everywhere, "-A goes with --all; a PV's name is found in any namespace without -A")
		}
	}
	a.act = func(ctx context.Context) error { return a.Discard(ctx, a.targets, *yes) }
	return a.Command
}
