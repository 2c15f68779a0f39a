package cli

import (
	"github.com/spf13/cobra"
)

func newUninstallCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "uninstall", Short: "Remove the addon, and keep all data", Args: noArgs}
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
