package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
)

const nameALeftover = "name a claim or a PV from `%s volumes -A`, or give --all"

func newRestoreCommand() *cobra.Command {
	a, flags := newAction(copiedNodeUsage, "how long to wait for a claim to be Bound; 0 does not wait", &cobra.Command{
		Use: "restore [CLAIM...]", Short: "Bring back a deleted or orphaned volume", Args: cobra.ArbitraryArgs,
		Example: `
		# Undo the deletion of the claim data.
		$0 restore data
		# Restore it under another name.
		$0 restore data --name data-old
		# After rebuilding the cluster, create claims for all data on the nodes.
		$0 restore --all`})
	a.ValidArgsFunction = completeWith(leftoverNames)
	all := flags.Bool("all", false, "restore every orphan, in all namespaces unless -n is given")
	withTrash := flags.Bool("include-trash", false, "with --all, restore the trash too")
	class := flags.String("class", "", "`name` of the restored claim's StorageClass (default: its former class)")
	name := flags.String("name", "", "`name` for the restored claim (default: its former name)")
	replace := flags.Bool("replace", false,
		"copy the data into the Bound claim of that name; its old contents go to the trash")
	a.addSetFlags()
	addDryRunFlag(flags, &a.DryRun)
	a.check = func() {
		a.checkName("name", name)
		a.checkName("class", class)
		a.refuseIf(*all && (flags.NArg() > 0 || *name != ""), "--all takes neither a claim's name nor --name")
		a.refuseIf(!*all && flags.Arg(0) == "", nameALeftover, commandName())
		a.refuseIf(!*all && *withTrash,
			"--include-trash goes with --all; with a claim's name, restore always searches the trash")
		a.refuseIf(*replace && (*all || *class != ""), "--replace takes neither --all nor --class")
		a.checkReplaceFlags(*replace, false)
		a.refuseIf(flags.NArg() > 1 && (!*replace || *name != "" || slices.Contains(flags.Args(), "")),
			"restore takes several names only with --replace, and without --name")
		a.mayNotWait, a.target.OrphansOnly = !*replace, *all && !*withTrash
	}
	a.act = func(ctx context.Context) error {
		if *replace {
			return a.RestoreOver(ctx, a.set, *name)
		}
		return a.Restore(ctx, volumes.RestoreOptions{Target: a.target, ClaimName: *name, Class: *class})
	}
	return a.Command
}
