package cli

import (
	"context"
	"io"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/recovery"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

func bindRestore(flags *pflag.FlagSet) action {
	var target targetFlags
	var options recovery.RestoreOptions
	var dry dryRun
	target.bind(flags, "how long to wait for a claim to be Bound; 0 does not wait")
	dry.bind(flags)
	all := flags.Bool("all", false, "restore every orphan, in all namespaces unless -n is given")
	flags.BoolVar(&options.Trash, "include-trash", false, "with --all, restore the trash too")
	flags.StringVar(&options.As, "as", "", "`name` for the restored claim (default: the one that it had)")
	flags.StringVar(&options.Class, "class", "", "`name` of its storage class (default: the one that it had)")
	return func(ctx context.Context, stdout io.Writer) error {
		var f faults
		name := target.check(&f, flags.Arg(0))
		for flag, value := range map[string]*string{"as": &options.As, "class": &options.Class} {
			typed := *value
			if *value = text.Fold(typed); flags.Changed(flag) && len(validation.IsDNS1123Subdomain(*value)) > 0 {
				f.add("--%s %s must be a name of lower-case letters, digits, \"-\" and \".\"; the claim stays in its namespace", flag, text.Quote(typed))
			}
		}
		switch {
		case *all && (flags.NArg() > 0 || options.As != ""):
			f.add("--all takes neither a claim's name nor --as")
		case !*all && flags.Arg(0) == "":
			f.add("name a claim or a PV from `%s volumes -A`, or give --all", calledAs())
		case !*all && options.Trash:
			f.add("--include-trash goes with --all; a claim's name finds the trash by itself")
		}
		if err := f.err(); err != nil {
			return err
		}
		cluster, what, err := target.connect(name, stdout)
		if err != nil {
			return err
		}
		options.Target, options.DryRun, options.Timeout = what, bool(dry), target.timeout
		return cluster.Restore(quietly(ctx), options)
	}
}
