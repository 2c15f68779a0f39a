package cli

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
)

// otherArchiveSuffixes would give a plain tar archive a misleading name.
var otherArchiveSuffixes = []string{".zip", ".xz", ".txz", ".zst", ".bz2", ".tbz2", ".lz4", ".7z"}

func newExportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "export [CLAIM]", Short: "Write a volume to a tar archive", Args: oneClaimAnd("-f"), Example: `
		# Back up one claim.
		$0 export data -f data.tar.gz
		# Back up every claim of a namespace.
		$0 export --all -n shop -f backup/`}
	flags := cmd.Flags()
	var common recoveryFlags
	common.addTo(flags, copiedNodeUsage, waitUsage)
	file := flags.StringP("filename", "f", "", "`file` to write, gzipped if it ends in .gz or .tgz; - for standard output; with --all, a directory")
	all := flags.Bool("all", false, "export every claim of the namespace, each to CLAIM.tar.gz")
	var options volumes.ExportOptions
	flags.BoolVar(&options.Live, "live", false,
		"export the volume even if its files are changing; the archive may then be inconsistent")
	flags.BoolVar(&options.Overwrite, "overwrite", false,
		"replace an existing file even if it is not an archive of the same claim")
	cmd.RunE = func(*cobra.Command, []string) error {
		var f flagErrors
		name, out := common.validate(&f, flags.Arg(0)), cmd.OutOrStdout()
		switch f.validateFile(*file, *all); {
		case *all == (flags.Arg(0) != ""):
			f.add("name either a claim or a PV from `%s volumes`, or give --all", commandName())
		case *file == volumes.StandardStream && isTerminal(out):
			f.add("an archive is not written to a terminal; redirect the output, or name a file with -f")
		case *all && slices.Contains([]string{".tar", ".gz", ".tgz"}, strings.ToLower(filepath.Ext(*file))):
			f.add("--all writes one archive for each claim, so -f names a directory")
		case !*all && slices.Contains(otherArchiveSuffixes, strings.ToLower(filepath.Ext(*file))):
			f.add("export writes only .tar and .tar.gz files; for another compression, pipe `-f -` into its program")
		}
		if *file == volumes.StandardStream || *file == "/dev/stdout" {
			*file, out = volumes.StandardStream, cmd.ErrOrStderr()
		}
		return common.runTransfer(cmd, f, out, func(ctx context.Context, cluster *volumes.Cluster) error {
			if options.Target = common.target(name); *all {
				return cluster.ExportAll(ctx, options, *file)
			}
			return cluster.Export(ctx, options, *file, cmd.OutOrStdout())
		})
	}
	return cmd
}
