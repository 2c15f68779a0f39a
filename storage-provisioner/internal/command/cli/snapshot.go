package cli

import (
	"context"

	"github.com/spf13/cobra"
)

const nameAClaim = "name a claim from `kubectl get pvc`"

func newSnapshotCommand() *cobra.Command {
	a, flags := newAction("", waitUsage, &cobra.Command{
		Use: "snapshot CLAIM", Short: "Copy a volume into a new claim, for a later rollback",
		Args: oneClaimAnd("--name"), Example: `
		# Take a snapshot before a migration.
		$0 snapshot data --name before-migration`})
	name := flags.String("name", "", "`name` of the snapshot's claim (default: the claim's name and the time)")
	live := flags.Bool("live", false,
		"copy the volume even if its files are changing; the snapshot may then be inconsistent")
	a.check = func() {
		a.refuseIf(flags.Arg(0) == "", nameAClaim)
		a.checkName("name", name)
	}
	a.act = func(ctx context.Context) error { return a.Snapshot(ctx, a.target, *name, *live) }
	return a.Command
}

func newRollbackCommand() *cobra.Command {
	a, flags := newAction("", waitUsage, &cobra.Command{
		Use: "rollback CLAIM", Short: "Replace a volume's contents with those of a snapshot",
		Args: oneClaimAnd("--to"), Example: `
		# Go back to the newest snapshot.
		$0 rollback data
		# Go back to a named snapshot, and restart the pods that use the claim.
		$0 rollback data --to before-migration --restart-pods`})
	restartPods := flags.Bool("restart-pods", false, restartUsage)
	to := flags.String("to", "", "`name` of the snapshot (default: the claim's newest)")
	_ = a.RegisterFlagCompletionFunc("to", nameSource(snapshotNames).complete)
	a.check = func() {
		a.refuseIf(flags.Arg(0) == "", nameAClaim)
		a.checkName("to", to, a.target.Namespace+"/", "pvc/")
	}
	a.act = func(ctx context.Context) error { return a.Rollback(ctx, a.target, *to, *restartPods) }
	return a.Command
}
