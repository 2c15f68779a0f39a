package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

func newRollbackCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "rollback CLAIM", Short: "Replace a volume's contents with those of a snapshot", Args: oneClaimAnd("--to"), Example: `
		# Go back to the newest snapshot.
		$0 rollback data
		# Go back to a named snapshot, and restart the pods that use the claim.
		$0 rollback data --to before-migration --restart-pods`}
	flags := cmd.Flags()
	var common recoveryFlags
	var restartPods bool
	common.addTo(flags, "", waitUsage)
	addRestartPods(flags, &restartPods)
	to := flags.String("to", "", "`name` of the snapshot (default: the claim's newest)")
	cmd.RunE = func(*cobra.Command, []string) error {
		var f flagErrors
		name := common.validateClaim(&f, flags.Arg(0))
		*to = strings.TrimPrefix(strings.TrimPrefix(text.Fold(*to), common.namespaceOrDefault()+"/"), "pvc/")
		f.validateName(flags, "to", to)
		return common.runTransfer(cmd, f, cmd.OutOrStdout(), func(ctx context.Context, cluster *volumes.Cluster) error {
			return cluster.Rollback(ctx, common.target(name), *to, restartPods)
		})
	}
	return cmd
}
