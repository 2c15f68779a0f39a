package cli

import (
	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/relay"
)

// newRelayCommand is what the verbs that move data exec in an agent's pod.
func newRelayCommand() *cobra.Command {
	return &cobra.Command{Use: relay.Verb + " ROOT...", Hidden: true, Args: cobra.MinimumNArgs(1), RunE: func(cmd *cobra.Command, roots []string) error {
		return runRelay(cmd.Context(), roots, cmd.OutOrStdout())
	}}
}
