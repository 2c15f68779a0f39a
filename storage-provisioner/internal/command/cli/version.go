package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/component-base/version"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/protocol"
)

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version of this command", Args: noArgs, Example: `
		# Print this command's version. The command status shows the agents' versions.
		$0 version`}
	cmd.RunE = func(*cobra.Command, []string) error {
		info := version.Get()
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s %s (%s, %s)\n", program, protocol.Version(), info.GoVersion, info.Platform)
		return err
	}
	return cmd
}
