package cli

import (
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/recovery"
	"github.com/storageprovisioner/storage-provisioner/storage-provisioner/internal/text"
)

// targetFlags are those of a verb that acts on trashed or orphaned data.
type targetFlags struct {
	namespaceFlags
	timeout time.Duration
}

func (t *targetFlags) bind(flags *pflag.FlagSet, timeoutUsage string) {
	t.namespaceFlags.bind(flags, "namespace of the claim (default: the context's)")
	flags.DurationVar(&t.timeout, "timeout", 2*time.Minute, timeoutUsage)
}

// check returns the name of the claim or the PV that was typed.
func (t *targetFlags) check(f *faults, typed string) string {
	folded := text.Fold(typed)
	if kind, name, _ := strings.Cut(folded, "/"); slices.Contains([]string{"pv", "persistentvolume", "persistentvolumes"}, kind) && name != "" {
		typed = name
	}
	name := t.checkClaim(f, typed)
	t.checkNamespace(f)
	if t.timeout < 0 {
		f.add("--timeout cannot be below zero")
	}
	return name
}

func (t *targetFlags) connect(name string, stdout io.Writer) (*recovery.Cluster, recovery.Target, error) {
	config, err := t.config()
	if err != nil {
		return nil, recovery.Target{}, err
	}
	cluster, err := recovery.Connect(config, stdout)
	return cluster, recovery.Target{Name: name, Namespace: t.namespaceOrUsual(), Chosen: t.namespace != ""}, err
}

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
