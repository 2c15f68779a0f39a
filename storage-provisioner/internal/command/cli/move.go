package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
)

func newMoveCommand() *cobra.Command {
	a, flags := newAction("", waitUsage, &cobra.Command{
		Use: "move [CLAIM]", Short: "Move one volume, or all volumes of a node, to another node or disk",
		Args: atMostOneClaim, Example: `
		# Move a volume, and the other volumes of its pods. Stop those pods first.
		$0 move data --to worker-2
		# See where the volumes of a node would go.
		$0 move --from worker-1 --dry-run
		# Empty one disk of a node onto another.
		$0 move --from worker-1 --from-root /mnt/a --to-root /mnt/b`})
	var o volumes.MoveOptions
	flags.StringVar(&o.From, "from", "", "move every volume of this `node`, in all namespaces unless -n is given")
	flags.StringVar(&o.To, "to", "",
		"`node` to move to (default: a node with enough free space that the class and the claim's pods allow)")
	flags.StringVar(&o.FromRoot, "from-root", "", "with --from, move only the volumes in this `root`")
	flags.StringVar(&o.ToRoot, "to-root", "", "`root` to move to, on the same node unless --to is given")
	addDryRunFlag(flags, &a.DryRun)
	a.check = func() {
		a.checkName("from", &o.From, "node/")
		a.checkName("to", &o.To, "node/")
		for flag, root := range map[string]*string{"from-root": &o.FromRoot, "to-root": &o.ToRoot} {
			if flags.Changed(flag) {
				*root = a.cleanDirectory("--"+flag, *root)
			}
		}
		namesBoth, namesNeither := o.From != "" && flags.NArg() > 0, o.From == "" && flags.Arg(0) == ""
		a.refuseIf(namesBoth || namesNeither, "name either a claim, or a node with --from")
		a.refuseIf(o.From == "" && o.FromRoot != "", "--from-root needs a node in --from")
		staysOnNode := o.From != "" && (o.To == o.From || o.To == "" && o.ToRoot != "")
		a.refuseIf(staysOnNode && (o.FromRoot == "" || o.ToRoot == "" || o.FromRoot == o.ToRoot),
			"the volumes would stay on the same node; name another with --to, or two roots with --from-root and --to-root")
	}
	a.act = func(ctx context.Context) error {
		o.Target = a.target
		return a.Move(ctx, o)
	}
	return a.Command
}
