package cli

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/command/volumes"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/model/text"
)

// otherArchiveSuffixes would give a plain tar archive a misleading name.
var otherArchiveSuffixes = []string{".zip", ".xz", ".txz", ".tzst", ".bz2", ".tbz2", ".lz4", ".7z"}

func newExportCommand() *cobra.Command {
	a, flags := newAction(copiedNodeUsage, waitUsage, &cobra.Command{
		Use: "export [CLAIM...]", Short: "Write volumes to tar archives", Example: `
  # Back up one claim.
  $0 export data -f data.tar.gz

  # Back up all the claims of a busy database.
  $0 export statefulset/db -f backup/ --restart-pods

  # Back up the cluster, and keep the last seven backups.
  $0 export -A -f backups/ --keep 7`})
	var o volumes.ExportOptions
	flags.StringVarP(&o.File, "filename", "f", "",
		"`file` to write, compressed if it ends in .gz, .tgz or .zst; - for standard output; or a directory for CLAIM.tar.gz")
	a.addSelectionFlags()
	everywhere := flags.BoolP("all-namespaces", "A", false, "back up the cluster, with a folder for each namespace")
	flags.IntVar(&o.Keep, "keep", 0, "with -A, write a dated folder, and keep this `number` of backups")
	flags.StringSliceVar(&o.Exclude, "exclude", nil, "with -A, leave out this `NAMESPACE/CLAIM`")
	flags.BoolVar(&o.Live, "live", false, liveUsage)
	flags.BoolVar(&o.Overwrite, "overwrite", false,
		"replace an existing file even if it is not an archive of the same claim")
	a.check = func() {
		if a.checkEverywhere(*everywhere); !*everywhere {
			a.checkSelection()
		}
		o.ToDirectory = *everywhere || a.target.Name == "" || a.target.Kind != "" || flags.NArg() > 1 ||
			isDirectory(o.File)
		a.checkFile(o.File, o.ToDirectory)
		suffix := strings.ToLower(filepath.Ext(o.File))
		a.refuseIf(o.File == volumes.StandardStream && isTerminal(a.OutOrStdout()),
			"an archive is not written to a terminal; redirect the output, or name a file with -f")
		a.refuseIf(o.ToDirectory && !isDirectory(o.File) &&
			slices.Contains([]string{".tar", ".gz", ".tgz", ".zst"}, suffix),
			"each claim gets an archive of its own, so -f names a directory")
		a.refuseIf(!o.ToDirectory && slices.Contains(otherArchiveSuffixes, suffix),
			"export writes only .tar, .tar.gz and .tar.zst files; for another compression, pipe `-f -` into its program")
		a.refuseIf(!*everywhere && (flags.Changed("keep") || o.Exclude != nil), "--keep and --exclude go with -A")
		a.refuseIf(flags.Changed("keep") && o.Keep < 1, "--keep must be 1 or more")
		for _, key := range o.Exclude {
			namespace, name, _ := strings.Cut(key, "/")
			a.refuseIf(!isObjectName(namespace) || !isObjectName(name), "--exclude %s must be NAMESPACE/CLAIM",
				text.Quote(key))
		}
		if o.File == volumes.StandardStream || o.File == "/dev/stdout" {
			o.File, a.stdoutIsData = volumes.StandardStream, true
		}
	}
	a.act = func(ctx context.Context) error {
		a.set.Separately = a.all || *everywhere
		if o.ToDirectory {
			a.set.Command += " -f " + text.ShellQuote(o.File)
		} else {
			a.set.Command += " -f DIRECTORY/"
		}
		o.Set, o.Stdout = a.set, a.OutOrStdout()
		return a.Export(ctx, o)
	}
	return a.Command
}

// checkEverywhere makes the set stand for all namespaces, besides any snapshots that are named.
func (a *action) checkEverywhere(everywhere bool) {
	if everywhere {
		a.refuseIf(a.namespace+a.selector+a.node != "" || slices.Contains(a.Flags().Args(), ""),
			"-A takes no -n, -l, --node or empty name")
		a.set.Targets = append([]volumes.Target{{}}, a.targets[:a.Flags().NArg()]...)
	}
}

func isDirectory(file string) bool {
	info, err := os.Stat(file)
	return err == nil && info.IsDir() || strings.HasSuffix(file, "/")
}

func newImportCommand() *cobra.Command {
	const nodeUsage = "`name` of the node for a new claim (default: a node with enough free space that the class and the claim's pods allow)"
	a, flags := newAction(nodeUsage, waitUsage, &cobra.Command{
		Use: "import [CLAIM]", Short: "Create a claim from a tar archive, or replace a claim's contents",
		Args: atMostOneClaim, Example: `
		# Create a claim from an archive.
		$0 import data -f data.tar.gz
		# Replace the contents of an existing claim.
		$0 import data -f seed.tar --replace

  # Check the newest backup of a cluster.
  $0 import -A -f backups/ --dry-run`})
	var o volumes.ImportOptions
	flags.StringVarP(&o.File, "filename", "f", "",
		"`file` to read, plain, gzip or zstd; - for standard input; with --all or -A, a directory")
	flags.BoolVar(&o.All, "all", false, "import every archive in the directory, and name each claim after its file")
	everywhere := flags.BoolP("all-namespaces", "A", false, "import the newest complete backup that export -A wrote")
	addDryRunFlag(flags, &a.DryRun)
	flags.StringVar(&o.Size, "size", "", "`size` of a new claim, such as 5Gi (default: the size in the archive)")
	flags.StringVar(&o.Class, "class", "",
		"`name` of a new claim's storage class (default: the class in the archive, or else the cluster's default class)")
	flags.BoolVar(&o.Replace, "replace", false,
		"if the claim exists, replace its contents; the old contents go to the trash")
	a.addSetFlags()
	flags.IntVar(&o.StripComponents, "strip-components", 0,
		"`number` of leading elements to remove from each path, as in tar")
	a.check = func() {
		a.refuseIf(o.StripComponents < 0, "--strip-components must not be negative")
		a.checkName("class", &o.Class)
		o.Size = strings.TrimSpace(o.Size)
		size, err := resource.ParseQuantity(o.Size)
		a.refuseIf(flags.Changed("size") && (err != nil || size.CmpInt64(1000) < 0),
			"--size %s must be a size with a unit, such as 500Mi or 5Gi", text.Quote(o.Size))
		a.checkEverywhere(*everywhere)
		isSeveral := o.All || *everywhere
		a.checkFile(o.File, isSeveral)
		a.refuseIf(flags.NArg() > 0 && isSeveral, "--all and -A take no claim's name")
		a.refuseIf(flags.NArg() > 0 && a.target.Name == "", "the claim's name is empty")
		a.checkReplaceFlags(o.Replace, isSeveral)
		a.refuseIf(o.File == volumes.StandardStream && isTerminal(os.Stdin),
			"an archive is not read from a terminal; pipe it in, or name a file with -f")
	}
	a.act = func(ctx context.Context) error {
		o.Set = a.set
		return a.Import(ctx, o)
	}
	return a.Command
}

// remoteFile matches a URL, and the addresses of scp, rsync and rclone. A single letter before
// the colon is a drive of Windows, and a colon between digits is part of a time.
var remoteFile = regexp.MustCompile(`^[^/\\:]+([^/\\:0-9]:|[0-9]:(\D|$))`)

// checkFile checks --filename. With all it names a directory.
func (f *flagErrors) checkFile(file string, all bool) {
	switch _, err := os.Stat(file); {
	case file == "":
		f.add("name a file with -f, or for several claims a directory, or give -f - for a pipe")
	case remoteFile.MatchString(file):
		f.add(
			"%s is a URL or a remote address, and -f takes only a local path; copy the archives with another program, give -f - for a pipe, or put ./ before a local name",
			text.Quote(file))
	case all && (file == volumes.StandardStream || err == nil && !isDirectory(file)):
		f.add("for several claims, -f names a directory, and %s is not a directory", text.Quote(file))
	case !all && isDirectory(file):
		f.add("%s is a directory; name a file, or give --all", text.Quote(file))
	}
}
