package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
)

func newMoveCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "move [CLAIM]", Short: "Move one volume, or all volumes of a node, to another node", Args: oneClaimAnd("--to"), Example: `
		# Move a volume, and the other volumes of its pods. Stop those pods first.
		$0 move data --to worker-2
		# See where the volumes of a node would go.
		$0 move --from worker-1 --dry-run`}
	flags := cmd.Flags()
	var common recoveryFlags
	var options volumes.MoveOptions
	var dryRun dryRunFlag
	common.addTo(flags, "", waitUsage)
	dryRun.addTo(flags)
	flags.StringVar(&options.From, "from", "", "move every volume of this `node`, in all namespaces unless -n is given")
	flags.StringVar(&options.To, "to", "", "`node` to move to (default: a node with enough free space that the class and the claim's pods allow)")
	cmd.RunE = func(*cobra.Command, []string) error {
		var f flagErrors
		name := common.validate(&f, flags.Arg(0))
		options.From, options.To = foldNode(options.From), foldNode(options.To)
		f.validateName(flags, "from", &options.From)
		f.validateName(flags, "to", &options.To)
		switch {
		case flags.Changed("from") && flags.NArg() > 0, !flags.Changed("from") && flags.Arg(0) == "":
			f.add("name either a claim, or a node with --from")
		case options.From != "" && options.From == options.To:
			f.add("--from and --to name the same node")
		}
		return common.runTransfer(cmd, f, cmd.OutOrStdout(), func(ctx context.Context, cluster *volumes.Cluster) error {
			options.Target, options.DryRun = common.target(name), bool(dryRun)
			return cluster.Move(ctx, options)
		})
	}
	return cmd
}
