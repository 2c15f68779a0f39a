package cli

import (
	"context"

	"github.com/spf13/cobra"
)

const liveUsage = "copy the volumes even if their files are changing; the copy may then be inconsistent"

func newSnapshotCommand() *cobra.Command {
	a, flags := newAction("", waitUsage, &cobra.Command{
		Use: "snapshot [CLAIM...]", Short: "Copy volumes into new claims, for a later rollback", Example: `
  # Take a snapshot before a migration.
  $0 snapshot data --name before-migration

  # Take one of all the claims of a busy database.
  $0 snapshot statefulset/db --name seeded --restart-pods`})
	a.addSelectionFlags()
	name := flags.String("name", "", "`name` of the snapshot (default: the first name and the time)")
	live := flags.Bool("live", false, liveUsage)
	a.check = func() {
		a.checkSelection()
		a.checkName("name", name)
	}
	a.act = func(ctx context.Context) error { return a.Snapshot(ctx, a.set, *name, *live) }
	return a.Command
}

func newRollbackCommand() *cobra.Command {
	a, flags := newAction("", waitUsage, &cobra.Command{
		Use: "rollback [CLAIM...]", Short: "Replace the contents of volumes with those of a snapshot", Example: `
  # Go back to the newest snapshot.
  $0 rollback data

  # Take all the claims of a database back, and restart its pods.
  $0 rollback statefulset/db --to seeded --restart-pods`})
	a.addSelectionFlags()
	to := flags.String("to", "", "`name` of the snapshot (default: the newest that has all the claims)")
	_ = a.RegisterFlagCompletionFunc("to", completeWith(snapshotNames))
	a.check = func() {
		a.checkSelection()
		a.checkName("to", to, a.target.Namespace+"/", "pvc/")
	}
	a.act = func(ctx context.Context) error { return a.Rollback(ctx, a.set, *to) }
	return a.Command
}
