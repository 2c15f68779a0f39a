package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
)

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "restore [CLAIM]", Short: "Bring back a deleted or orphaned volume", Args: atMostOneClaim, Example: `
		# Undo the deletion of the claim data.
		$0 restore data
		# Restore it under another name.
		$0 restore data --name data-old
		# After rebuilding the cluster, create claims for all data on the nodes.
		$0 restore --all`}
	flags := cmd.Flags()
	var common recoveryFlags
	var options volumes.RestoreOptions
	var dryRun dryRunFlag

	common.addTo(flags, copiedNodeUsage, "how long to wait for a claim to be Bound; 0 does not wait")
	dryRun.addTo(flags)
	all := flags.Bool("all", false, "restore every orphan, in all namespaces unless -n is given")
	withTrash := flags.Bool("include-trash", false, "with --all, restore the trash too")
	flags.StringVar(&options.Class, "class", "", "`name` of the restored claim's StorageClass (default: its former class)")
	flags.StringVar(&options.ClaimName, "name", "", "`name` for the restored claim(default: its former name)")
	replace, restartPods := flags.Bool("replace", false, "copy the data into the Bound claim of that name; its old contents go to the trash"), new(false)
	addRestartPods(flags, restartPods)
	cmd.RunE = func(*cobra.Command, []string) error {
		var f flagErrors
		name := common.validate(&f, flags.Arg(0))
		f.validateName(flags, "name", &options.ClaimName)
		f.validateName(flags, "class", &options.Class)
		switch {
		case *all && (flags.NArg() > 0 || options.ClaimName != ""):
			f.add("--all takes neither a claim's name nor --name")
		case !*all && flags.Arg(0) == "":
			f.add("name a claim or a PV from `%s volumes -A`, or give --all", commandName())
		case !*all && *withTrash:
			f.add("--include-trash goes with --all; with a claim's name, restore always searches the trash")

		case *replace && (*all || options.Class != ""):
			f.add("--replace takes neither --all nor --class")
		case *restartPods && !*replace:
			f.add("--restart-pods goes with --replace")
		}
		if *replace {
			return common.runTransfer(cmd, f, cmd.OutOrStdout(), func(ctx context.Context, cluster *volumes.Cluster) error {
				return cluster.RestoreOver(ctx, common.target(name), options.ClaimName, *restartPods, bool(dryRun))
			})
		}
		return common.run(cmd, f, cmd.OutOrStdout(), func(ctx context.Context, c *volumes.Cluster) error {
			options.Target, options.DryRun = common.target(name), bool(dryRun)
			options.OrphansOnly = *all && !*withTrash
			return c.Restore(ctx, options)
		})
	}
	return cmd
}
