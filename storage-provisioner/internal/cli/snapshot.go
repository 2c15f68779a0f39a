package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/transfer"
)

func newSnapshotCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "snapshot CLAIM", Short: "Copy a volume as it is now into a claim of its own", Args: oneClaimAnd("--name")}
	flags := cmd.Flags()
	var common recoveryFlags
	common.addTo(flags, "", waitUsage)
	snapshot := flags.String("name", "", "`name` of the snapshot's claim (default: the claim's name and the time)")
	live := flags.Bool("live", false, "accept a copy of files that change meanwhile, which may not be consistent")
	cmd.RunE = func(*cobra.Command, []string) error {
		var f flagErrors
		name := common.validateClaim(&f, flags.Arg(0))
		f.validateName(flags, "name", snapshot)
		return common.runTransfer(cmd, f, cmd.OutOrStdout(), func(ctx context.Context, cluster *transfer.Cluster) error {
			return cluster.Snapshot(ctx, common.target(name), *snapshot, *live)
		})
	}
	return cmd
}
