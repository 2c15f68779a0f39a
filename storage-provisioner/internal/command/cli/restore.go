package cli

import (
	"context"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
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
	flags.StringVar(&options.As, "as", "", "`name` for the restored claim (default: its former name); on this command, --as does not impersonate")
	common.addTo(flags, copiedNodeUsage, "how long to wait for a claim to be Bound; 0 does not wait")
	dryRun.addTo(flags)
	all := flags.Bool("all", false, "restore every orphan, in all namespaces unless -n is given")
	flags.BoolVar(&options.Trash, "include-trash", false, "with --all, restore the trash too")
	flags.StringVar(&options.Class, "class", "", "`name` of the restored claim's StorageClass (default: its former class)")
	flags.StringVar(&options.As, "name", "", "`name` for the restored claim; the same as --as")
	replace, restartPods := flags.Bool("replace", false, "copy the data into the Bound claim of that name; its old contents go to the trash"), new(false)
	addRestartPods(flags, restartPods)
	cmd.RunE = func(*cobra.Command, []string) error {
		var f flagErrors
		name := common.validate(&f, flags.Arg(0))
		for flag, value := range map[string]*string{"as": &options.As, "name": &options.As, "class": &options.Class} {
			if input := *value; flags.Changed(flag) {
				if *value = text.Fold(input); len(validation.IsDNS1123Subdomain(*value)) > 0 {
					f.add("--%s %s must be a name of lower-case letters, digits, \"-\" and \".\"; the claim stays in its namespace", flag, text.Quote(input))
				}
			}
		}
		switch {
		case *all && (flags.NArg() > 0 || options.As != ""):
			f.add("--all takes neither a claim's name nor --as")
		case !*all && flags.Arg(0) == "":
			f.add("name a claim or a PV from `%s volumes -A`, or give --all", commandName())
		case !*all && options.Trash:
			f.add("--include-trash goes with --all; with a claim's name, restore always searches the trash")
		case flags.Changed("as") && flags.Changed("name"):
			f.add("give --as or --name, not both")
		case *replace && (*all || options.Class != ""):
			f.add("--replace takes neither --all nor --class")
		case *restartPods && !*replace:
			f.add("--restart-pods goes with --replace")
		}
		if *replace {
			return common.runTransfer(cmd, f, cmd.OutOrStdout(), func(ctx context.Context, cluster *volumes.Cluster) error {
				return cluster.RestoreOver(ctx, common.target(name), options.As, *restartPods, bool(dryRun))
			})
		} else if err := f.err(); err != nil {
			return err
		}
		cluster, target, err := common.connect(name, cmd.OutOrStdout())
		if err != nil {
			return err
		}
		options.Target, options.DryRun, options.Timeout = target, bool(dryRun), common.timeout
		return cluster.Restore(withoutClientLogs(cmd.Context()), options)
	}
	return cmd
}
