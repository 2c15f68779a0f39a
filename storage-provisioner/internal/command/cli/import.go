package cli

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

func newImportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "import [CLAIM]", Short: "Create a claim from a tar archive, or replace a claim's contents", Args: oneClaimAnd("-f"), Example: `
		# Create a claim from an archive.
		$0 import data -f data.tar.gz
		# Replace the contents of an existing claim.
		$0 import data -f seed.tar --replace`}
	flags := cmd.Flags()
	var common recoveryFlags
	var options volumes.ImportOptions
	common.addTo(flags, "`name` of the node for a new claim (default: a node with enough free space that the class and the claim's pods allow)", waitUsage)
	file := flags.StringP("filename", "f", "", "`file` to read, plain or gzipped; - for standard input; with --all, a directory")
	all := flags.Bool("all", false, "import every archive in the directory, and name each claim after its file")
	flags.StringVar(&options.Size, "size", "", "`size` of a new claim, such as 5Gi (default: the size in the archive)")
	flags.StringVar(&options.Class, "class", "", "`name` of a new claim's storage class (default: the class in the archive, or else the cluster's default class)")
	flags.BoolVar(&options.Replace, "replace", false, "if the claim exists, replace its contents; the old contents go to the trash")
	addRestartPods(flags, &options.RestartPods)
	cmd.RunE = func(*cobra.Command, []string) error {
		var f flagErrors
		name := common.validate(&f, flags.Arg(0))
		f.validateName(flags, "class", &options.Class)
		options.Size = strings.TrimSpace(options.Size)
		if size, err := resource.ParseQuantity(options.Size); flags.Changed("size") && (err != nil || size.CmpInt64(1000) < 0) {
			f.add("--size %s must be a size with a unit, such as 500Mi or 5Gi", text.Quote(options.Size))
		}
		switch f.validateFile(*file, *all); {
		case *all && flags.NArg() > 0:
			f.add("--all takes no claim's name")
		case flags.NArg() > 0 && name == "":
			f.add("the claim's name is empty")
		case options.RestartPods && !options.Replace:
			f.add("--restart-pods goes with --replace")
		case *file == volumes.StandardStream && isTerminal(os.Stdin):
			f.add("an archive is not read from a terminal; pipe it in, or name a file with -f")
		}
		return common.runTransfer(cmd, f, cmd.OutOrStdout(), func(ctx context.Context, cluster *volumes.Cluster) error {
			if options.Target = common.target(name); *all {
				return cluster.ImportAll(ctx, options, *file)
			}
			return cluster.Import(ctx, options, *file)
		})
	}
	return cmd
}
