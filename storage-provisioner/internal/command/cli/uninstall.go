package cli

import "github.com/spf13/cobra"

func newUninstallCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "uninstall", Short: "Remove the addon, and keep all data", Args: noArgs, Example: `
		# See what would be removed, and then remove it.
		$0 uninstall --dry-run
		$0 uninstall`}
	var common installFlags
	common.addTo(cmd.Flags())
	cmd.RunE = func(*cobra.Command, []string) error {
		cluster, err := common.connect(cmd.OutOrStdout())
		if err != nil {
			return err
		}
		return cluster.Uninstall(cmd.Context())
	}
	return cmd
}
