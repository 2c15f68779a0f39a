package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
)

func newSnapshotCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "snapshot CLAIM", Short: "Copy a volume into a new claim, for a later rollback", Args: oneClaimAnd("--name"), Example: `
		# Take a snapshot before a migration.
		$0 snapshot data --name before-migration`}
	flags := cmd.Flags()
	var common recoveryFlags
	common.addTo(flags, "", waitUsage)
	snapshot := flags.String("name", "", "`name` of the snapshot's claim (default: the claim's name and the time)")
	live := flags.Bool("live", false, "copy the volume even if its files are changing; the snapshot may then be inconsistent")
	cmd.RunE = func(*cobra.Command, []string) error {
		var f flagErrors
		name := common.validateClaim(&f, flags.Arg(0))
		f.validateName(flags, "name", snapshot)
		return common.runTransfer(cmd, f, cmd.OutOrStdout(), func(ctx context.Context, cluster *volumes.Cluster) error {
			return cluster.Snapshot(ctx, common.target(name), *snapshot, *live)
		})
	}
	return cmd
}
