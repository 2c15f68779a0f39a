package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
)

func newMoveCommand() *cobra.Command {
	a, flags := newAction("", waitUsage, &cobra.Command{
		Use: "move [CLAIM]", Short: "Move one volume, or all volumes of a node, to another node",
		Args: oneClaimAnd("--to"), Example: `
		# Move a volume, and the other volumes of its pods. Stop those pods first.
		$0 move data --to worker-2
		# See where the volumes of a node would go.
		$0 move --from worker-1 --dry-run`})
	from := flags.String("from", "", "move every volume of this `node`, in all namespaces unless -n is given")
	to := flags.String("to", "",
		"`node` to move to (default: a node with enough free space that the class and the claim's pods allow)")
	var dryRun dryRunFlag
	dryRun.addTo(flags)
	a.check = func() {
		a.checkName("from", from, "node/")
		a.checkName("to", to, "node/")
		namesBoth, namesNeither := *from != "" && flags.NArg() > 0, *from == "" && flags.Arg(0) == ""
		a.refuseIf(namesBoth || namesNeither, "name either a claim, or a node with --from")
		a.refuseIf(*from != "" && *from == *to, "--from and --to name the same node")
	}
	a.act = func(ctx context.Context) error {
		return a.Move(ctx, volumes.MoveOptions{Target: a.target, From: *from, To: *to, DryRun: bool(dryRun)})
	}
	return a.Command
}
